#include "profiler/calibration/cost_sources.h"

#include "planner/costs/pytorch_costs.h"
#include "planner/costs/trainer_program.h"
#include "planner/simulation/measured_step.h"
#include "support/data_files.h"
#include "support/encoding.h"
#include "support/files.h"
#include "support/text.h"
#include "support/units.h"
#include "support/whole_file.h"

namespace overlap::profiler {
namespace {

/// What is known of this device without measuring it.
planner::Hardware local_hardware(const Session& session) {
  const backends::DeviceInfo& device = session.device->info();
  planner::Hardware hardware = planner::hardware_from_json(
      {{"memory_bytes", device.memory_bytes}, {"memory_GBps", 1}, {"dtypes", Json::object()}},
      "local");
  hardware.summary = device.is_host
                         ? fmt::format("{}, {}", device.name, plural(device.processors, "thread"))
                         : device.name;
  hardware.is_cpu = device.is_host;
  if (session.job.size > 1) hardware.gpus_per_node = session.job.local_size;
  if (device.is_host) {
    hardware.memory_bytes /= session.job.local_size;
    // The libraries' code, and the buffers in which each thread packs a GEMM's operands.
    hardware.context_bytes = (4 + 3 * device.processors) * kMiB;
  } else {
    hardware.context_bytes = 640 * kMiB;  // as in the profiles that we ship
    hardware.nccl_bytes = 256 * kMiB;
  }
  return hardware;
}

}  // namespace

std::vector<std::string> mode_names() { return {"cost-model", "benchmark"}; }

std::string name_of(Mode mode) { return mode_names()[static_cast<int>(mode)]; }

std::string digest_of(const Json& contents) {
  return fmt::format("{:08x}", std::hash<std::string>{}(compact_json(contents)) & UINT32_MAX);
}

bool Target::is_local() const { return lowercase(hardware) == "local"; }

CostSources::CostSources(Session& own, Target wanted, const workloads::Layout& layout,
                         Settings chosen)
    : session(own), target(std::move(wanted)), settings(std::move(chosen)) {
  if (!target.is_local() && target.mode == Mode::benchmark)
    throw bad_input("--mode benchmark times ops on this device, so it needs --hardware local.");
  const auto read = [&](const std::string& kind, auto text_of, const std::string& name) {
    Json contents =
        parse_json(decoded_text(session.from_first_rank([&] { return text_of(name); })), name);
    if (std::ranges::count(shipped_names(kind), lowercase(name)) == 0)
      other_inputs[kind + " file"] = digest_of(contents);
    return contents;
  };
  hardware_ = target.is_local()
                  ? local_hardware(session)
                  : planner::hardware_from_json(
                        read("hardware", planner::read_hardware, target.hardware), target.hardware);
  if (!target.usual_trainer.empty()) hardware_.trainer = target.usual_trainer;
  if (target.workload) choose_captured_step();
  const std::string& trainer = target.trainer.empty() ? hardware_.trainer : target.trainer;
  software_ = {planner::trainer_from_json(read("trainer", planner::read_trainer, trainer), trainer),
               target.fp8, target.unfused_attention};
  if (captured && !software_.trainer.is_ideal() && software_.trainer.op_s == 0)
    throw bad_input(
        "a captured workload is a step of eager PyTorch, so --trainer {} does not apply. Use "
        "pytorch or ideal.",
        printable(trainer));
  if (times_ != nullptr && !for_cpu()) software_.trainer.op_s = times_->op_s;
  if (target.mode == Mode::benchmark && !software_.is_plain() && !captured)
    throw bad_input(
        "--mode benchmark times this program's own ops, so it takes no --trainer, fp8 or unfused "
        "attention.");
  if (target.fp8) hardware_.fp8_rates();  // to refuse it early
  if (!layout.communicates() && target.world_size.value_or(1) > 1)
    throw bad_input("--world-size needs --parallel, or a layout such as --tp 8.");
  OwnResults measured;
  if (!target.link_paths.empty()) {
    measured = load_own_results(session, target.link_paths, target.link_collective);
    other_inputs["links"] = digest_of(encode(measured));
  }
  if (target.gpus_per_node) other_inputs["gpus-per-node"] = *target.gpus_per_node;
  if (target.nvlink_domain)
    other_inputs["nvlink-domain"] = hardware_.nvlink_domain = *target.nvlink_domain;
  planner::learn_gemms(hardware_, measured.gemms);
  if (!layout.communicates()) {
    if (!target.network_gbps.empty() || (!target.link_paths.empty() && measured.gemms.empty()))
      session.warn("without --parallel, the links have no effect.");
    return;
  }
  if (ranks() == 1 && !layout.splits_model())
    throw bad_input("--parallel needs at least 2 ranks. Say how many with --world-size.");
  settle_links(measured);
}

void CostSources::choose_captured_step() {
  const auto& [gpu, cpu] = *target.workload;
  captured = for_cpu() && cpu ? cpu : gpu;
  // Where PyTorch has timed another kind of device than this program would use, that one counts.
  for (const auto& step : {gpu, cpu, captured}) {
    if (!step || !target.is_local()) continue;
    const auto& times = target.mode == Mode::benchmark ? step->benchmark : step->calibration;
    if (times) std::tie(captured, times_) = std::pair(step, &*times);
  }
  if (times_ != nullptr) {
    hardware_.summary = times_->device;
    hardware_.is_cpu = !captured->on_gpu;
    hardware_.memory_bytes = times_->memory_bytes / (for_cpu() ? session.job.local_size : 1);
  } else if (target.mode == Mode::benchmark) {
    throw bad_input(
        "--mode benchmark needs the times of this workload's ops, which only PyTorch can take. In "
        "Python, call workload.benchmark().save(FILE), or estimate(model=FILE, "
        "mode=\"benchmark\").");
  }
  hardware_.trainer = for_cpu() ? "ideal" : "pytorch";
}

std::vector<std::string> CostSources::captured_assumptions() const {
  std::vector<std::string> all{
      "the loop is loss(model(inputs)).backward(), optimizer.step() and zero_grad(), in eager "
      "PyTorch; one that keeps the model's output through backward also needs that output's memory",
      "no data loading, gradient clipping, logging or torch.compile"};
  if (target.is_local() && times_ == nullptr)
    all.push_back(std::string(planner::kCaution) +
                  "the times follow this program's own kernels, and PyTorch's may be slower. For "
                  "PyTorch's, ask from Python, or save workload.calibrate()");
  if (for_cpu() && captured->on_gpu)
    all.emplace_back("the model was captured on a GPU, so these are the ops that it runs there");
  if (captured->tf32)
    all.emplace_back(
        "fp32 convolutions use TF32, and GEMMs too if that was switched on at capture");
  if (!captured->branches_on_inputs.empty())
    all.push_back(fmt::format(
        "{} branches on the values of its inputs, and goes as it does for the captured ones",
        captured->calls[captured->branches_on_inputs[0]].module_class));
  return all;
}

void CostSources::settle_links(const OwnResults& measured) {
  const bool rate_given = !target.network_gbps.empty();
  const int measured_per_node = planner::Links::gpus_per_node_in(measured.links).value_or(0);
  // A profile's own measurements stay, but for the kind that is given anew.
  const bool new_network = rate_given || measured_per_node > 0;
  const bool new_node =
      std::ranges::any_of(measured.links, [](auto& one) { return one.hosts == 1; });
  std::vector<planner::LinkMeasurement>& links = hardware_.links;
  std::erase_if(links, [&](auto& saved) { return saved.hosts > 1 ? new_network : new_node; });
  links.insert(links.end(), measured.links.begin(), measured.links.end());
  if (rate_given && measured_per_node > 0)
    throw bad_input("--links and --network-gbps both give the network's rate. Pass one.");
  // A CPU that is given a network is one rank to a node.
  if (rate_given && for_cpu()) hardware_.gpus_per_node = 1;
  const int usual_per_node = hardware_.gpus_per_node;
  if (measured_per_node > 0) hardware_.gpus_per_node = measured_per_node;
  hardware_.gpus_per_node = target.gpus_per_node.value_or(hardware_.gpus_per_node);
  if (!target.gpus_per_node && measured_per_node > 0 && measured_per_node < ranks() &&
      measured_per_node != usual_per_node) {
    session.warn(fmt::format(
        "--links ran with {} to a host, so this job does too, and only results across hosts count. "
        "See --gpus-per-node.",
        plural(measured_per_node, "rank")));
  }
  use_network(0);
  if (rate_given && ranks() <= hardware_.linked_gpus(ranks()))
    session.warn(
        ranks() <= hardware_.gpus_per_node
            ? "the job fits one node, so --network-gbps has no effect. See --gpus-per-node."
            : "the job fits one NVLink domain, so --network-gbps has no effect. See "
              "--nvlink-domain.");
  if (target.link_paths.empty()) return;
  if (measured.links.empty() && !measured.gemms.empty())
    return session.warn(
        "--links holds GEMMs and nothing of the links, so those are the profile's.");
  planner::Links(hardware_, ranks(), hardware_.gpus_per_node)
      .learn(measured.links);  // to refuse early
}

void CostSources::use_network(std::size_t index) {
  if (index < target.network_gbps.size()) hardware_.network_gbps = target.network_gbps[index];
}

planner::Software CostSources::software(const workloads::Training& training) const {
  planner::Software own = software_;
  own.nodes = static_cast<int>(ceil_div(training.ranks, hardware_.gpus_per_node));
  own.linked_gpus = hardware_.linked_gpus(training.ranks);
  if (!training.captured) own.head = training.model.modules().head;
  return own;
}

bool CostSources::keep(const DeviceCache& cache, const Json& measured) {
  const std::optional<double> share = contention_.cpu_share();
  disturbed_ = disturbed_ || share;
  if (share) {
    // As an assumption, it also goes into a saved profile.
    hardware_.assumptions.push_back(fmt::format(
        "{}while its ops were timed, compute had its cores for only {} of the time, so the "
        "predicted times are too long and are not cached. Measure again when the host is idle",
        planner::kCaution, format_share(*share)));
    contention_ = {};
  }
  if (disturbed_) return false;
  const std::string failure = cache.save(measured);
  if (!failure.empty()) session.notice(failure);
  return failure.empty();
}

void CostSources::calibrate(ExecutionContext& context, DType dtype) {
  if (hardware_.dtypes.contains(dtype)) return;
  const DeviceCache cache(context, "local");
  try {
    const planner::Hardware saved = planner::hardware_from_json(cache.load(), "local");
    hardware_.dtypes = saved.dtypes;
    hardware_.memory_GBps = saved.memory_GBps;
  } catch (const Error&) {
    hardware_.dtypes.clear();  // nothing usable is saved
  }
  if (hardware_.dtypes.contains(dtype) && !target.recalibrate) return;
  session.progress("calibrating");
  std::vector<Program> steps;
  for (workloads::Training& step : workloads::calibration_steps(dtype, for_cpu())) {
    step.fused_attention = !session.device->info().fused_attention.empty();
    steps.push_back(workloads::training_step(step));
    // Attention is fitted in one form, and fused kernels are not used with dropout.
    const auto keep_all = [](auto& work) {
      if constexpr (requires { work.log_sums; }) {
        if (work.log_sums) work.dropout = {};
      }
    };
    for (Op& op : steps.back().ops) std::visit(keep_all, op.work);
  }
  const auto seconds = time_in_turns(context, steps, contention_);
  std::vector<planner::Observation> observations;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    for (std::size_t op = 0; op < seconds[i].size(); ++op)
      observations.push_back({steps[i].ops[op], seconds[i][op]});
  }
  planner::calibrate(hardware_, dtype, observations);
  hardware_.dtypes[dtype].workspace_bytes =
      session.device->info().workspace_bytes[static_cast<int>(dtype)];
  planner::Hardware device_alone = local_hardware(session);  // without this launch's flags
  device_alone.dtypes = hardware_.dtypes;
  device_alone.memory_GBps = hardware_.memory_GBps;
  if (!keep(cache, to_json(device_alone))) return;
  session.notice(fmt::format("calibrated {} on this device; the profile is {}", name_of(dtype),
                             printable(cache.path().string())));
}

