#include "planner/simulator.h"

#include <array>
#include <cmath>

#include "program/dependencies.h"
#include "results/overlap_case.h"
#include "support/error.h"
#include "traces/program_timeline.h"
#include "traces/writer.h"

namespace overlap::planner {
namespace {

/// One stream's place in its ops.
struct Lane {
  std::vector<int> ops;
  std::size_t next = 0;
  bool running = false;
  double left_s = 0;  ///< of the running op, at full speed

  bool done() const { return next == ops.size(); }
  int op() const { return ops[next]; }
};

using Times = std::vector<std::pair<double, double>>;

/// The start and end of each op of the streams that are `used`.
Times play(const Program& program, const std::vector<double>& costs, const std::vector<int>& waits,
           const Machine& machine, std::array<bool, 2> used) {
  std::array<Lane, 2> lanes;
  std::vector<double> issued_s(costs.size());
  int issued = 0;
  for (int i = 0; i < std::ssize(costs); ++i) {
    const int stream = static_cast<int>(program.ops[i].stream);
    if (!used[stream]) continue;
    lanes[stream].ops.push_back(i);
    issued_s[i] = issued++ * machine.launch_s;
  }
  const std::array slowdowns{machine.links.compute_slowdown, machine.links.comm_slowdown};
  Times times(costs.size());
  for (double now = 0; !lanes[0].done() || !lanes[1].done();) {
    double until = INFINITY;
    for (int stream = 0; stream < 2; ++stream) {
      Lane& lane = lanes[stream];
      const Lane& other = lanes[1 - stream];
      if (lane.running || lane.done() || (!other.done() && waits[lane.op()] >= other.op()))
        continue;
      if (issued_s[lane.op()] > now) {
        until = std::min(until, issued_s[lane.op()]);
        continue;
      }
      lane.running = true;
      lane.left_s = costs[lane.op()];
      times[lane.op()].first = now;
    }
    const bool both = lanes[0].running && lanes[1].running;
    std::array<double, 2> ends{INFINITY, INFINITY};
    for (int stream = 0; stream < 2; ++stream) {
      if (lanes[stream].running)
        ends[stream] = now + lanes[stream].left_s * (both ? slowdowns[stream] : 1);
    }
    until = std::min({until, ends[0], ends[1]});
    for (int stream = 0; stream < 2; ++stream) {
      Lane& lane = lanes[stream];
      if (!lane.running) continue;
      lane.left_s = std::max(0.0, lane.left_s - (until - now) / (both ? slowdowns[stream] : 1));
      if (ends[stream] > until) continue;
      times[lane.op()].second = until;
      lane.running = false;
      ++lane.next;
    }
    now = until;
  }
  return times;
}

double end_of(const Program& program, const Times& times, StreamId stream) {
  for (std::size_t i = times.size(); i-- > 0;) {
    if (program.ops[i].stream == stream) return times[i].second;
  }
  return 0;
}

}  // namespace

Simulation simulate(const Program& program, const Machine& machine) {
  std::vector<double> costs;
  double total_s = 0;
  for (const Op& op : program.ops) {
    if (std::holds_alternative<op::External>(op.work))
      throw bad_input("the cost of the plug-in {} is not known", op.name());
    costs.push_back(op.communication() ? machine.links.seconds(*op.communication())
                                       : machine.local(op));
    total_s += costs.back();
  }
  if (!(total_s < 1e8))
    throw bad_input(
        "this step would take more than three years, which is beyond what is simulated.");
  const std::vector<int> waits = cross_stream_waits(program);
  const Times both = play(program, costs, waits, machine, {true, true});
  Simulation simulation{
      .spans = results::OpSpans(1),
      .compute_s =
          end_of(program, play(program, costs, waits, machine, {true, false}), StreamId::compute),
      .comm_s =
          end_of(program, play(program, costs, waits, machine, {false, true}), StreamId::comm),
      .compute_beside_s = end_of(program, both, StreamId::compute),
      .comm_beside_s = end_of(program, both, StreamId::comm)};
  simulation.both_s = std::max(simulation.compute_beside_s, simulation.comm_beside_s);
  for (const auto& [start, end] : both)
    simulation.spans[0].emplace_back(std::llround(start * 1e9), std::llround(end * 1e9));
  return simulation;
}

Json predicted_figures(const Program& program, const Machine& machine, const Simulation& s,
                       std::int64_t tokens, int ranks) {
  Json figures = results::step_figures(program, s.spans, s.both_s, tokens, ranks);
  figures["predicted"] = true;
  figures.update(results::memory_figures(program, machine.workspace_bytes));
  if (s.comm_s == 0) return figures;
  const Json three_way = results::overlap_figures(
      {{s.compute_s}, {s.comm_s}, {s.both_s}, {s.compute_beside_s}, {s.comm_beside_s}}, true);
  for (const char* key :
       {"compute_s", "comm_s", "both_s", "hidden_share", "efficiency", "exposed_s"})
    figures[key] = three_way[key];
  return figures;
}

traces::Timeline predicted_timeline(const Program& program, const Simulation& simulation,
                                    const std::string& device, int ranks) {
  std::vector<traces::OpSlice> slices;
  for (std::size_t i = 0; i < program.ops.size(); ++i) {
    const auto [start, end] = simulation.spans[0][i];
    slices.push_back({.op = &program.ops[i],
                      .id = static_cast<std::int64_t>(i) + 1,
                      .start_ns = traces::kFirstTimeNs + start,
                      .end_ns = traces::kFirstTimeNs + end});
  }
  traces::Timeline timeline;
  timeline.rank = 0;
  timeline.world_size = ranks;
  timeline.host = "(predicted)";
  timeline.backend = "predicted";
  timeline.device_name = device + " (predicted)";
  traces::add_slices(timeline, std::move(slices), {"predicted", ranks});
  return timeline;
}

}  // namespace overlap::planner
