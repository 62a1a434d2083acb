#include "workloads/parallel/layout.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "support/error.h"
#include "support/text.h"
#include "support/units.h"
#include "workloads/training_step.h"

namespace overlap::workloads {
namespace {

std::string tensor_obstacle(const Training& training) {
  const Model& model = training.model;
  const Layout& layout = training.layout;
  const bool mixes = model.has_experts();
  const bool dense = !mixes || !model.experts.dense_layers.empty();
  for (const auto& [size, what] :
       {std::pair{model.heads, "the {} heads"},
        {model.kv_heads, "the {} key heads"},
        {dense ? model.ffn : 0, "the MLP's width of {}"},
        {mixes ? model.experts.shared_width() : 0, "the shared experts' width of {}"},
        {mixes && layout.etp == 0 ? model.experts.ffn : 0, "an expert's width of {}"}}) {
    if (size % layout.tp != 0)
      return fmt::format("--tp {} does not divide {}", layout.tp,
                         fmt::format(fmt::runtime(what), size));
  }
  if (layout.cp > 1 && training.seq_len % (2 * std::int64_t{layout.cp}) != 0) {
    return fmt::format(
        "--cp {} balances causal work with {} equal parts of each sequence, and --seq-len is {}",
        layout.cp, 2 * layout.cp, training.seq_len);
  }
  const std::int64_t tokens = training.batch * training.seq_len / layout.cp;
  if (layout.sequence_parallel && tokens % layout.tp != 0) {
    return fmt::format("--sequence-parallel cannot share a micro-batch's {} among --tp {}",
                       plural(tokens, "token"), layout.tp);
  }
  return {};
}

std::string pipeline_obstacle(const Training& training) {
  const Layout& layout = training.layout;
  const std::int64_t chunks = std::int64_t{layout.pp} * layout.virtual_stages;
  if (layout.virtual_stages > 1 && layout.pp == 1) return "--virtual-stages needs --pp";
  // Of several chunks on a stage, the embedding and the head may each have one to themselves.
  const std::int64_t needed = layout.schedule == ScheduleKind::dualpipe_v ? chunks - 1
                              : layout.virtual_stages > 1                 ? chunks - 2
                                                                          : chunks;
  if (layout.stage_layers.empty() && needed > training.model.layers) {
    return fmt::format(
        "--pp {}{} needs {} layers, and the model has {}", layout.pp,
        chunks > layout.pp ? fmt::format(" with --virtual-stages {}", layout.virtual_stages) : "",
        needed, training.model.layers);
  }
  if (layout.virtual_stages > 1 && layout.schedule != ScheduleKind::dualpipe_v &&
      training.accumulate % layout.pp != 0) {
    return fmt::format(
        "--virtual-stages interleaves micro-batches {} at a time, as many as --pp, and "
        "--accumulate is {}",
        layout.pp, training.accumulate);
  }
  return {};
}

std::string stage_layers_obstacle(const Training& training) {
  const Pipeline pipeline = training.pipeline();
  const std::vector<std::int64_t>& given = pipeline.layers;
  if (given.empty()) return {};
  if (std::ssize(given) != pipeline.stages && std::ssize(given) != pipeline.all_chunks()) {
    return fmt::format(
        "--stage-layers has {}, and needs one for each of the {}{}",
        plural(std::ssize(given), "number"), plural(pipeline.stages, "stage"),
        pipeline.chunks > 1 ? fmt::format(" or of their {} chunks", pipeline.all_chunks()) : "");
  }
  if (const std::int64_t sum = std::reduce(given.begin(), given.end());
      sum != training.model.layers)
    return fmt::format("--stage-layers adds up to {}, and the model has {}", sum,
                       plural(training.model.layers, "layer"));
  const std::vector<std::int64_t> starts = chunk_starts(pipeline, training.model.layers);
  for (int chunk = 1; chunk + 1 < pipeline.all_chunks(); ++chunk) {
    if (starts[chunk] == starts[chunk + 1])
      return fmt::format(
          "--stage-layers leaves chunk {} empty. Only the first and the last may have no layer, "
          "since they hold the embedding and the head",
          chunk);
  }
  return {};
}

/// No other degrees would mend these.
std::string schedule_obstacle(const Training& training) {
  const Layout& layout = training.layout;
  if (layout.schedule == ScheduleKind::one_f_one_b) return stage_layers_obstacle(training);
  const std::string flag = "--schedule " + schedule_names()[static_cast<int>(layout.schedule)];
  if (layout.pp == 1) return flag + " needs --pp";
  if (layout.parallel == Parallel::hsdp)
    return flag + " keeps whole gradients until the step ends, so it needs ddp, zero1 or fsdp";
  if (layout.schedule == ScheduleKind::dualpipe_v && layout.virtual_stages != 2)
    return flag + " has two chunks on each stage, so leave out --virtual-stages";
  if (layout.schedule == ScheduleKind::dualpipe_v && training.accumulate < 2 * layout.pp)
    return fmt::format("{} needs a micro-batch for each of its chunks: --accumulate {} or more",
                       flag, 2 * layout.pp);
  return stage_layers_obstacle(training);
}

std::string expert_obstacle(const Training& training) {
  const Mesh mesh = training.mesh();
  const Experts& experts = training.model.experts;
  if (!mesh.experts_apart() && training.layout.etp == 0) return {};
  if (!training.model.has_experts())
    return mesh.ep > 1 ? "--ep needs a mixture of experts, and no layer of this model has one" : "";
  if (experts.count % mesh.ep != 0)
    return fmt::format("--ep {} does not divide the {} experts", mesh.ep, experts.count);
  if (experts.ffn % mesh.etp != 0)
    return fmt::format("--etp {} does not divide an expert's width of {}", mesh.etp, experts.ffn);
  if (mesh.etp != mesh.tp && mesh.tp > 1 && !training.layout.sequence_parallel)
    return "an --etp other than --tp needs --sequence-parallel, so that each rank routes tokens of "
           "its own";
  const int of_stage = mesh.size() / mesh.pp;
  if (of_stage % (std::int64_t{mesh.etp} * mesh.ep) == 0) return {};
  if (mesh.etp == mesh.tp)
    return fmt::format("--ep {} does not divide the {} that --tp and --pp leave", mesh.ep,
                       plural(mesh.size(Axis::replicas), "rank"));
  return fmt::format("--ep {} x --etp {} does not divide the {} of a stage", mesh.ep, mesh.etp,
                     plural(of_stage, "rank"));
}

std::vector<int> divisors_of(int number) {
  std::vector<int> all;
  for (int divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) all.push_back(divisor);
  }
  return all;
}

/// The flags that lead from one to the other, and how far that is.
std::pair<double, std::vector<std::string>> changes(const Training& from, const Training& to) {
  std::pair<double, std::vector<std::string>> found;
  const auto compare = [&](const char* flag, double one, double other) {
    if (one == other) return;
    // Of two that are as near, the smaller degree communicates less.
    found.first += 0.1 + std::abs(std::log(other / one)) * (other > one ? 1.01 : 1);
    found.second.push_back(fmt::format("{} {:.0f}", flag, other));
  };
  compare("--tp", from.layout.tp, to.layout.tp);
  compare("--pp", from.layout.pp, to.layout.pp);
  compare("--cp", from.layout.cp, to.layout.cp);
  compare("--ep", from.layout.ep, to.layout.ep);
  if (from.layout.etp > 0) compare("--etp", from.layout.etp, to.mesh().etp);
  compare("--virtual-stages", from.layout.virtual_stages, to.layout.virtual_stages);
  compare("--accumulate", from.accumulate, to.accumulate);
  return found;
}

/// With new `tp`, `pp` and `cp`, what depends on them stays as near as it can.
void fit_the_rest(Training& tried, const Training& wanted) {
  Layout& layout = tried.layout;
  const std::int64_t most =
      layout.pp == 1 ? 1 : std::max<std::int64_t>(wanted.model.layers / layout.pp, 1);
  layout.virtual_stages =
      static_cast<int>(std::min<std::int64_t>(wanted.layout.virtual_stages, most));
  tried.accumulate = round_up(wanted.accumulate, layout.virtual_stages > 1 ? layout.pp : 1);
  const auto most_ep =
      static_cast<int>(std::clamp<std::int64_t>(wanted.model.experts.count, 1, wanted.layout.ep));
  for (const int etp : {wanted.layout.etp, 0}) {
    layout.etp = etp;
    for (layout.ep = most_ep; layout.ep > 1 && !expert_obstacle(tried).empty();) --layout.ep;
    if (expert_obstacle(tried).empty()) return;
  }
}

/// There always is one: data parallelism alone.
std::vector<std::string> nearest_flags(const Training& wanted) {
  std::pair<double, std::vector<std::string>> best{INFINITY, {}};
  Training tried = wanted;
  Layout& layout = tried.layout;
  layout.schedule = ScheduleKind::one_f_one_b;
  layout.stage_layers.clear();
  const std::vector<int> degrees = divisors_of(wanted.ranks);
  for (const int tp : degrees) {
    for (const int pp : degrees) {
      if (wanted.model.heads % tp != 0 || pp > wanted.model.layers || wanted.ranks / tp % pp != 0)
        continue;
      for (const int cp : degrees) {
        if (wanted.ranks / tp / pp % cp != 0) continue;
        std::tie(layout.tp, layout.pp, layout.cp) = std::tie(tp, pp, cp);
        fit_the_rest(tried, wanted);
        if (obstacle(tried).empty()) best = std::min(best, changes(wanted, tried));
      }
    }
  }
  return best.second;
}

}  // namespace

