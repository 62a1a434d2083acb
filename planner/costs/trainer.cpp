#include "planner/costs/trainer.h"

#include <algorithm>

#include "support/data_files.h"
#include "support/text.h"

namespace overlap::planner {
namespace {

Interval interval_from(const Json& json, const std::string& key) {
  const bool pair =
      json.is_array() && json.size() == 2 && json[0].is_number() && json[1].is_number();
  if (!pair || json[0] <= 0 || json[0] > json[1])
    throw bad_input("{} must be two positive numbers, the smaller first", key);
  return {json[0], json[1]};
}

Checked checked_from(const Json& json, bool ideal) {
  Checked checked;
  if (!ideal) checked.memory = {0.9, 1.1};
  if (json.is_null()) return checked;
  Fields fields(json, {"measured_over_predicted", "with_experts", "after_measured_step",
                       "after_measured_step_with_experts", "after_another_models_step", "memory",
                       "ranges", "features"});
  const auto interval = [&](const char* key, Interval otherwise) {
    return json.contains(key) ? interval_from(json[key], key) : otherwise;
  };
  const Interval usual =
      interval_from(field(json, "measured_over_predicted"), "measured_over_predicted");
  checked.measured_over_predicted = usual;
  checked.with_experts = interval("with_experts", usual);
  checked.after_measured_step =
      interval("after_measured_step", {std::max(usual.low, checked.after_measured_step.low),
                                       std::min(usual.high, checked.after_measured_step.high)});
  checked.after_measured_step_with_experts =
      interval("after_measured_step_with_experts", checked.after_measured_step);
  checked.after_another_models_step = interval("after_another_models_step", usual);
  checked.memory = interval("memory", checked.memory);
  checked.coverage = fields.number("coverage", 0);
  checked.coverage_with_experts = fields.number("coverage_with_experts", checked.coverage);
  checked.coverage_after_measured_step =
      fields.number("coverage_after_measured_step", checked.coverage);
  checked.difference_error = fields.number("difference_error", checked.difference_error);
  fields.refuse_others();
  if (std::max({checked.coverage, checked.coverage_with_experts,
                checked.coverage_after_measured_step}) > 1)
    throw bad_input("coverage is a share, up to 1");
  for (const auto& [name, range] : field(json, "ranges").items())
    checked.ranges[name] = interval_from(range, name);
  for (const Json& feature : field(json, "features")) {
    if (feature.is_string()) checked.features.push_back(feature);
  }
  return checked;
}

}  // namespace

std::string read_trainer(const std::string& name_or_file) {
  return read_shipped("trainer", name_or_file);
}

Trainer trainer_from_json(const Json& json, const std::string& source) {
  try {
    Fields fields(json, {"name", "summary", "sources", "checked", "dispatch_overlap"});
    Trainer trainer{.name = text_at(json, "name").empty() ? source : text_at(json, "name"),
                    .summary = text_at(json, "summary"),
                    .module_s = fields.number("module_s", 0),
                    .op_s = fields.number("op_s", 0),
                    .memory_passes = fields.number("memory_passes", 1),
                    .optimizer_passes = fields.number("optimizer_passes", 1),
                    .score_passes = fields.number("score_passes", 1),
                    .cast_passes = fields.number("cast_passes", 1),
                    .attention_s_per_pflop = fields.number("attention_s_per_pflop", 0),
                    .routing_s = fields.number("routing_s", 0),
                    .routing_host_s = fields.number("routing_host_s", 0),
                    .straggling = fields.number("straggling", 0),
                    .network_share = fields.number("network_share", 1),
                    .grouped_gemm_traffic = fields.number("grouped_gemm_traffic", 0),
                    .logit_bytes = fields.number("logit_bytes", 0),
                    .allocator_waste = fields.number("allocator_waste", 0),
                    .wide_gradients = fields.flag("wide_gradients"),
                    .scaled_buckets = fields.flag("scaled_buckets"),
                    .scattered_handoffs = fields.flag("scattered_handoffs"),
                    .eager = fields.flag("eager"),
                    .keeps_fp8 = fields.flag("keeps_fp8"),
                    .per_op_recompute = fields.flag("per_op_recompute"),
                    .gathers_once_in_pipeline = fields.flag("gathers_once_in_pipeline"),
                    .fused_dispatch = fields.flag("fused_dispatch")};
    if (json.contains("dispatch_overlap"))
      trainer.dispatch_overlap = static_cast<workloads::DispatchOverlap>(choose(
          "dispatch_overlap", text_at(json, "dispatch_overlap"), {"halves", "none", "paired"}));
    trainer.checked = checked_from(field(json, "checked"), trainer.is_ideal());
    fields.refuse_others();
    if (trainer.allocator_waste > 1) throw bad_input("allocator_waste is a share, up to 1");
    if (trainer.logit_bytes > 64) throw bad_input("logit_bytes is for one logit, up to 64");
    return trainer;
  } catch (const Error& error) {
    throw bad_input("the trainer {}: {}", printable(source), printable(error.what()));
  }
}

}  // namespace overlap::planner
