#include "launch/measuring_command.h"
#include "launch/training_flags.h"
#include "planner/layouts/command_lines.h"
#include "profiler/training/captured.h"
#include "support/clock.h"
#include "support/units.h"

namespace overlap::launch {
namespace {

/// The user's own words for all that is not the layout.
struct CommonFlags {
  std::vector<std::string> of_estimate, of_step;
};

/// Searches. Adds a case for each layout that fits, or only for the first, and returns a summary.
results::PlanLaunch plan_layouts(profiler::TrainingRequest& request,
                                 const planner::LayoutSearch& search, const CommonFlags& common,
                                 bool only_first, Json& cases) {
  profiler::CostSources& sources = *request.sources;
  const planner::CostInputs inputs = sources.cost_inputs(search.training, {}, sources.target.mode);
  sources.session.progress("searching layouts");
  const std::int64_t start_ns = now_ns();
  planner::SearchedLayouts found = planner::search_layouts(search, inputs, profiler::describe);
  if (only_first && !found.layouts.empty()) found.layouts.resize(1);
  for (auto& [training, step] : found.layouts) {
    const bool first = &step == &found.layouts[0].second;
    if (first) {
      const planner::StepModel model(training, inputs.software);
      step = planner::forecast(model, inputs, profiler::describe(training), /*details=*/true);
    }
    sources.label(step, inputs);
    if (first && found.unsimulated_s < step.step_s) {
      const std::string line = fmt::format(
          "the search ended before it had ruled out every layout. None of the rest takes less "
          "than {}; pin a choice to search more of its kind",
          format_seconds(found.unsimulated_s));
      step.assumptions.push_back(line);
      if (found.unsimulated_s < step.step_interval_s.low) sources.session.warn(line + ".");
    }
    results::Planned planned{common.of_estimate, common.of_step};
    for (const std::string& word : planner::own_flags(training)) {
      planned.flags.push_back(word);
      planned.step_flags.push_back(word);
    }
    if (training.layout.has_buckets() && training.bucket_bytes != search.training.bucket_bytes)
      planned.step_flags.insert(planned.step_flags.end(),
                                {"--bucket-size", std::to_string(training.bucket_bytes)});
    if (training.captured) {
      planned.step_flags.clear();
      step.plan = profiler::plan_of(training);
    } else {
      planned.megatron = planner::megatron_flags(training, inputs.software);
      planned.torchtitan = planner::torchtitan_flags(training, inputs.software);
    }
    cases.emplace_back(request.encoded(std::move(step))).update(encode(planned));
  }
  found.summary.planning_s = seconds_since(start_ns);
  return found.summary;
}

/// Where nothing fits on any cluster, it tells of the last.
results::PlanLaunch both_searches(const results::PlanLaunch& earlier, results::PlanLaunch last) {
  last.layouts_searched = last.layouts_searched + earlier.layouts_searched;
  last.layouts_simulated = last.layouts_simulated + earlier.layouts_simulated;
  last.planning_s = last.planning_s + earlier.planning_s;
  if (!earlier.least_bytes.known()) {
    last.least_bytes = {};
    last.least_world_size = {};
  }
  return last;
}

class Plan final : public MeasuringCommand {
  void declare_own(Flags& flags) override {
    flags.integer("--global-batch", "Sequences in a step, over all ranks (required)", global_batch_,
                  1, 1 << 24);
    declare_training(flags, request_, /*any_hardware=*/true);
    declare_prediction(flags, request_);
    flags.watch([this](const Flag& flag, const std::string& value) { note(flag, value); });
  }

  void set_aside(Flags& flags) override {
    flags.set_aside({"Settings", "Measuring", "Job", "--lr", "--budget", "--mode", "--unit"});
  }

  bool needs_device() const override { return request_.target.is_local(); }

  /// Keeps the words that every layout's command line repeats.
  void note(const Flag& flag, const std::string& value) {
    const std::string name = Flags::long_name(flag.names);
    for (const char* own :
         {"--batch-size", "--accumulate", "--recalibrate", "--hardware", "--world-size",
          "--measured-step", "--save-profile", "--gpu-hour-price"}) {
      if (name == own) return;
    }
    const bool of_step = flag.group == "Model" || flag.group == "Training";
    if (of_step || flag.group == "Prediction")
      common_.of_estimate.insert(common_.of_estimate.end(), {name, value});
    if (of_step && !(name == "--dtype" && request_.target.fp8))
      common_.of_step.insert(common_.of_step.end(), {name, value});
  }