std::vector<std::string> parallel_names() { return {"none", "ddp", "fsdp", "zero1", "hsdp"}; }
std::vector<std::string> recompute_names() { return {"none", "selective", "full"}; }
std::vector<std::string> comm_overlap_names() { return {"none", "dp", "all"}; }

Layout LayoutChoices::with_defaults() const {
  const Layout usual;
  const int listed = std::max(static_cast<int>(stage_layers.size()), 1);
  const int chunks = virtual_stages.value_or(schedule == ScheduleKind::dualpipe_v ? 2
                                             : pp && listed % *pp == 0            ? listed / *pp
                                                                                  : 1);
  return {tp.value_or(1),
          pp.value_or(std::max(listed / chunks, 1)),
          cp.value_or(1),
          ep.value_or(1),
          chunks,
          sequence_parallel.value_or(false) && tp > 1,
          parallel.value_or(usual.parallel),
          recompute.value_or(usual.recompute),
          comm_overlap.value_or(usual.comm_overlap),
          usual.node_size,
          etp.value_or(0),
          schedule.value_or(usual.schedule),
          stage_layers};
}

std::string stage_layers_text(const std::vector<std::int64_t>& layers) {
  std::vector<std::string> runs;
  for (auto first = layers.begin(), end = first; first != layers.end(); first = end) {
    end = std::find_if(first, layers.end(), [&](std::int64_t other) { return other != *first; });
    if (end - first < 3) end = first + 1;
    runs.push_back(end - first > 1 ? fmt::format("{}x{}", *first, end - first)
                                   : std::to_string(*first));
  }
  return join(runs, ",");
}

