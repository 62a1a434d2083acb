#include "planner/layouts/layout_search.h"

#include <algorithm>
#include <set>

#include "planner/costs/trainer_program.h"
#include "planner/layouts/captured_search.h"
#include "planner/layouts/lower_bound.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::planner {
namespace {

using workloads::CommOverlap;
using workloads::Parallel;
using workloads::Recompute;
using workloads::Training;

constexpr std::size_t kMostListed = 150;
constexpr std::int64_t kMostOps = 800'000;  // to build and simulate, once something fits
/// Simulating so many tasks or nodes, in all scenarios, takes about as long as building one op.
constexpr double kTasksPerOp = 25, kNodesPerOp = 4;
/// A layout that seems too large, by what others of its kind needed, counts as so many times
/// slower.
constexpr double kForTooLarge = 1.5;
constexpr int kMostRanks = 1 << 17;
/// A layout counts as this much slower for each faster one of the same mesh and sharding, so that
/// the work is not all spent on one.
constexpr double kForVariety = 0.015;
/// Of the layouts that nothing beats in both time and memory, so many are tried in any case.
constexpr std::size_t kOfTheFrontier = 8, kFastestFirst = 12;
constexpr std::int64_t kFewestContextTokens = 1024;
/// So many experts are spread over ranks whole, and splitting them only narrows their GEMMs.
constexpr std::int64_t kManyExperts = 64;

struct Candidate {
  workloads::Layout layout;
  std::int64_t batch = 0, accumulate = 0;
  LowerBound bound;
  double priority = 0;
};

/// The pinned value alone, or else all.
template <class T>
std::vector<T> choices(const std::optional<T>& pin, std::vector<T> all) {
  return pin ? std::vector<T>{*pin} : std::move(all);
}

template <class T>
std::vector<T> divisors(std::int64_t number, std::int64_t most) {
  std::vector<T> all;
  for (T divisor = 1; divisor <= std::min(number, most); ++divisor) {
    if (number % divisor == 0) all.push_back(divisor);
  }
  return all;
}

/// All workable layouts of one size of job, each with its lower bound.
class Candidates {
 public:
  Candidates(const LayoutSearch& search, const Software& software, int ranks, LowerBounds& bounds,
             double room_bytes)
      : pins_(search.pins),
        software_(software),
        global_batch_(search.global_batch),
        tried_(search.training),
        bounds_(bounds),
        room_bytes_(room_bytes) {
    tried_.ranks = ranks;
    workloads::Layout& layout = tried_.layout;
    const workloads::Model& model = tried_.model;
    layout.schedule = pins_.schedule.value_or(layout.schedule);
    layout.stage_layers = pins_.stage_layers;
    for (const int tp : choices(pins_.tp, divisors<int>(ranks, std::max(layout.node_size, 8)))) {
      for (const int pp : choices(pins_.pp, divisors<int>(ranks / tp, model.layers))) {
        for (const int cp : choices(
                 pins_.cp,
                 divisors<int>(ranks / tp / pp,
                               std::max<std::int64_t>(2, tried_.seq_len / kFewestContextTokens)))) {
          std::tie(layout.tp, layout.pp, layout.cp) = std::tie(tp, pp, cp);
          add_experts();
        }
      }
    }
  }

  std::vector<Candidate> all;
  std::string first_obstacle;

 private:
  bool workable(const std::string& found) {
    if (first_obstacle.empty()) first_obstacle = found;
    return found.empty();
  }

  /// An expert is split as the other layers are, or not at all.
  void add_experts() {
    workloads::Layout& layout = tried_.layout;
    const bool mixes = tried_.model.has_experts();
    std::vector etps = mixes && layout.tp > 1 ? std::vector{1, 0} : std::vector{0};
    if (tried_.model.experts.count >= kManyExperts && pins_.sequence_parallel.value_or(true) &&
        !pins_.ep)
      etps.resize(1);
    for (const int etp : choices(pins_.etp, etps)) {
      const int others = tried_.ranks / layout.pp / (etp > 0 ? etp : layout.tp);
      for (const int ep :
           choices(pins_.ep, divisors<int>(others, mixes ? tried_.model.experts.count : 1))) {
        std::tie(layout.etp, layout.ep) = std::tie(etp, ep);
        add_micro_batches();
      }
    }
  }

