#include "planner/simulator.h"

#include <array>
#include <cmath>

#include <algorithm>
#include <numeric>
#include "planner/meetings.h"
#include "program/order.h"
#include "results/overlap_case.h"
#include "support/error.h"
#include "traces/chrome/writer.h"
#include "traces/program_timeline.h"

namespace overlap::planner {
namespace {

/// What playing one Program takes.
struct Part {
  const Program& program;
  std::vector<double> costs;
  Order order;
};

std::vector<double> costs_of(const Program& program, const Machine& machine) {
  std::map<std::vector<int>, Links> links;
  std::vector<double> costs;
  for (const Op& op : program.ops) {
    if (std::holds_alternative<op::External>(op.work))
      throw bad_input("the cost of the plug-in {} is not known", op.name());
    const op::Communicate* call = op.communication();
    if (call == nullptr) {
      costs.push_back(machine.local(op));
      continue;
    }
    const std::vector<int> ranks = ranks_in(program, *call);
    auto known = links.find(ranks);
    if (known == links.end()) known = links.emplace(ranks, machine.links.among(ranks)).first;
    costs.push_back(known->second.seconds(*call));
  }
  if (!(std::accumulate(costs.begin(), costs.end(), 0.0) < 1e8))
    throw bad_input(
        "this step would take more than three years, which is beyond what is simulated.");
  return costs;
}

/// One stream's place in its ops.
struct Lane {
  std::size_t part = 0;
  std::vector<int> ops;
  std::size_t next = 0;
  bool running = false;
  double left_s = 0;  ///< of the running op, at full speed
  double slowdown = 1;

  bool done() const { return next == ops.size(); }
  int op() const { return ops[next]; }
};

using Times = std::vector<std::pair<double, double>>;

/// One run of the ops of the chosen sides.
class Play {
 public:
  Play(const std::vector<Part>& parts, const Meetings& meetings, const Machine& machine,
       bool compute, bool comm)
      : parts_(parts), meetings_(meetings), links_(machine.links) {
    for (std::size_t part = 0; part < parts.size(); ++part) {
      const Program& program = parts[part].program;
      first_lanes_.push_back(lanes_.size());
      lanes_.insert(lanes_.end(), program.streams.size(), {part});
      waits_.push_back(parts[part].order.waits(compute, comm));
      times.emplace_back(program.ops.size());
      issued_s_.emplace_back(program.ops.size());
      for (int i = 0, issued = 0; i < std::ssize(program.ops); ++i) {
        if (!(program.ops[i].side == Side::compute ? compute : comm)) continue;
        lane_of({part, i}).ops.push_back(i);
        issued_s_[part][i] = issued++ * machine.launch_s;
      }
    }
    while (!std::ranges::all_of(lanes_, &Lane::done)) advance(start_ready_ops());
  }

  std::vector<Times> times;  ///< by part

 private:
  Lane& lane_of(Place place) {
    return lanes_[first_lanes_[place.part] + parts_[place.part].program.ops[place.op].stream];
  }
  int side_of(const Lane& lane) const {
    return static_cast<int>(parts_[lane.part].program.ops[lane.op()].side);
  }

  /// From when the op could start by itself; infinity while it waits for another.
  double ready_s(Place place) {
    const auto next_beside = [&](int op) {
      const Lane& lane = lane_of({place.part, op});
      return lane.done() ? INT32_MAX : lane.op();
    };
    const bool waits = next_beside(place.op) < place.op ||
                       std::ranges::any_of(waits_[place.part][place.op],
                                           [&](int op) { return next_beside(op) <= op; });
    return waits ? INFINITY : issued_s_[place.part][place.op];
  }

  /// Returns when the next op that only waits to be issued can start.
  double start_ready_ops() {
    double until = INFINITY;
    for (Lane& lane : lanes_) {
      if (lane.running || lane.done()) continue;
      const Place place{lane.part, lane.op()};
      double ready = ready_s(place);
      for (const Place partner : meetings_.of(place)) ready = std::max(ready, ready_s(partner));
      if (ready > now_) {
        until = std::min(until, ready);
        continue;
      }
      lane.running = true;
      lane.left_s = parts_[lane.part].costs[lane.op()];
      times[lane.part][lane.op()].first = now_;
    }
    return until;
  }

  void advance(double until) {
    busy_.assign(parts_.size(), {});
    for (const Lane& lane : lanes_) {
      if (lane.running) ++busy_[lane.part][side_of(lane)];
    }
    const std::array beside{links_.compute_slowdown, links_.comm_slowdown};
    for (Lane& lane : lanes_) {
      if (!lane.running) continue;
      const int side = side_of(lane);
      lane.slowdown = busy_[lane.part][side] * (busy_[lane.part][1 - side] > 0 ? beside[side] : 1);
      until = std::min(until, now_ + lane.left_s * lane.slowdown);
    }
    if (std::isinf(until))
      throw std::logic_error("the ranks' Programs wait for each other for ever");
    for (Lane& lane : lanes_) {
      if (!lane.running) continue;
      lane.running = now_ + lane.left_s * lane.slowdown > until;
      lane.left_s = std::max(0.0, lane.left_s - (until - now_) / lane.slowdown);
      if (!lane.running) times[lane.part][lane.ops[lane.next++]].second = until;
    }
    now_ = until;
  }

  const std::vector<Part>& parts_;
  const Meetings& meetings_;
  const Links& links_;
  std::vector<Lane> lanes_;
  std::vector<std::size_t> first_lanes_;
  std::vector<Waits> waits_;
  std::vector<std::vector<double>> issued_s_;
  std::vector<std::array<int, 2>> busy_;  // running ops, by part and side
  double now_ = 0;
};

double end_of(const Times& times) {
  double end = 0;
  for (const auto& span : times) end = std::max(end, span.second);
  return end;
}

}  // namespace

std::vector<Simulation> simulate(std::span<const Program> ranks, const Machine& machine) {
  std::vector<Part> parts;
  for (const Program& program : ranks)
    parts.push_back({program, costs_of(program, machine), Order(program)});
  const Meetings meetings(ranks);
  const auto play = [&](bool compute, bool comm) {
    return Play(parts, meetings, machine, compute, comm).times;
  };
  const std::vector<Times> both = play(true, true), compute = play(true, false),
                           comm = play(false, true);
  std::vector<Simulation> all;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    Simulation own{results::OpSpans(1), end_of(compute[i]), end_of(comm[i]), end_of(both[i])};
    for (const auto& [start, end] : both[i])
      own.spans[0].emplace_back(std::llround(start * 1e9), std::llround(end * 1e9));
    all.push_back(std::move(own));
  }
  return all;
}

results::StepCase predicted_case(const results::Trained& trained, std::span<const Program> stages,
                                 const Machine& machine, std::span<const Simulation> simulations) {
  Simulation s;
  std::vector<results::OpSpans> spans;
  for (const Simulation& own : simulations) {
    spans.push_back(own.spans);
    s = {{},
         std::max(s.compute_s, own.compute_s),
         std::max(s.comm_s, own.comm_s),
         std::max(s.both_s, own.both_s)};
  }
  results::StepCase result =
      results::step_case(trained, stages, spans, s.both_s, machine.workspace_bytes);
  result.predicted = true;
  if (s.comm_s == 0) return result;
  results::ThreeWay& figures = result;
  figures = results::three_way({{s.compute_s}, {s.comm_s}, {s.both_s}}, /*ends_apart=*/false);
  figures.rounds = {};
  figures.samples = {};
  return result;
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
  traces::add_slices(timeline, program, std::move(slices), {"predicted", ranks});
  return timeline;
}

}  // namespace overlap::planner