std::vector<std::int64_t> parse_stage_layers(const std::string& text) {
  constexpr std::size_t most = 1026;  // the most layers, the embedding and the head
  const auto refusal = [&] {
    return bad_input(
        "--stage-layers takes up to {} whole numbers, as in 7,8,8,7 or 7,8x2,7, not '{}'.", most,
        printable(text));
  };
  const auto number = [&](std::string_view digits) {
    std::size_t value = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value);
    if (error != std::errc{} || end != digits.end() || value > most) throw refusal();
    return value;
  };
  std::vector<std::int64_t> layers;
  for (const std::string& run : split(text, ',')) {
    const std::size_t times = run.find('x');
    layers.insert(layers.end(),
                  times == std::string::npos ? 1 : number(trim(run.substr(times + 1))),
                  static_cast<std::int64_t>(number(trim(run.substr(0, times)))));
    if (layers.size() > most) throw refusal();
  }
  if (layers.empty()) throw refusal();
  return layers;
}

std::string obstacle(const Training& training) {
  const Layout& layout = training.layout;
  const std::int64_t needed = std::int64_t{layout.tp} * layout.pp * layout.cp;
  if (training.ranks % needed != 0) {
    return fmt::format(
        "--tp {} x --pp {} x --cp {} needs a multiple of {} ranks, and this job has {}", layout.tp,
        layout.pp, layout.cp, needed, training.ranks);
  }
  for (const auto find : {schedule_obstacle, tensor_obstacle, pipeline_obstacle, expert_obstacle}) {
    if (std::string found = find(training); !found.empty()) return found;
  }
  return {};
}

std::optional<int> etp_that_works(Training training) {
  Layout& layout = training.layout;
  if (layout.etp > 0 || obstacle(training).empty()) return {};
  for (layout.etp = layout.tp - 1; layout.etp > 0; --layout.etp) {
    if (layout.tp % layout.etp == 0 && obstacle(training).empty()) return layout.etp;
  }
  return {};
}

void require_workable(const Training& training) {
  if (const std::string found = schedule_obstacle(training); !found.empty())
    throw bad_input("{}.", found);
  const std::string found = obstacle(training);
  if (found.empty()) return;
  throw bad_input("{}. The nearest layout that works on {} has {}.", found,
                  plural(training.ranks, "rank"), join(nearest_flags(training), " "));
}

}  // namespace overlap::workloads