  void add_micro_batches() {
    const workloads::Layout& layout = tried_.layout;
    if (tried_.ranks % (std::int64_t{layout.tp} * layout.pp * layout.cp) != 0)
      return void(workable(obstacle(tried_)));
    const int dp = tried_.mesh().dp;
    const std::int64_t each = global_batch_ / dp;
    std::vector recomputes =
        choices(pins_.recompute, {Recompute::none, Recompute::selective, Recompute::full});
    for (const std::int64_t batch : choices(pins_.batch, divisors<std::int64_t>(each, 4096))) {
      tried_.batch = batch;
      tried_.accumulate = pins_.accumulate.value_or(std::max<std::int64_t>(each / batch, 1));
      if (batch * tried_.accumulate * dp != global_batch_ || tried_.accumulate > 16384) continue;
      const std::size_t before = all.size();
      add_the_rest(recomputes);
      // What is too large with this micro-batch is so with a larger one.
      std::erase_if(recomputes, [&](Recompute recompute) {
        return all.size() > before && std::none_of(all.begin() + before, all.end(), [&](auto& one) {
                 return one.layout.recompute == recompute && one.bound.peak_bytes <= room_bytes_;
               });
      });
      if (recomputes.empty()) return;
    }
  }

  /// A few small ones, the most, and those that divide the layers evenly, where the embedding and
  /// the head may count as one each.
  std::vector<int> interleavings() const {
    const std::int64_t layers = tried_.model.layers, stages = tried_.layout.pp;
    if (tried_.layout.schedule == workloads::ScheduleKind::dualpipe_v) return {2};
    std::vector<int> found{1};
    for (int chunks = 2; stages > 1 && chunks * stages <= layers + 2; ++chunks) {
      if (chunks <= 4 || layers % (chunks * stages) == 0 || (layers + 2) % (chunks * stages) == 0 ||
          chunks == layers / stages)
        found.push_back(chunks);
    }
    return found;
  }

  std::vector<Parallel> shardings() {
    const workloads::Mesh mesh = tried_.mesh();
    const int copies =
        std::max(mesh.size(workloads::Axis::replicas), mesh.size(workloads::Axis::expert_replicas));
    if (pins_.parallel) {
      const bool lone = *pins_.parallel == Parallel::none ? copies > 1 : tried_.ranks == 1;
      return lone ? std::vector<Parallel>() : std::vector{*pins_.parallel};
    }
    if (copies == 1) return {Parallel::none};
    std::vector found{Parallel::zero1, Parallel::ddp};
    tried_.layout.parallel = Parallel::fsdp;
    adapt(tried_, software_, /*bucket_given=*/true);
    // Where FSDP keeps its weights gathered it is `zero1` by another name, and torchtitan's own.
    (tried_.shards_only_optimizer() ? found[0] : found.emplace_back()) = Parallel::fsdp;
    if (tried_.layout.schedule != workloads::ScheduleKind::one_f_one_b) return found;
    tried_.layout.parallel = Parallel::hsdp;
    const int shards = tried_.shards(workloads::Axis::replicas);
    if (shards > 1 && shards < mesh.size(workloads::Axis::replicas))
      found.push_back(Parallel::hsdp);
    return found;
  }

  void add_the_rest(const std::vector<Recompute>& recomputes) {
    workloads::Layout& layout = tried_.layout;
    std::vector overlaps{CommOverlap::dp};
    if (layout.splits_model()) overlaps.push_back(CommOverlap::all);
    if (tried_.mesh().size(workloads::Axis::replicas) > 1) overlaps.push_back(CommOverlap::none);
    const std::vector<Parallel> parallels = shardings();
    for (const int chunks : choices(pins_.virtual_stages, interleavings())) {
      for (const bool shares :
           layout.tp > 1 ? choices(pins_.sequence_parallel, {true, false}) : std::vector{false}) {
        std::tie(layout.virtual_stages, layout.sequence_parallel) = std::tie(chunks, shares);
        layout.parallel = parallels.empty() ? Parallel::none : parallels[0];
        if (!workable(obstacle(tried_)) || !is_simulated(tried_.pipeline())) continue;
        for (const Recompute recompute : recomputes) {
          for (const CommOverlap overlap : choices(pins_.comm_overlap, overlaps)) {
            for (const Parallel parallel : parallels) {
              std::tie(layout.recompute, layout.comm_overlap, layout.parallel) =
                  std::tie(recompute, overlap, parallel);
              adapt(tried_, software_, /*bucket_given=*/true);
              if (!pins_.bucket || layout.has_buckets())
                all.push_back({layout, tried_.batch, tried_.accumulate, bounds_(tried_)});
            }
          }
        }
      }
    }
  }