  void plan(Session& session) override {
    std::string digest;
    // A workload has its own batch, and the same ops under every layout.
    const bool captured = profiler::read_workload(session, request_.model, digest) != nullptr;
    if (!global_batch_ && (!captured || request_.measured_step_s))
      throw bad_input("plan needs --global-batch: the sequences in a step, over all ranks.");
    if (request_.target.mode != profiler::Mode::cost_model && !captured)
      throw bad_input("plan cannot time the ops of every layout, so it takes no --mode benchmark.");
    if (request_.target.network_gbps.size() > 1) throw bad_input("plan takes one --network-gbps.");
    clusters_ = request_.for_each_cluster();
    std::optional<profiler::TrainingRequest> measured;
    if (request_.measured_step_s) calibrate(session, measured.emplace(clusters_.front()));
    results::PlanLaunch summary;
    for (profiler::TrainingRequest& cluster : clusters_) {
      if (measured) free_the_layout(cluster);
      planner::LayoutSearch search = cluster.resolve_search(session);
      search.global_batch = global_batch_.value_or(search.training.batch * search.training.ranks *
                                                   search.training.accumulate);
      if (measured) cluster.sources->calibrate_like(*measured->sources);
      if (!cluster.profile_path.empty()) cluster.sources->require_replaceable(cluster.profile_path);
      const results::PlanLaunch own =
          plan_layouts(cluster, search, flags_for(cluster), clusters_.size() > 1, cases_);
      if (own.least_bytes.known() && clusters_.size() > 1)
        session.warn(fmt::format("nothing fits on {} x {}.", search.training.ranks,
                                 printable(cluster.target.hardware)));
      summary = summary.global_batch.known() ? both_searches(summary, own) : own;
    }
    session.update(encode(summary));
  }

  /// The layout's flags then say which step was timed.
  void calibrate(Session& session, profiler::TrainingRequest& measured) const {
    if (!measured.batch)
      throw bad_input(
          "--measured-step needs the layout that ran: its --batch-size, and flags such as --tp and "
          "--parallel.");
    const workloads::Layout layout = measured.layout.with_defaults();
    const std::int64_t ranks = measured.target.world_size.value_or(session.job.size);
    const std::int64_t sequences =
        *measured.batch * std::max<std::int64_t>(ranks / layout.tp / layout.pp / layout.cp, 1);
    if (!measured.accumulate)
      measured.accumulate = std::clamp<std::int64_t>(*global_batch_ / sequences, 1, 16384);
    const workloads::Training training =
        measured.resolve(session, profiler::TrainingDefaults::of_step)[0];
    if (sequences * training.accumulate != *global_batch_)
      throw bad_input(
          "the measured step has {} sequences, and --global-batch is {}. To calibrate to another "
          "batch, use `estimate --save-profile`.",
          sequences * training.accumulate, *global_batch_);
    measured.sources->calibrate_to(measured.measured_step_s.value(), training);
    session.notice(
        "with --measured-step, the layout's flags say which step was timed, and pin nothing.");
    if (measured.profile_path.empty())
      session.notice(
          "the flags for `estimate` are not calibrated. They are with --save-profile FILE.");
  }

  static void free_the_layout(profiler::TrainingRequest& request) {
    request.layout = {};
    request.batch = request.accumulate = std::nullopt;
    request.bucket_sizes.clear();
  }

  CommonFlags flags_for(const profiler::TrainingRequest& cluster) const {
    CommonFlags flags = common_;
    std::vector<std::string>& words = flags.of_estimate;
    const std::string& hardware =
        cluster.profile_path.empty() ? cluster.target.hardware : cluster.profile_path;
    words.insert(words.end(), {"--hardware", hardware, "--world-size",
                               std::to_string(cluster.sources->ranks())});
    for (const std::int64_t bytes : cluster.bucket_sizes) {
      for (auto* own : {&words, &flags.of_step})
        own->insert(own->end(), {"--bucket-size", std::to_string(bytes)});
    }
    for (const double price : cluster.gpu_hour_prices)
      words.insert(words.end(), {"--gpu-hour-price", fmt::format("{}", price)});
    return flags;
  }

  Exit measure(Session& session) override {
    session.update({{"cases", std::move(cases_)}});
    if (!request_.profile_path.empty())
      clusters_.front().sources->save_profile(request_.profile_path,
                                              request_.dtype.value_or(DType::bf16));
    return Exit::done;
  }

  profiler::TrainingRequest request_;
  std::optional<std::int64_t> global_batch_;
  CommonFlags common_;
  std::list<profiler::TrainingRequest> clusters_;
  Json cases_ = Json::array();
};

const bool kPlan = add_command<Plan>(
    "plan", 12, "Find the fastest layouts that fit; a layout's flag pins that choice",
    "overlap plan --model llama-3-70b --hardware h100 --world-size 512 --global-batch 1024 "
    "--seq-len 8192");

}  // namespace
}  // namespace overlap::launch
