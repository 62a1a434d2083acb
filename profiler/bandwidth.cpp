#include "profiler/bandwidth.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <numeric>

#include "profiler/conditions.h"
#include "profiler/overlap.h"
#include "profiler/settings.h"
#include "support/units.h"
#include "workloads/gemm_stack.h"

namespace overlap::profiler {

std::vector<std::int64_t> SizeSweep::sizes() const {
  constexpr std::size_t most = 100'000;
  if (min_bytes > max_bytes) {
    throw bad_input("-b ({}) is above -e ({}).", format_bytes(min_bytes), format_bytes(max_bytes));
  }
  std::vector<std::int64_t> all;
  for (std::int64_t size = min_bytes; size <= max_bytes;
       size = step_factor > 1 ? size * step_factor : size + step_bytes) {
    if (all.size() == most)
      throw bad_input("the sweep has more than {} sizes. Step by a factor: -f 2.", most);
    all.push_back(size);
  }
  return all;
}

std::int64_t nccl_tests_count(std::int64_t bytes, DType dtype, int shards, bool sharded) {
  if (!sharded) return bytes / size_of(dtype);
  return bytes / shards / 16 * 16 / size_of(dtype) * shards;
}

namespace {

/// How many calls get buffers of their own. As in nccl-tests, calls move through a buffer of the
/// largest size, so that small ones do not stay in a cache.
std::int64_t rotation(const SizeSweep& sweep, std::int64_t bytes, std::int64_t iterations) {
  return std::min(
      {sweep.max_bytes / std::max<std::int64_t>(bytes, 1), iterations, std::int64_t{1024}});
}

std::string local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", localtime_r(&now, &parts));
  return text.data();
}

/// What -G and -R ask of a back end that has them.
Settings settings_for(const BandwidthOptions& options, Session& session) {
  const backends::DeviceInfo& device = session.device->info();
  Settings settings;
  const auto ask = [&](const std::string& key, std::size_t choice, const char* otherwise) {
    if (choice == 0) return;
    const std::vector<const Knob*> own = knobs_of(device.backend);
    const auto knob = std::ranges::find(own, key, &Knob::key);
    if (knob == own.end())
      return session.notice(fmt::format("the {} back end {}.", device.backend, otherwise));
    (*knob)->set(settings, (*knob)->choices.at(choice));
  };
  ask("cuda_graph", options.pace.graph_launches > 0 ? 1 : 0,
      "has no graphs, so -G only repeats the iterations");
  ask("register_buffers", options.registered,
      "leaves the registering of buffers to its library, so -R changes nothing");
  agree(session.job, [&] { require_effective(settings, device); });
  return settings;
}

}  // namespace

results::Sweep BandwidthPlan::describe() const {
  const Pace& pace = options.pace;
  return {collective->name,
          sizes.min_bytes,
          sizes.max_bytes,
          sizes.step_bytes,
          sizes.step_factor,
          pace.warmup,
          pace.iterations,
          options.checks,
          pace.aggregated,
          pace.graph_launches,
          static_cast<int>(pace.blocking),
          options.registered,
          options.cycles,
          options.cpu_times,
          options.timestamps};
}

void complete_plan(BandwidthPlan& plan, Session& session, const Group& group,
                   const std::vector<DType>& dtypes, std::vector<ReduceOp> reductions, int root) {
  const collectives::Collective& collective = *plan.collective;
  const Pace& pace = plan.options.pace;
  if (root >= group.size)
    throw bad_input("--root is {}, but the ranks are 0 to {}.", root, group.size - 1);
  if (pace.graph_launches > 0 && pace.blocking != Blocking::none)
    throw bad_input("-z cannot go with -G: the host cannot wait inside a graph.");
  if (pace.aggregated > 1 && !session.device->info().is_host &&
      !(collective.flat_form + collective.like).empty()) {
    throw bad_input("-m cannot go with {}: a group of calls would put its other work out of order.",
                    collective.name);
  }
  checked_product(
      {pace.iterations, pace.aggregated, std::max<std::int64_t>(pace.graph_launches, 1)},
      "-n, -m and -G");
  plan.settings = settings_for(plan.options, session);
  if (!collective.reduces) reductions = {ReduceOp::sum};
  const int roots = collective.rooted && root < 0 ? group.size : 1;
  for (const DType dtype : dtypes) {
    for (const ReduceOp reduction : reductions) {
      for (const std::int64_t bytes : plan.sizes.sizes()) {
        for (int each = 0; each < roots; ++each) {
          auto& row = plan.rows.emplace_back(message_for(
              group, dtype, nccl_tests_count(bytes, dtype, group.size, collective.sharded)));
          row.reduction = reduction;
          row.root = std::max(each, root);
        }
      }
    }
  }
  const auto largest =
      message_for(group, DType::uint8, collective.fit(plan.sizes.max_bytes, group.size));
  require_memory(
      session.job, *session.device,
      reserved_bytes(workloads::collective_calls(collective, largest, 1), session.device->info()),
      "Lower -e.");
  if (!collective.flat_form.empty()) {
    session.notice(
        fmt::format("{} is PyTorch's form over a list of tensors, so its time includes the copies. "
                    "nccl-tests measures {}.",
                    collective.name, collective.flat_form));
  }
}