planner::OpCost CostSources::benchmark(ExecutionContext& context,
                                       std::span<const Program> programs) {
  const DeviceCache cache(context, "ops");
  OpTimes& times = op_times_;
  const Json saved = target.recalibrate || !times.empty() ? Json::object() : cache.load();
  for (const auto& [signature, seconds] : saved.items()) {
    if (seconds.is_number() && seconds >= 0) times[signature] = seconds;
  }
  const std::size_t known = times.size();
  session.progress("timing each op");
  for (const Program& stage : programs) time_distinct_ops(context, stage, times, contention_);
  if (times.size() > known) keep(cache, times);
  return [all = std::make_shared<OpTimes>(times)](const Op& op) { return all->at(op.signature()); };
}

planner::CostInputs CostSources::cost_inputs(const workloads::Training& training,
                                             std::span<const Program> programs, Mode how) {
  planner::OpCost timed;
  const bool communicates = training.layout.communicates();
  if (target.is_local()) {
    ExecutionContext context(session.job, *session.device, Group::whole(session.job), settings);
    if (times_ != nullptr) {
      timed = planner::pytorch_costs(*times_, how == Mode::benchmark, for_cpu());
    } else if (how == Mode::benchmark) {
      timed = benchmark(context, programs);
    } else {
      calibrate(context, training.dtype);
    }
    const bool own_links = communicates && session.job.size > 1 && target.network_gbps.empty() &&
                           !target.gpus_per_node && ranks() == session.job.size;
    if (own_links && hardware_.links.empty())
      hardware_.links = measure_links(session, context, programs);
  }
  planner::CostInputs settled{
      hardware_,
      software(training),
      training.dtype,
      communicates ? ranks() : 1,
      target.is_local() ? session.device->info().workspace_bytes[static_cast<int>(training.dtype)]
                        : hardware_.rates(training.dtype).workspace_bytes,
      timed};
  if (captured) {
    // cuBLAS has a workspace for forward's thread, and one for backward's.
    settled.workspace_bytes =
        for_cpu() ? 0 : 2 * (target.is_local() ? 32 * kMiB : settled.workspace_bytes);
    settled.has_own_times = how == Mode::benchmark;
  }
  for (const std::string& line : assumptions(settled)) {
    if (line.starts_with(planner::kCaution))
      session.warn(line.substr(planner::kCaution.size()) + ".");
  }
  return settled;
}

