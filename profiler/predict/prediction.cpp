#include "profiler/predict/prediction.h"

#include "profiler/cache.h"
#include "profiler/predict/link_sources.h"
#include "support/encoding.h"
#include "support/text.h"
#include "support/units.h"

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
  if (device.is_host) hardware.memory_bytes /= session.job.local_size;
  return hardware;
}

void save(Session& session, const DeviceCache& cache, const Json& contents) {
  if (const std::string warning = cache.save(contents); !warning.empty()) session.notice(warning);
}

}  // namespace

std::vector<std::string> mode_names() { return {"cost-model", "benchmark"}; }

std::string name_of(Mode mode) { return mode_names()[static_cast<int>(mode)]; }

bool Target::is_local() const { return lowercase(hardware) == "local"; }

Prediction::Prediction(Session& own, Target wanted, const workloads::Layout& layout,
                       Settings chosen)
    : session(own), target(std::move(wanted)), settings(std::move(chosen)) {
  if (!target.is_local() && target.mode == Mode::benchmark)
    throw bad_input("--mode benchmark times ops on this device, so it needs --hardware local.");
  const auto read = [&] { return planner::read_hardware(target.hardware); };
  hardware_ = target.is_local()
                  ? local_hardware(session)
                  : planner::hardware_from_json(
                        parse_json(decoded_text(session.from_first_rank(read)), target.hardware),
                        target.hardware);
  if (!layout.communicates() && target.world_size.value_or(1) > 1)
    throw bad_input("--world-size needs --parallel, or a layout such as --tp 8.");
  if (!layout.communicates()) {
    if (target.network_gbps || !target.link_paths.empty())
      session.notice("without --parallel, the links play no part.");
    return;
  }
  if (ranks() == 1 && !layout.splits_model())
    throw bad_input("--parallel needs at least 2 ranks. Say how many with --world-size.");
  settle_links();
}

void Prediction::settle_links() {
  if (!target.link_paths.empty())
    links_ = load_links(session, target.link_paths, target.link_collective);
  const auto measured_per_node = planner::Links::gpus_per_node_in(links_);
  if (target.network_gbps && measured_per_node)
    throw bad_input("--links and --network-gbps both give the network's rate. Pass one.");
  // A CPU that is given a network is one rank to a node.
  hardware_.gpus_per_node = target.gpus_per_node.value_or(
      measured_per_node.value_or(target.network_gbps && for_cpu() ? 1 : hardware_.gpus_per_node));
  if (!target.gpus_per_node && measured_per_node && *measured_per_node < ranks()) {
    session.notice(fmt::format(
        "--links ran with {} to a host, so this job does too, and only results across hosts count. "
        "See --gpus-per-node.",
        plural(*measured_per_node, "rank")));
  }
  hardware_.network_gbps = target.network_gbps.value_or(hardware_.network_gbps);
  if (target.network_gbps && ranks() <= hardware_.gpus_per_node)
    session.notice("the job fits one node, so --network-gbps plays no part. See --gpus-per-node.");
  if (!target.link_paths.empty())
    planner::Links(hardware_, ranks(), hardware_.gpus_per_node)
        .learn(links_);  // to refuse them early
}

void Prediction::calibrate(Rig& rig, DType dtype) {
  if (hardware_.dtypes.contains(dtype)) return;
  const DeviceCache cache(rig, "local");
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
  const auto seconds = time_in_turns(rig, steps);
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
  save(session, cache, to_json(device_alone));
  session.notice(fmt::format("calibrated {} on this device; the profile is {}", name_of(dtype),
                             printable(cache.path().string())));
}

planner::OpCost Prediction::benchmark(Rig& rig, const workloads::Training& training) {
  const DeviceCache cache(rig, "ops");
  OpTimes& times = op_times_;
  const Json saved = target.recalibrate || !times.empty() ? Json::object() : cache.load();
  for (const auto& [signature, seconds] : saved.items()) {
    if (seconds.is_number() && seconds >= 0) times[signature] = seconds;
  }
  const std::size_t known = times.size();
  session.progress("timing each op");
  for (const Program& stage : workloads::stage_programs(training))
    time_distinct_ops(rig, stage, times);
  if (times.size() > known) save(session, cache, times);
  return [times](const Op& op) { return times.at(op.signature()); };
}

planner::Machine Prediction::machine(const workloads::Training& training, Mode how) {
  planner::OpCost cost;
  if (target.is_local()) {
    Rig rig(session.job, *session.device, Group::whole(session.job), settings);
    how == Mode::benchmark ? void(cost = benchmark(rig, training)) : calibrate(rig, training.dtype);
    const bool own_links = training.layout.communicates() && session.job.size > 1 &&
                           !target.network_gbps && !target.gpus_per_node &&
                           ranks() == session.job.size;
    if (own_links && links_.empty())
      links_ = measure_links(session, rig, workloads::training_step(training));
  }
  planner::Links links(hardware_, training.layout.communicates() ? ranks() : 1,
                       hardware_.gpus_per_node);
  if (!links_.empty()) links.learn(links_);
  return {cost ? cost : planner::cost_model(hardware_, training.dtype), links, hardware_.launch_s,
          target.is_local()
              ? session.device->info().workspace_bytes[static_cast<int>(training.dtype)]
              : hardware_.rates(training.dtype).workspace_bytes};
}

std::vector<std::string> Prediction::assumptions(const planner::Machine& machine) const {
  std::vector<std::string> all = hardware_.assumptions;
  if (target.is_local()) {
    all.emplace_back(target.mode == Mode::benchmark
                         ? "each op takes as long as it did when it was timed on this device"
                         : "op times follow this device's calibration on other shapes");
  }
  for (std::string& line : machine.links.assumptions()) all.push_back(std::move(line));
  all.emplace_back("no data loading, gradient clipping, logging, Python overhead or slow rank");
  return all;
}

planner::CheckpointPlanner make_planner(const workloads::Training& training,
                                        planner::Machine machine) {
  const auto build = [training](const Schedule& schedule) {
    workloads::Training scheduled = training;
    scheduled.schedule = schedule;
    return workloads::training_step(scheduled);
  };
  return {build, std::move(machine)};
}

void Prediction::fit_to_budget(workloads::Training& training) {
  if (!training.budget_bytes) return;
  const std::int64_t budget_bytes = *training.budget_bytes;
  planner::CheckpointPlanner planner = make_planner(training, machine(training, target.mode));
  const planner::Plan* plan = planner.best(budget_bytes);
  if (plan == nullptr) {
    throw AgreedError(
        bad_input("no checkpoint plan fits --budget {}. The least that would do is {} MiB.",
                  format_bytes(budget_bytes), ceil_div(planner.smallest().peak_bytes, kMiB)));
  }
  training.schedule = plan->schedule;
}

}  // namespace overlap::profiler