RankResults time_collective(Rig& rig, const BandwidthPlan& plan,
                            const collectives::Message& message, bool takes_part,
                            const std::function<void(Executable&)>& afterwards) {
  const Pace& pace = plan.options.pace;
  const std::int64_t calls = rotation(plan.sizes, message.count * size_of(message.dtype),
                                      pace.iterations * pace.aggregated);
  Executable executable(
      rig, takes_part ? workloads::collective_calls(*plan.collective, message, calls)
                      : workloads::collective_calls(collectives::of(op::Primitive::all_reduce),
                                                    message_for(rig.group, DType::fp32, 4), calls));
  BackToBack runner(executable, calls);
  const CallTimes times = runner.time(pace);
  const std::int64_t checks =
      message.in_place && !plan.collective->checked_in_place ? 0 : plan.options.checks;
  double wrong = 0;
  for (std::int64_t check = 0; check < checks; ++check) {
    const Phase phase(rig, "checking the results");
    executable.reset();
    runner.run_once();
    wrong = executable.count_wrong();
    if (max_over_ranks(rig.job, wrong) > 0) break;
  }
  if (afterwards) afterwards(executable);
  const std::size_t ranks = rig.job.size;
  std::vector<double> shared(3 * ranks);
  std::ranges::copy(std::array{times.done_s, times.issued_s, wrong},
                    shared.begin() + std::ptrdiff_t{3} * rig.job.rank);
  rig.job.sum(shared);
  RankResults all;
  for (std::size_t rank = 0; rank < ranks; ++rank) {
    all.times.push_back({shared[3 * rank], shared[3 * rank + 1]});
    all.wrong.push_back(checks > 0 ? Count(shared[3 * rank + 2]) : Count());
  }
  return all;
}

results::BandwidthCase case_among(const std::vector<int>& ranks, const RankResults& all,
                                  const BandwidthPlan& plan, const collectives::Message& message) {
  const auto average = [&](double CallTimes::*part) {
    std::vector<double> times;
    for (const int rank : ranks) times.push_back(all.times[rank].*part);
    switch (plan.options.average) {
      case Average::first_rank:
        return times[0];
      case Average::min:
        return std::ranges::min(times);
      case Average::max:
        return std::ranges::max(times);
      default:
        return mean(times);
    }
  };
  Count wrong = 0;
  for (const int rank : ranks) wrong.value += all.wrong[rank].value;
  results::BandwidthCase result =
      results::bandwidth_case(*plan.collective, message, average(&CallTimes::done_s), wrong);
  if (plan.options.cpu_times) result.cpu_time_s = average(&CallTimes::issued_s);
  if (plan.options.timestamps) result.timestamp = local_time();
  return result;
}

void sweep_bandwidth(
    Session& session, const Group& group, const BandwidthPlan& plan,
    const std::function<void(const results::BandwidthCase&, const results::BandwidthCase&)>& show) {
  Rig rig(session.job, *session.device, group, plan.settings, /*alone=*/true);
  std::vector<int> everyone(session.job.size);
  std::iota(everyone.begin(), everyone.end(), 0);
  const std::int64_t cycles = plan.options.cycles;
  for (std::int64_t cycle = 1; cycle <= cycles || cycles == 0; ++cycle) {
    for (const collectives::Message& row : plan.rows) {
      session.start_case(
          plan.collective->name + ", " + format_bytes(row.count * size_of(row.dtype)),
          &row - plan.rows.data(), plan.rows.size());
      const auto half = [&](bool in_place) {
        collectives::Message message = row;
        message.in_place = in_place;
        const RankResults all =
            time_collective(rig, plan, message, true, [&](Executable& executable) {
              if (in_place && row.count == plan.rows.back().count)
                session.update(encode(
                    results::BandwidthLaunch{conditions_under_load(executable, kCommAlone)}));
            });
        results::BandwidthCase result = case_among(everyone, all, plan, message);
        if (cycles != 1) result.cycle = cycle;
        session.add_case(encode(result));
        session.note_wrong(std::llround(result.wrong.or_else(0)));
        return result;
      };
      const results::BandwidthCase out_of_place = half(false);
      show(out_of_place, half(true));
    }
  }
}

}  // namespace overlap::profiler