std::vector<std::string> CostSources::assumptions(const planner::CostInputs& inputs) const {
  std::vector<std::string> all = hardware_.assumptions;
  if (target.is_local()) {
    all.emplace_back(target.mode == Mode::benchmark
                         ? "each op takes as long as it did when it was timed on this device"
                         : "op times follow this device's calibration on other shapes");
  }
  if (hardware_.sustained_share != 1)
    all.push_back(
        fmt::format("under its power limit, the device sustains {} of a short burst's rate",
                    format_share(hardware_.sustained_share)));
  if (const int linked = hardware_.linked_gpus(ranks());
      linked > hardware_.gpus_per_node && ranks() > hardware_.gpus_per_node)
    all.push_back(fmt::format(
        "each {} share an NVLink domain, which counts as one node below (see --nvlink-domain)",
        plural(std::min(linked, ranks()), "GPU")));
  for (std::string& line : inputs.cost_model().links.assumptions()) all.push_back(std::move(line));
  const planner::Trainer& trainer = software_.trainer;
  if (const auto& measured = hardware_.measured_step) {
    all.push_back(fmt::format(
        "it is calibrated to a measured step of {}: ops take {:.2f}x as long as the profile says, "
        "calls {:.2f}x within a node and {:.2f}x across nodes, and the host {:.2f}x",
        show(measured->step_s), +measured->device_factor, +measured->node_factor,
        +measured->network_factor, +measured->host_factor));
    if (measured->trainer != trainer.name)
      all.push_back(
          fmt::format("{}the profile is calibrated to a step of --trainer {}, whose error is taken "
                      "to hold for {} too",
                      planner::kCaution, measured->trainer, trainer.name));
  }
  if (captured) {
    for (std::string& line : captured_assumptions()) all.push_back(std::move(line));
  } else if (trainer.is_ideal()) {
    all.emplace_back("no data loading, gradient clipping, logging, Python overhead or slow rank");
  } else {
    all.push_back(
        fmt::format("the trainer is {}{}{} (see --trainer); no data loading, saving or restarts",
                    trainer.name, trainer.summary.empty() ? "" : ": ", trainer.summary));
  }
  if (software_.fp8)
    all.push_back(fmt::format(
        "fp8 is for the blocks' GEMMs, whose inputs are gathered{} in it; all else is bf16",
        trainer.keeps_fp8 ? " and kept" : ""));
  return all;
}

