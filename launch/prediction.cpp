#include "launch/prediction.h"

#include "launch/local_links.h"
#include "profiler/cache.h"
#include "profiler/op_times.h"
#include "support/encoding.h"
#include "support/text.h"

namespace overlap::launch {
namespace {

std::vector<std::string> mode_names() { return {"cost-model", "benchmark"}; }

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

void save(Session& session, const profiler::DeviceCache& cache, const Json& contents) {
  if (const std::string warning = cache.save(contents); !warning.empty()) session.notice(warning);
}

}  // namespace

std::string name_of(Mode mode) { return mode_names()[static_cast<int>(mode)]; }

void Prediction::declare(Flags& flags, bool any_hardware) {
  flags.group = any_hardware ? "Prediction" : "Planning, for --budget";
  flags.add("--mode", "NAME", "Op times from the cost-model (default), or a benchmark of each",
            [this](const std::string& name) {
              mode = static_cast<Mode>(choose("mode", name, mode_names()));
            });
  flags.toggle("--recalibrate", "Measure this device again, and not from the cache", recalibrate_);
  if (!any_hardware) return;
  flags.text("--hardware", "NAME",
             "local (default), a name from `overlap list`, or a profile's file", name_);
  flags.integer("--world-size", "Ranks to predict for (this job's)", world_size_, 1, 1 << 20);
  flags.integer("--gpus-per-node", "(8, or as in --links)", gpus_per_node_, 1, 1 << 20);
  flags.real("--network-gbps", "RATE", "Gbit/s between nodes, per GPU (the profile's)",
             network_gbps_, 1e-6, 1e6);
  flags.texts("--links", "PATH",
              "Take the links from results of run or bandwidth, or nccl-tests logs", link_paths_);
  flags.text("--collective", "NAME", "For a log in --links that does not name its own",
             link_collective_);
}

bool Prediction::is_local() const { return lowercase(name_) == "local"; }

void Prediction::plan(Session& session, workloads::Parallel parallel) {
  if (!is_local() && mode == Mode::benchmark)
    throw bad_input("--mode benchmark times ops on this device, so it needs --hardware local.");
  const auto read = [&] { return planner::read_hardware(name_); };
  hardware_ = is_local()
                  ? local_hardware(session)
                  : planner::hardware_from_json(
                        parse_json(decoded_text(session.from_first_rank(read)), name_), name_);
  for_cpu_ = hardware_.is_cpu;
  ranks_ = world_size_.value_or(session.job.size);
  if (parallel == workloads::Parallel::none && world_size_.value_or(1) > 1)
    throw bad_input("--world-size needs --parallel ddp or --parallel fsdp.");
  if (parallel == workloads::Parallel::none) {
    if (network_gbps_ || !link_paths_.empty())
      session.notice("without --parallel, the links play no part.");
    return;
  }
  if (ranks_ == 1)
    throw bad_input("--parallel needs at least 2 ranks. Say how many with --world-size.");
  if (!link_paths_.empty())
    link_results_ = load_link_results(session, link_paths_, link_collective_);
  const auto measured_per_node = planner::Links::gpus_per_node_in(link_results_);
  if (network_gbps_ && measured_per_node)
    throw bad_input("--links and --network-gbps both give the network's rate. Pass one.");
  // A CPU that is given a network is one rank to a node.
  hardware_.gpus_per_node = gpus_per_node_.value_or(
      measured_per_node.value_or(network_gbps_ && for_cpu_ ? 1 : hardware_.gpus_per_node));
  if (!gpus_per_node_ && measured_per_node && *measured_per_node < ranks_) {
    session.notice(fmt::format(
        "--links ran with {} to a host, so this job does too, and only results across hosts count. "
        "See --gpus-per-node.",
        plural(*measured_per_node, "rank")));
  }
  hardware_.network_gbps = network_gbps_.value_or(hardware_.network_gbps);
  if (network_gbps_ && ranks_ <= hardware_.gpus_per_node)
    session.notice("the job fits one node, so --network-gbps plays no part. See --gpus-per-node.");
  if (!link_results_.empty())
    planner::Links(hardware_, ranks_, hardware_.gpus_per_node)
        .learn(link_results_);  // to refuse them early
}

void Prediction::calibrate(Session& session, profiler::Rig& rig, DType dtype) {
  if (hardware_.dtypes.contains(dtype)) return;
  const profiler::DeviceCache cache(rig, "local");
  try {
    const planner::Hardware saved = planner::hardware_from_json(cache.load(), "local");
    hardware_.dtypes = saved.dtypes;
    hardware_.memory_GBps = saved.memory_GBps;
  } catch (const Error&) {
    hardware_.dtypes.clear();  // nothing usable is saved
  }
  if (hardware_.dtypes.contains(dtype) && !recalibrate_) return;
  session.progress("calibrating");
  std::vector<Program> steps;
  for (workloads::Training& step : workloads::calibration_steps(dtype, for_cpu_)) {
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
  const auto seconds = profiler::time_in_turns(rig, steps);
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

planner::OpCost Prediction::benchmark(Session& session, profiler::Rig& rig,
                                      const workloads::Training& training) {
  const profiler::DeviceCache cache(rig, "ops");
  profiler::OpTimes& times = op_times_;
  const Json saved = recalibrate_ || !times.empty() ? Json::object() : cache.load();
  for (const auto& [signature, seconds] : saved.items()) {
    if (seconds.is_number() && seconds >= 0) times[signature] = seconds;
  }
  const std::size_t known = times.size();
  session.progress("timing each op");
  profiler::time_distinct_ops(rig, workloads::training_step(training), times);
  if (times.size() > known) save(session, cache, times);
  return [times](const Op& op) { return times.at(op.signature()); };
}

planner::Machine Prediction::machine(Session& session, const workloads::Training& training,
                                     Mode how, const profiler::Settings& settings) {
  planner::OpCost cost;
  if (is_local()) {
    profiler::Rig rig(session.job, *session.device, Group::whole(session.job), settings);
    how == Mode::benchmark ? void(cost = benchmark(session, rig, training))
                           : calibrate(session, rig, training.dtype);
    const bool own_links = training.parallel != workloads::Parallel::none && session.job.size > 1 &&
                           !network_gbps_ && !gpus_per_node_ && ranks_ == session.job.size;
    if (own_links && link_results_.empty())
      link_results_ = {measure_links(session, rig, workloads::training_step(training))};
  }
  planner::Links links(hardware_, training.parallel == workloads::Parallel::none ? 1 : ranks_,
                       hardware_.gpus_per_node);
  if (!link_results_.empty()) links.learn(link_results_);
  return {cost ? cost : planner::cost_model(hardware_, training.dtype), links, hardware_.launch_s,
          is_local() ? session.device->info().workspace_bytes[static_cast<int>(training.dtype)]
                     : hardware_.rates(training.dtype).workspace_bytes};
}

std::vector<std::string> Prediction::assumptions(const planner::Machine& machine, Mode how) const {
  std::vector<std::string> all = hardware_.assumptions;
  if (is_local()) {
    all.emplace_back(how == Mode::benchmark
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

void fit_to_budget(workloads::Training& training, const planner::Machine& machine,
                   std::int64_t budget_bytes) {
  planner::CheckpointPlanner planner = make_planner(training, machine);
  const planner::Plan* plan = planner.best(budget_bytes);
  if (plan == nullptr) {
    throw AgreedError(
        bad_input("no checkpoint plan fits --budget {}. The least that would do is {} MiB.",
                  format_bytes(budget_bytes), ceil_div(planner.smallest().peak_bytes, kMiB)));
  }
  training.schedule = plan->schedule;
}

Json plan_of(const workloads::Training& training) {
  return planner::describe_plan(training.schedule,
                                [&](int stage) { return training.stage_name(stage); });
}

}  // namespace overlap::launch
