#include "profiler/doctor/doctor.h"

#include <map>

#include "backends/loader.h"
#include "launch/measuring_command.h"
#include "launch/shared_flags.h"
#include "workloads/conformance.h"

namespace overlap::launch {
namespace {

class Doctor final : public MeasuringCommand {
  void declare_own(Flags& flags) override { declare_dtype(flags, dtype_, "all four"); }

  /// What would stop another command is a finding here.
  std::unique_ptr<backends::Device> open_device(Job& job) override {
    try {
      return backends::open_device(job, backend_, {device_options_.threads, /*share_gpu=*/true});
    } catch (const AgreedError& error) {
      obstacle_ = error.what();
      return backends::open_device(job, "cpu", device_options_);
    }
  }

  void plan(Session& /*session*/) override {}

  Exit measure(Session& session) override {
    Job& job = session.job;
    const backends::DeviceInfo& device = session.device->info();
    const auto add = [&](const profiler::Check& check) {
      session.add_case(check.to_json());
      failed_ |= check.status == profiler::Check::Status::fail;
    };
    add(profiler::check_launcher(job, Launcher::detect().name));
    if (!obstacle_.empty()) {
      add({"back end", profiler::Check::Status::fail, obstacle_});
      return Exit::finding;
    }
    add({"back end", profiler::Check::Status::pass,
         fmt::format("{} on {}", device.backend, device.name)});
    add(profiler::check_versions(job, device, MpiJob::library_version()));
    add(profiler::check_gpu_binding(job, device, device_options_.share_gpu));
    add(profiler::check_numa_binding(job, device));
    add(profiler::check_settings(job, device));
    add(profiler::check_cpu_time(job, device));

    profiler::Rig rig(job, *session.device, Group::whole(job));
    const auto dtypes = dtype_ ? std::vector{*dtype_}
                               : std::vector{DType::bf16, DType::fp16, DType::fp32, DType::fp64};
    std::map<std::string, std::vector<Program>> by_op;
    for (const DType dtype : dtypes) {
      for (auto& [name, program] : workloads::conformance_programs(dtype))
        by_op[name].push_back(std::move(program));
    }
    for (const auto& [name, programs] : by_op) {
      session.start_case(name, 0, 1);
      add(profiler::check_against_reference(rig, name, programs, dtypes));
    }
    add(profiler::check_fused_attention(rig));
    for (const std::string& name : collectives::registry().names()) {
      const collectives::Collective& collective = collectives::find(name);
      if (!collective.backend.empty() && collective.backend != device.backend) continue;
      session.start_case(name, 0, 1);
      add(profiler::check_collective(
          rig, name,
          workloads::collective_forms(collective, message_for(rig.group, {}, 0), dtypes)));
    }
    session.start_case("streams and clocks", 0, 1);
    for (const auto& check : profiler::check_timing(
             rig, workloads::concurrency_probe(device.is_host), workloads::heavy_load))
      add(check);
    return failed_ ? Exit::finding : Exit::done;
  }

  std::optional<DType> dtype_;
  std::string obstacle_;
  bool failed_ = false;
};

const bool kDoctor =
    add_command<Doctor>("doctor", 4, "Check that this cluster can give true answers",
                        "srun --mpi=pmix -N 2 --ntasks-per-node 8 overlap doctor");

}  // namespace
}  // namespace overlap::launch