results::PredictedFor CostSources::predicted_for() const {
  return {name_of(target.mode), hardware_.name, software_.trainer.name,
          target.unfused_attention ? "unfused" : "fused",
          target.network_gbps.empty() ? NAN : hardware_.network_gbps};
}

void CostSources::label(results::StepCase& step, const planner::CostInputs& inputs) const {
  static_cast<results::PredictedFor&>(step) = predicted_for();
  step.settings = other_inputs;
  step.assumptions = assumptions(inputs);
  if (captured && step.parallel != "none") {
    step.assumptions.emplace_back(
        step.parallel == "ddp"
            ? "DDP copies gradients into its buckets, as it does without gradient_as_bucket_view"
        : step.parallel == "zero1" ? "zero1 is ZeroRedundancyOptimizer: DDP's all-reduce, a share "
                                     "of the update, and then the new weights from each rank"
                                   : "FSDP is fully_shard: it reshards after forward, and gathers "
                                     "and reduces in the parameters' own dtype");
  }
  const bool gathers_once = step.parallel == "fsdp" && step.mesh.pp > 1 &&
                            (software_.trainer.gathers_once_in_pipeline || step.schedule != "1f1b");
  if (gathers_once)
    step.assumptions.emplace_back(
        "in this pipeline FSDP gathers the weights once a step, and keeps whole gradients until "
        "its end");
  else if ((step.parallel == "fsdp" || step.parallel == "hsdp") && step.accumulate > 1)
    step.assumptions.emplace_back(
        "FSDP gathers the weights and reduces the gradients for every micro-batch; a trainer that "
        "keeps them between micro-batches is nearer to --parallel zero1");
}

