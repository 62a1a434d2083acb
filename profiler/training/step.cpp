#include "profiler/training/step.h"

#include <algorithm>
#include <cmath>

#include "planner/checkpoints/checkpoint_planner.h"
#include "profiler/conditions.h"
#include "profiler/fused_attention.h"
#include "profiler/setting_checks.h"
#include "profiler/tracing.h"
#include "profiler/training/captured.h"
#include "profiler/training/step_rounds.h"
#include "support/text.h"
#include "support/units.h"
#include "workloads/models/parameters.h"
#include "workloads/optimizer.h"

namespace overlap::profiler {
namespace {

double mean_loss(Executable& executable) {
  Job& job = executable.context().job;
  return sum_over_ranks(job, executable.read(executable.program().view("loss"))[0]) / job.size;
}

/// Each collective with the most that any rank spent in it. One rank may leave it long before
/// another, and the step waits for the last.
std::vector<results::CallTime> slowest_calls(Job& job, const Program& step,
                                             const results::OpSpans& spans, bool in_first_stage) {
  std::vector<results::CallTime> calls = results::collective_calls(step, spans);
  if (!in_first_stage) calls.clear();
  const auto count = static_cast<std::size_t>(max_over_ranks(job, calls.size()));
  for (const auto member : {&results::CallTime::time_s, &results::CallTime::exposed_s}) {
    if (spans.empty() || count == 0) break;
    std::vector<double> seconds(count);
    std::ranges::transform(calls, seconds.begin(), member);
    job.max(seconds);
    for (std::size_t i = 0; i < calls.size(); ++i) calls[i].*member = seconds[i];
  }
  return calls;
}

/// On rank 0, the spans of the first rank of each stage.
std::vector<results::OpSpans> spans_by_stage(Job& job, const workloads::Mesh& mesh,
                                             const results::OpSpans& own) {
  if (mesh.pp == 1) return {own};
  const int apart = mesh.stride(workloads::Axis::pp);
  std::vector<double> flat;
  for (std::size_t i = 0; i < own.size() && job.rank % apart == 0; ++i) {
    for (const auto& [start, end] : own[i])
      flat.insert(flat.end(), {1.0 * (start - own[0][0].first), 1.0 * (end - own[0][0].first)});
  }
  const std::vector<std::vector<double>> all = gather_values(job, flat);
  std::vector<results::OpSpans> stages;
  for (std::size_t rank = 0; rank < all.size(); rank += apart) {
    results::OpSpans& spans = stages.emplace_back(own.size());
    for (std::size_t i = 0; i < all[rank].size(); i += 2)
      spans[i * own.size() / all[rank].size()].emplace_back(all[rank][i], all[rank][i + 1]);
  }
  return stages;
}

/// What sets the layout apart from plain data parallelism. Empty where nothing does.
std::string layout_words(const workloads::Training& training) {
  const workloads::Layout& layout = training.layout;
  std::vector<std::string> words;
  const auto degree = [&](const char* name, int value) {
    if (value > 1) words.push_back(fmt::format("{} {}", name, value));
  };
  degree("tp", layout.tp);
  if (layout.sequence_parallel) words.emplace_back("sequence-parallel");
  degree("pp", layout.pp);
  degree("virtual-stages", layout.virtual_stages);
  if (layout.schedule != workloads::ScheduleKind::one_f_one_b)
    words.push_back(workloads::schedule_names()[static_cast<int>(layout.schedule)]);
  if (!layout.stage_layers.empty())
    words.push_back("layers " + workloads::stage_layers_text(layout.stage_layers));
  degree("cp", layout.cp);
  degree("ep", layout.ep);
  if (training.mesh().etp != layout.tp) words.push_back(fmt::format("etp {}", layout.etp));
  if (layout.parallel == workloads::Parallel::hsdp)
    words.push_back(fmt::format("sharded over {}", plural(training.shards(), "rank")));
  if (layout.recompute != workloads::Recompute::none)
    words.push_back("recompute " +
                    workloads::recompute_names()[static_cast<int>(layout.recompute)]);
  if (layout.comm_overlap != workloads::CommOverlap::dp && layout.communicates())
    words.push_back("comm-overlap " +
                    workloads::comm_overlap_names()[static_cast<int>(layout.comm_overlap)]);
  return join(words, ", ");
}

results::StepConfig describe_transformer(const workloads::Training& training) {
  workloads::Model model = training.model;
  model.positions = std::max(model.positions, training.seq_len);
  const workloads::Mesh mesh = training.mesh();
  const bool mixes = model.has_experts();
  const std::vector<std::int64_t> starts = chunk_starts(training.pipeline(), model.layers);
  std::vector<Count> stage_layers;
  for (std::size_t i = 1; mesh.pp > 1 && i < starts.size(); ++i)
    stage_layers.emplace_back(starts[i] - starts[i - 1]);
  return {.model = model.name,
          .family = model.family->name,
          .layers = model.layers,
          .d_model = model.d_model,
          .heads = model.heads,
          .vocab = model.vocab,
          .parameters = count_parameters(model),
          .seq_len = training.seq_len,
          .dropout = training.dropout,
          .optimizer = workloads::optimizer_names()[static_cast<int>(training.hyper.optimizer)],
          .kv_heads = model.kv_heads,
          .ffn = mixes ? model.experts.ffn : model.ffn,
          .experts = mixes ? Count(model.experts.count) : Count(),
          .top_k = mixes ? Count(model.experts.top_k) : Count(),
          .routing = mixes ? "fixed and balanced" : "",
          .etp = mixes ? Count(mesh.etp) : Count(),
          .schedule = mesh.pp > 1
                          ? workloads::schedule_names()[static_cast<int>(training.layout.schedule)]
                          : "",
          .stage_layers = stage_layers,
          .omissions = model.omissions};
}

}  // namespace

results::StepConfig describe(const workloads::Training& training) {
  const workloads::Layout& layout = training.layout;
  const workloads::Mesh mesh = training.mesh();
  results::StepConfig config =
      training.captured ? describe_captured(training) : describe_transformer(training);
  config.dtype = name_of(training.dtype);
  config.batch_size = training.batch;
  config.accumulate = training.accumulate;
  config.parallel = workloads::parallel_names()[static_cast<int>(layout.parallel)];
  config.world_size = training.ranks;
  if (layout.has_buckets()) config.bucket_bytes = training.bucket_bytes;
  config.budget_bytes = training.budget_bytes;
  config.mesh = {mesh.dp, mesh.tp, mesh.pp, mesh.cp, mesh.ep};
  config.virtual_stages = layout.virtual_stages;
  config.sequence_parallel = layout.sequence_parallel;
  config.recompute = workloads::recompute_names()[static_cast<int>(layout.recompute)];
  config.comm_overlap = workloads::comm_overlap_names()[static_cast<int>(layout.comm_overlap)];
  config.layout = layout_words(training);
  return config;
}

std::string label_of(const workloads::Training& training) {
  const bool buckets = training.layout.has_buckets();
  return printable(training.model.name) +
         (buckets ? ", buckets of " + format_bytes(training.bucket_bytes) : "");
}

std::vector<results::CheckpointSegment> plan_of(const workloads::Training& training) {
  if (training.captured) return captured_plan(training);
  return planner::describe_plan(training.schedule,
                                [&](int sublayer) { return training.sublayer_name(sublayer); });
}

void require_room(Session& session, const workloads::Training& training) {
  Job& job = session.job;
  backends::Device& device = *session.device;
  const Program step = with_attention_scratch(job, device, workloads::training_step(training));
  require_memory(job, device, reserved_bytes(step, device.info()),
                 "Lower --batch-size or --seq-len, or try --recompute, --budget, --parallel fsdp, "
                 "--tp or --pp. `overlap estimate` needs no memory.",
                 connection_bytes(step, device.info(), job, job.size));
}

std::vector<double> train(Executable& executable, int steps) {
  std::vector<double> losses(steps);
  for (double& loss : losses) {
    executable.run_untimed();
    loss = mean_loss(executable);
  }
  return losses;
}

namespace {

/// A step's measurements before any trace is taken.
struct TimedStep {
  std::vector<double> losses, times;
  StepRounds rounds;
  std::int64_t used_before = 0, used = 0;
  results::Conditions conditions;
};

TimedStep time_step(Session& session, Executable& executable, const StepOptions& options,
                    std::int64_t used_before) {
  ExecutionContext& context = executable.context();
  Job& job = context.job;
  const Phase phase(context, "training");
  std::vector<double> losses = train(executable, options.warmup);
  std::vector<double> times;
  for (int i = 0; i < options.steps; ++i) {
    session.progress(fmt::format("step {} of {}", i + 1, options.steps));
    times.push_back(slowest_rank(job, executable.run_timed(kBoth)).both_s());
    losses.push_back(mean_loss(executable));
  }
  const std::int64_t used = context.device.used_bytes();
  const results::Conditions conditions = conditions_under_load(executable, kBoth);
  if (!std::ranges::all_of(losses, [](double loss) { return std::isfinite(loss); })) {
    session.fail_at_end(
        "the loss is not finite, so the times are not those of a real step. Lower --lr, or use "
        "another --dtype.");
  }

  StepRounds rounds;
  if (!results::axes_of(executable.program()).empty() && options.three_way) {
    // Either side alone works on stale data, so this comes after the losses have been read.
    StoppingRule stopping = options.stopping;
    stopping.least = std::max(stopping.least, options.steps);
    rounds = measure_step_rounds(session, executable, stopping);
    times = rounds.measured.slowest.both;
  }
  return {std::move(losses), std::move(times), std::move(rounds), used_before, used, conditions};
}

/// The step's figures, which are on rank 0. It first records and writes `traced_steps`, if any.
results::StepCase step_result(Session& session, Executable& executable,
                              const workloads::Training& training, TimedStep timed,
                              int traced_steps) {
  ExecutionContext& context = executable.context();
  Job& job = context.job;
  const Program& step = executable.program();
  const std::vector<double>& times = timed.times;
  MeasuredRounds& rounds = timed.rounds.measured;
  results::Traced traced;
  results::OpSpans spans;
  std::vector<std::string> traces;
  if (traced_steps > 0) {
    session.progress("tracing");
    Trace trace = record_trace(executable, traced_steps);
    if (!trace.caveat.empty()) session.warn(trace.caveat + ".");
    traced = trace_figures(job, trace, rounds.ranks);
    if (!results::axes_of(step).empty()) traced.observed = observe(session, executable, trace);
    if (trace.complete) spans = std::move(trace.op_spans);
    traces = session.write_traces(trace.timeline, "step");
  }
  const workloads::Mesh mesh = training.mesh();
  const auto calls =
      slowest_calls(job, step, spans, mesh.index(workloads::Axis::pp, job.rank) == 0);
  const std::vector<results::OpSpans> stage_spans = spans_by_stage(job, mesh, spans);
  if (job.rank != 0) return {};

  const std::vector<Program> others =
      mesh.pp > 1 ? workloads::stage_programs(training) : std::vector<Program>();
  results::StepCase result =
      results::step_case(describe(training), others.empty() ? std::span(&step, 1) : others,
                         stage_spans, median(times), workspace_bytes(step, context.device.info()));
  if (std::ssize(times) >= kFewestRoundsForInterval)
    result.step_interval = bootstrap_medians({times}, [](auto medians) { return medians[0]; });
  result.step_samples_s = {times.begin(), times.end()};
  result.losses = {timed.losses.begin(), timed.losses.end()};
  result.memory.device_bytes = timed.used;
  result.memory.device_growth_bytes = timed.used - timed.used_before;
  result.conditions = timed.conditions;
  const bool fused =
      std::ranges::any_of(step.ops, [&](const Op& op) { return takes_whole(context, op); });
  result.attention_method = fused ? context.device.info().fused_attention : "GEMMs and a softmax";
  result.gemm_method = context.device.gemm_method(training.dtype);
  result.buckets = calls;
  result.plan = plan_of(training);
  result.traces = std::move(traces);
  static_cast<results::Traced&>(result) = traced;
  if (rounds.ranks.empty()) return result;
  static_cast<results::ThreeWay&>(result) = timed.rounds.figures;
  static_cast<results::ByRank&>(result) = results::by_rank(rounds.ranks, mesh.pp);
  result.bubble_s = timed.rounds.bubble_s;
  for (results::GroupTime& group : result.groups)
    static_cast<results::GroupCost&>(group) = timed.rounds.groups.at(group.name);
  return result;
}

}  // namespace

results::StepCase measure_step(Session& session, ExecutionContext& context,
                               const workloads::Training& training, const StepOptions& options) {
  const std::int64_t used_before = context.device.used_bytes();
  Executable executable(context, workloads::training_step(training));
  return step_result(session, executable, training,
                     time_step(session, executable, options, used_before), options.active);
}

void measure_steps(Session& session, ExecutionContext& context,
                   const std::vector<workloads::Training>& trainings, const StepOptions& options,
                   const std::function<Json(results::StepCase)>& encoded) {
  std::vector<std::string> labels;
  for (const workloads::Training& training : trainings) labels.push_back(label_of(training));
  std::vector<TimedStep> timed;
  measure_and_trace(
      session, labels, options.active > 0,
      [&](std::size_t i, bool traced) {
        const std::int64_t used_before = context.device.used_bytes();
        Executable executable(context, workloads::training_step(trainings[i]));
        if (options.active == 0)
          warn_without_trace(
              session, calls_of(session, executable.program(), context.group, context.settings));
        timed.push_back(time_step(session, executable, options, used_before));
        return encoded(
            step_result(session, executable, trainings[i], timed[i], traced ? options.active : 0));
      },
      [&](std::size_t i) {
        Executable executable(context, workloads::training_step(trainings[i]));
        return encoded(step_result(session, executable, trainings[i], timed[i], options.active));
      });
}

}  // namespace overlap::profiler
