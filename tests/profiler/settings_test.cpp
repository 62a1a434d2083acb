#include "profiler/settings.h"

#include <catch2/catch.hpp>

#include "job/solo_job.h"
#include "profiler/tune/candidates.h"

using namespace overlap;

namespace {

backends::DeviceInfo gpu_with_nccl(const std::string& version) {
  return {.backend = "cuda", .processors = 132, .versions = {{"nccl", version}}};
}

std::string advice(const std::string& key, const std::string& value, const backends::Tuned& tuned) {
  for (const profiler::Knob& knob : profiler::knobs()) {
    if (knob.key == key) return knob.advice(value, tuned);
  }
  return {};
}

}  // namespace

TEST_CASE("advice binds only the collective that was tuned, where NCCL can do that") {
  using op::Primitive;
  const auto recent = gpu_with_nccl("2.28.9"), old = gpu_with_nccl("2.21.5");
  CHECK(advice("nccl_algo", "Tree", {recent, Primitive::all_reduce}) ==
        "export NCCL_ALGO=allreduce:tree");
  CHECK(advice("nccl_proto", "LL", {recent, Primitive::reduce_scatter}) ==
        "export NCCL_PROTO=reducescatter:ll");
  CHECK_THAT(advice("nccl_algo", "Tree", {old, Primitive::all_reduce}),
             Catch::Contains("binds every collective"));
  CHECK_THAT(advice("sm_target", "116", {recent, Primitive::all_reduce}),
             Catch::Contains("cublaslt") && Catch::Contains("carveout_experimental(16)"));
}

TEST_CASE(
    "every limit on CTAs is tried with every SM target, on the single changes' communicators") {
  SoloJob job;
  const auto gpu = gpu_with_nccl("2.28.9");
  const auto all = profiler::list_candidates(job, {}, {gpu, op::Primitive::all_reduce}).all;
  int pairs = 0;
  for (const profiler::Settings& settings : all) {
    CHECK(profiler::settings_where(&profiler::Knob::of_communicator, settings).changed.size() <= 1);
    pairs += settings.changed.size() == 2 && settings.number("sm_target") > 0 &&
             settings.number("nccl_max_ctas") > 0;
  }
  CHECK(pairs == 4 * 2);
}
