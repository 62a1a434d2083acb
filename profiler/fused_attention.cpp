#include "profiler/fused_attention.h"

#include <cmath>

#include "profiler/executable.h"

namespace overlap::profiler {
namespace {

constexpr std::array kAttentionResults{"output", "gradient of q", "gradient of k", "gradient of v"};

/// Both forms on the same data. "squares" gets two sums for each result: of the lowered form's
/// squares, and of the squared differences.
Program both_forms(DType dtype, const op::AttentionShape& shape, bool joined) {
  ProgramBuilder program;
  const auto tensor = [&](std::int64_t count, Pattern values) {
    if (count == 0) return View{};
    const View view = program.buffer("attention", dtype, count);
    values.seed = view.buffer;
    program.initialise(view, values);
    return view;
  };
  const std::int64_t queries = shape.batch * shape.query_count();
  const std::int64_t keys = joined ? 0 : shape.batch * shape.seq_len * shape.kv_heads;
  const std::int64_t q_count =
      queries * (shape.heads + (joined ? 2 * shape.kv_heads : 0)) * shape.head_dim;
  const std::int64_t out_count = queries * shape.heads * shape.value_size();
  // Scores of about ±2, so that a wrong scale or mask shows.
  const Pattern data = Pattern::uniform(0, 2.5);
  const View q = tensor(q_count, data), k = tensor(keys * shape.head_dim, data),
             v = tensor(keys * shape.value_size(), data);
  const View d_out = tensor(out_count, data);
  const View scores =
      program.buffer("scores", accumulator_of(dtype),
                     std::max(2 * shape.score_count(), shape.fused_scratch_count()));
  const View weights = program.buffer("weights", dtype, 2 * shape.score_count());

  const auto form = [&](View log_sums) {
    const Pattern unset = Pattern::poison();
    const Pattern unseen = shape.key_count() < shape.seq_len ? Pattern::constant(0) : unset;
    const std::array results{tensor(out_count, unset), tensor(q_count, unset),
                             tensor(k.count, unseen), tensor(v.count, unseen)};
    const auto& [out, dq, dk, dv] = results;
    program.add(op::Attention{q, k, v, out, scores, weights, shape, {}, log_sums});
    program.add(op::AttentionBackward{
        q, k, v, d_out, dq, dk, dv, scores, weights, shape, {}, log_sums, out});
    return results;
  };
  const auto lowered = form({});
  const auto fused = form(program.buffer("log sums", scores.dtype, queries * shape.heads));

  const View squares = program.buffer("squares", scores.dtype, 2 * lowered.size());
  program.initialise(squares, Pattern::constant(0));
  for (std::int64_t i = 0; i < std::ssize(lowered) && lowered[i]; ++i) {
    program.add(op::Total{.x = lowered[i], .out = squares.slice(2 * i, 1), .of_squares = true});
    program.add(op::Pointwise{op::Formula::add, fused[i], fused[i], lowered[i], {}, -1, 1});
    program.add(op::Total{.x = fused[i], .out = squares.slice(2 * i + 1, 1), .of_squares = true});
  }
  return program.finish();
}

std::string first_disagreement(Executable& both, DType dtype) {
  both.run_untimed();
  const std::vector<double> squares = both.read(both.program().view("squares"));
  for (std::size_t i = 0; i < kAttentionResults.size(); ++i) {
    if (squares[2 * i + 1] == 0) continue;
    const double error = std::sqrt(squares[2 * i + 1] / squares[2 * i]);
    if (!(error <= 4 * epsilon_of(dtype)))
      return fmt::format("its {} is off by {:.2g} from the lowered form's", kAttentionResults[i],
                         error);
  }
  return {};
}

}  // namespace

const FusedVerdict& judge_fused_attention(ExecutionContext& context, DType dtype,
                                          const op::AttentionShape& shape, bool joined) {
  // The verdict starts as a yes, which is what lets the check itself use the kernels.
  const auto [entry, first_use] = context.fused_verdicts.try_emplace(fmt::format(
      "{} {} {} {} {} {} {} {} {} {}", name_of(dtype), shape.batch, shape.seq_len, shape.heads,
      shape.kv_heads, shape.head_dim, shape.value_dim, shape.first_query, shape.queries, joined));
  FusedVerdict& verdict = entry->second;
  if (!first_use) return verdict;
  const Phase phase(context, "checking fused attention");
  try {
    Executable both(context, both_forms(dtype, shape, joined));
    verdict.refusal = first_text(context.job, first_disagreement(both, dtype));
    verdict.wrong = !verdict.refusal.empty();
  } catch (const AgreedError& error) {
    verdict.refusal = error.what();
  }
  return verdict;
}

Program with_attention_scratch(Job& job, backends::Device& device, Program program) {
  if (device.info().fused_attention.empty()) return program;
  backends::reserve_attention_scratch(program, [&](const backends::AttentionCall& call) {
    job.note_progress();  // a plan takes seconds to compile
    return device.attention_scratch_bytes(call);
  });
  return program;
}

bool takes_whole(ExecutionContext& context, const Op& op) {
  const auto decide = [&](const auto& work) {
    if constexpr (requires { work.log_sums; }) {
      if (!work.log_sums || context.device.info().fused_attention.empty()) return false;
      const std::string refusal =
          work.dropout.probability > 0 ? "its dropout masks would depend on the layout"
          : work.shape.window > 0
              ? "they are not yet given a sliding window"
              : judge_fused_attention(context, work.q.dtype, work.shape, !work.k).refusal;
      if (refusal.empty()) return true;
      context.job.warnings.push_back(
          fmt::format("attention runs as GEMMs and a softmax, not in {}'s fused kernels: {}. That "
                      "makes compute slower than a trainer's, so more communication looks hidden.",
                      context.device.info().fused_attention, refusal));
    }
    return false;
  };
  return std::visit(decide, op.work);
}

}  // namespace overlap::profiler