  const Pins& pins_;
  const Software& software_;
  std::int64_t global_batch_;
  Training tried_;
  LowerBounds& bounds_;
  double room_bytes_;
};

/// The layouts that may fit, and the order in which to simulate them.
class SearchOrder {
 public:
  SearchOrder(const std::vector<Candidate>& all, double room_bytes) : room_bytes_(room_bytes) {
    std::ranges::copy_if(all, std::back_inserter(left_),
                         [&](const Candidate& one) { return one.bound.peak_bytes <= room_bytes; });
    std::ranges::stable_sort(left_, {}, [](const Candidate& one) { return one.bound.step_s; });
    std::map<std::tuple<int, int, int, int, Parallel>, int> faster;
    std::vector<Candidate*> frontier;
    for (Candidate& one : left_) {
      const workloads::Layout& l = one.layout;
      one.priority =
          one.bound.step_s * (1 + kForVariety * faster[{l.tp, l.pp, l.cp, l.ep, l.parallel}]++);
      if (frontier.empty() || one.bound.peak_bytes < 0.9 * frontier.back()->bound.peak_bytes)
        frontier.push_back(&one);
    }
    const std::size_t taken = std::min(kOfTheFrontier, frontier.size());
    for (std::size_t i = 0; i < taken; ++i) {
      double& priority = frontier[i * frontier.size() / taken]->priority;
      priority = std::min(priority, left_[std::min(kFastestFirst, left_.size() - 1)].bound.step_s);
    }
  }

  /// No layout that is left takes less.
  double least_s() const { return left_.empty() ? INFINITY : left_[0].bound.step_s; }

  /// The most promising of those that may take less than `seconds`. There must be one.
  Candidate take(double seconds) {
    const auto end =
        std::ranges::lower_bound(left_, seconds, {}, [](auto& one) { return one.bound.step_s; });
    const auto best = std::ranges::min_element(left_.begin(), end, {}, [&](const Candidate& one) {
      const bool likely_fits = one.bound.peak_bytes * bytes_[kind_of(one)].mean() <= room_bytes_;
      return one.priority * times_[kind_of(one)].mean() * (likely_fits ? 1 : kForTooLarge);
    });
    const Candidate taken = *best;
    left_.erase(best);
    return taken;
  }

  /// The bound is looser for some kinds of layout, which would otherwise take all the work.
  void learn_time(const Candidate& one, double step_s) {
    times_[kind_of(one)].add(step_s / one.bound.step_s);
  }
  void learn_bytes(const Candidate& one, double bytes) {
    bytes_[kind_of(one)].add(bytes / one.bound.peak_bytes);
  }

 private:
  /// Of what was found, over its bound.
  struct Ratios {
    double sum = 0, count = 0;
    void add(double ratio) {
      sum += ratio;
      ++count;
    }
    double mean() const { return count == 0 ? 1 : sum / count; }
  };

  static int kind_of(const Candidate& one) {
    const workloads::Layout& l = one.layout;
    return (static_cast<int>(l.parallel) * 3 + static_cast<int>(l.comm_overlap)) * 2 +
           (l.pp > 1 ? 1 : 0);
  }

  std::vector<Candidate> left_;  // by their bounds
  double room_bytes_;
  std::array<Ratios, 30> times_, bytes_;  // by kind
};

/// Pins that rule each other out, whatever else is chosen.
void require_compatible(const Pins& pins, int ranks) {
  const std::int64_t each =
      std::int64_t{pins.tp.value_or(1)} * pins.pp.value_or(1) * pins.cp.value_or(1);
  if (ranks % each != 0)
    throw bad_input("this --tp, --pp and --cp needs a multiple of {} ranks, and the job has {}.",
                    each, ranks);
  if (!pins.parallel) return;
  if (pins.bucket && !workloads::Layout{.parallel = *pins.parallel}.has_buckets())
    throw bad_input("--bucket-size is for --parallel ddp or zero1.");
  if (*pins.parallel != Parallel::none && ranks == 1)
    throw bad_input("--parallel needs at least 2 ranks.");
  if (*pins.parallel == Parallel::none && pins.tp && pins.pp && *pins.tp * *pins.pp < ranks)
    throw bad_input(
        "this --tp and --pp leaves several copies of the model, so --parallel none cannot hold.");
}

class Searcher {
 public:
  Searcher(const LayoutSearch& search, const CostInputs& inputs)
      : search_(search),
        inputs_(inputs),
        bounds_(inputs),
        room_bytes_(arena_for(inputs.hardware.memory_bytes)) {}