void CostSources::calibrate_to(double step_s, const workloads::Training& training) {
  const planner::StepModel model(training, software(training));
  hardware_.measured_step = planner::calibrate_to(
      step_s, model, cost_inputs(training, model.programs(), target.mode), describe(training));
  if (!target.trainer.empty()) hardware_.trainer = target.trainer;  // for a saved profile
  other_inputs["measured-step"] = step_s;
}

void CostSources::calibrate_like(const CostSources& other) {
  hardware_.measured_step = other.hardware_.measured_step;
  hardware_.trainer = other.hardware_.trainer;
  other_inputs["measured-step"] = +hardware_.measured_step.value().step_s;
}

void CostSources::require_replaceable(const std::string& path) {
  session.from_first_rank([&] {
    require_writable(path);
    std::error_code ignored;
    if (is_stream(path) || !std::filesystem::exists(path, ignored)) return "";
    try {
      planner::hardware_from_json(parse_json(read_file(path, kMiB), path), path);
    } catch (const Error&) {
      throw bad_input("{} is no hardware profile, so --save-profile will not replace it.",
                      printable(path));
    }
    return "";
  });
}

void CostSources::save_profile(const std::string& path, DType dtype) {
  if (target.is_local()) {
    ExecutionContext context(session.job, *session.device, Group::whole(session.job), settings);
    calibrate(context, dtype);
  }
  session.write_files(
      [&](const auto&, const auto&) { write_whole(path, pretty_json(to_json(hardware_))); });
  session.notice(fmt::format("saved the profile. Use it anywhere with --hardware {}",
                             printable(shell_word(path))));
}

planner::CostInputs CostSources::checkpoint_inputs(const workloads::Training& training) {
  return cost_inputs(
      training, target.is_local() ? workloads::stage_programs(training) : std::vector<Program>(),
      target.mode);
}

void CostSources::fit_to_budget(workloads::Training& training) {
  if (!training.budget_bytes) return;
  const std::int64_t budget_bytes = *training.budget_bytes;
  planner::CheckpointSearch planner(training, checkpoint_inputs(training));
  const planner::Plan* plan = planner.best(budget_bytes);
  if (plan == nullptr) {
    throw AgreedError(
        bad_input("no checkpoint plan fits --budget {}. The least that would do is {} MiB.",
                  format_bytes(budget_bytes), ceil_div(planner.smallest().peak_bytes, kMiB)));
  }
  training.schedule = plan->schedule;
  training.chain = plan->chain;
}

}  // namespace overlap::profiler