  SearchedLayouts run(const std::function<results::StepConfig(const Training&)>& describe) {
    const int ranks = search_.training.ranks;
    require_compatible(search_.pins, ranks);
    const Candidates candidates(search_, inputs_.software, ranks, bounds_, room_bytes_);
    if (candidates.all.empty()) {
      throw bad_input("no layout with these flags works on {} with --global-batch {}{}{}.",
                      plural(ranks, "rank"), search_.global_batch,
                      candidates.first_obstacle.empty()
                          ? ", which must be dp times --batch-size times --accumulate"
                          : ": ",
                      candidates.first_obstacle);
    }
    SearchedLayouts found{{.global_batch = search_.global_batch,
                           .layouts_searched = candidates.all.size(),
                           .memory_bytes = inputs_.hardware.memory_bytes}};
    SearchOrder order(candidates.all, room_bytes_);
    // Screening counts too, for up to half of the work.
    double ops = std::min<double>(candidates.all.size(), kMostOps) / 2, best_s = INFINITY;
    std::int64_t simulated = 0;
    const auto consider = [&](const Candidate& candidate) {
      const Training training = training_of(candidate, ranks);
      const StepModel model(training, inputs_.software);
      for (const Program& program : model.programs()) ops += std::ssize(program.ops);
      ++simulated;
      order.learn_bytes(candidate, arena_for(needed_interval_bytes(model, inputs_).high));
      const std::int64_t bytes = needed_bytes(model, inputs_);
      if (bytes > inputs_.hardware.memory_bytes) return bytes;
      for (const TaskGraph::Node& node : model.graph().nodes)
        ops += 1 / kNodesPerOp + (node.end_task - node.first_task) / kTasksPerOp;
      found.layouts.emplace_back(training,
                                 forecast(model, inputs_, describe(training), /*details=*/false));
      const results::StepCase& step = found.layouts.back().second;
      order.learn_time(candidate, step.step_s);
      if (step.memory_verdict == results::MemoryVerdict::fits)
        best_s = std::min<double>(best_s, step.step_s);
      return bytes;
    };
    while (ops <= kMostOps * (found.layouts.empty() ? 2 : 1)) {
      const double wanted_s = found.layouts.size() < kMostListed ? INFINITY : best_s;
      if (order.least_s() >= wanted_s) break;
      consider(order.take(wanted_s));
    }
    found.unsimulated_s = order.least_s();
    std::int64_t least_bytes = INT64_MAX;
    for (const Candidate& candidate :
         found.layouts.empty() ? smallest(candidates.all) : std::vector<Candidate>()) {
      if (found.layouts.empty()) least_bytes = std::min(least_bytes, consider(candidate));
    }
    found.summary.layouts_simulated = simulated;
    if (found.layouts.empty()) {
      found.summary.least_bytes = least_bytes;
      found.summary.least_world_size = least_ranks();
    }
    std::ranges::stable_sort(found.layouts, {}, [](const auto& one) {
      return std::pair(one.second.memory_verdict, +one.second.step_s);
    });
    found.layouts.resize(std::min(found.layouts.size(), kMostListed));
    return found;
  }

 private:
  /// What a step may hold where a device has so many bytes.
  double arena_for(double bytes) const {
    return (bytes - inputs_.hardware.context_bytes) /
               (1 + inputs_.software.trainer.allocator_waste) -
           inputs_.workspace_bytes;
  }

  Training training_of(const Candidate& candidate, int ranks) const {
    Training training = search_.training;
    std::tie(training.layout, training.batch, training.accumulate, training.ranks) =
        std::tie(candidate.layout, candidate.batch, candidate.accumulate, ranks);
    adapt(training, inputs_.software, search_.pins.bucket);
    return training;
  }

  /// The smallest of each of the few meshes that need least.
  static std::vector<Candidate> smallest(std::vector<Candidate> all) {
    std::ranges::stable_sort(all, {}, [](const Candidate& one) { return one.bound.peak_bytes; });
    std::set<std::tuple<int, int, int, int>> meshes;
    std::erase_if(all, [&](const Candidate& one) {
      return meshes.size() == 3 ||
             !meshes.insert({one.layout.tp, one.layout.pp, one.layout.cp, one.layout.ep}).second;
    });
    return all;
  }

  /// Among the powers of two, and this job's doublings.
  std::optional<int> least_ranks() {
    std::set<int> sizes;
    for (const int start : {1, search_.training.ranks}) {
      for (int ranks = start; ranks <= kMostRanks; ranks *= 2) sizes.insert(ranks);
    }
    for (const int ranks : sizes) {
      if (ranks <= search_.training.ranks) continue;
      for (const Candidate& candidate :
           smallest(Candidates(search_, inputs_.software, ranks, bounds_, room_bytes_).all)) {
        if (candidate.bound.peak_bytes <= room_bytes_ &&
            needed_bytes(StepModel(training_of(candidate, ranks), inputs_.software), inputs_) <=
                inputs_.hardware.memory_bytes)
          return ranks;
      }
    }
    return {};
  }

  const LayoutSearch& search_;
  const CostInputs& inputs_;
  LowerBounds bounds_;
  double room_bytes_;
};

}  // namespace

SearchedLayouts search_layouts(
    const LayoutSearch& search, const CostInputs& inputs,
    const std::function<results::StepConfig(const Training&)>& describe) {
  if (search.training.captured) return search_captured_layouts(search, inputs, describe);
  return Searcher(search, inputs).run(describe);
}

}  // namespace overlap::planner
