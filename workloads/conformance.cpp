#include "workloads/conformance.h"

#include "support/units.h"
#include "workloads/gemm_stack.h"
#include "workloads/optimizer.h"
#include "workloads/training_step.h"

namespace overlap::workloads {
namespace {

View random_buffer(ProgramBuilder& program, const std::string& name, DType dtype,
                   std::int64_t count) {
  const View view = program.buffer(name, dtype, count);
  program.initialise(view, Pattern::uniform(view.buffer, 1));
  return view;
}

Program every_gemm_form(DType dtype) {
  constexpr std::int64_t m = 24, n = 40, k = 56;
  ProgramBuilder program;
  for (int form = 0; form < 12; ++form) {
    const int kind = form / 4;  // plain, with a bias, or added to a wide result
    program.add(op::Gemm{
        .a = random_buffer(program, "a", dtype, m * k),
        .b = random_buffer(program, "b", dtype, k * n),
        .c = random_buffer(program, "product", kind == 2 ? accumulator_of(dtype) : dtype, m * n),
        .bias = kind == 1 ? random_buffer(program, "bias", dtype, n) : View{},
        .m = m,
        .n = n,
        .k = k,
        .transpose_a = form % 2 == 1,
        .transpose_b = form / 2 % 2 == 1,
        .accumulate = kind == 2});
  }
  // Weight gradients whose rows are a power of two long, either way round.
  for (const auto& [rows, columns] : {std::pair{1024, 3}, {3, 1024}}) {
    constexpr std::int64_t tokens = 300;
    program.add(op::Gemm{.a = random_buffer(program, "a", dtype, tokens * rows),
                         .b = random_buffer(program, "b", dtype, tokens * columns),
                         .c = random_buffer(program, "product", dtype, 3 * kKiB),
                         .m = rows,
                         .n = columns,
                         .k = tokens,
                         .transpose_a = true,
                         .accumulate = rows > columns});
  }
  return program.finish();
}

/// Data is handed back and forth between the streams. One wait too few, and a copy comes too early.
Program relay(DType dtype) {
  ProgramBuilder program;
  View baton = random_buffer(program, "baton", dtype, 50'021);
  for (int leg = 0; leg < 24; ++leg) {
    program.side = leg % 2 == 0 ? Side::comm : Side::compute;
    const View next = random_buffer(program, "baton", dtype, baton.count);
    program.add(op::Copy{.from = baton, .to = next});
    baton = next;
  }
  return program.finish();
}

/// SGD, because Adam would turn the rounding of a gradient near zero into a whole step.
Program small_step(const Model& model, DType dtype) {
  return training_step({.model = model,
                        .dtype = dtype,
                        .seq_len = 37,
                        .batch = 2,
                        .accumulate = 2,
                        .dropout = 0.1,
                        .hyper = default_hyper(op::Optimizer::sgd),
                        .attention_block = 16});
}

Model small_mixture() {
  Model model = llama_style("", 1, 48, 4, 4, 40, 301);
  model.activation = op::Activation::geglu;
  model.experts = {.count = 4, .top_k = 3, .ffn = 24, .shared = 1};
  model.latent = {.query_rank = 24, .key_rank = 16, .value_dim = 8};
  model.rotary_share = 0.5;
  model.window = 11;
  model.windowed = {true};
  return model;
}

/// The loss of a vocabulary that two ranks share, the second with padding.
Program shared_vocabulary(DType dtype) {
  constexpr std::int64_t rows = 9, each = 1027;
  ProgramBuilder program;
  const View targets = program.buffer("targets", DType::int32, rows);
  program.initialise(targets, Pattern::labels(1, 2 * each - 1));
  const View logits = random_buffer(program, "logits", dtype, 2 * rows * each);
  const View summaries = random_buffer(program, "summaries", accumulator_of(dtype), 4 * rows);
  const auto words = [](int rank) { return op::Words{rank * each, each - rank}; };
  for (const int rank : {0, 1})
    program.add(
        op::SummariseLogits{logits.part(rank, 2), targets, summaries.part(rank, 2), words(rank)});
  for (const int rank : {0, 1}) {
    program.add(op::CrossEntropy{logits.part(rank, 2), targets,
                                 random_buffer(program, "losses", summaries.dtype, rows), 1,
                                 summaries, words(rank)});
  }
  return program.finish();
}

/// A GPU gives such rows a whole block, and loads them 16 bytes at a time.
Program wide_rows(DType dtype) {
  constexpr std::int64_t rows = 9, width = 4224, head_dim = 64, vocab = 2051;
  ProgramBuilder program;
  const auto data = [&](const char* name, std::int64_t of_rows = 9) {
    return random_buffer(program, name, dtype, of_rows * width);
  };
  const auto wide = [&](const char* name, std::int64_t count) {
    return random_buffer(program, name, accumulator_of(dtype), count);
  };
  const View x = data("x"), y = data("normed"), dy = data("dy"), weight = data("weight", 1);
  const View stats = wide("statistics", 2 * rows), table = wide("angles", rows * head_dim);
  const View tokens = program.buffer("tokens", DType::int32, rows);
  program.initialise(tokens, Pattern::labels(1, 3));
  program.add(op::Norm{x, weight, data("bias", 1), y, stats, 1e-5});
  program.add(op::NormBackward{dy, x, weight, stats, data("residual"), data("dx")});
  program.add(op::ColumnSum{dy, x, stats, data("column sums", 1), wide("parts", width)});
  program.add(op::Rotary{data("rotated"), table, width / head_dim, head_dim});
  program.add(op::EmbedBackward{tokens, dy, data("table", 3), width});
  program.add(op::CrossEntropy{random_buffer(program, "logits", dtype, rows * vocab), tokens,
                               wide("losses", rows)});
  return program.finish();
}

Program every_optimizer(DType dtype) {
  ProgramBuilder program;
  for (const op::Optimizer optimizer :
       {op::Optimizer::adagrad, op::Optimizer::adamw, op::Optimizer::sgd}) {
    op::Hyper hyper = default_hyper(optimizer);
    hyper.lr = 0.5;  // so that a wrong step stands out from the rounding of the parameter
    const View clock = make_clock(program);
    const View gradients = program.buffer("gradients", dtype, 9221);
    program.add(op::Fill{gradients, Pattern::uniform(1, 1, 2), clock});
    program.add(op::Tick{clock, hyper});
    for (const Variant variant : {Variant::foreach, Variant::fused}) {
      OptimizerState(program, hyper, clock,
                     random_buffer(program, "parameters", dtype, gradients.count))
          .add_step(variant, gradients, {});
    }
    if (!is_half(dtype)) continue;
    OptimizerState(program, hyper, clock,
                   random_buffer(program, "master", DType::fp32, gradients.count))
        .add_fused_step(gradients, random_buffer(program, "parameters", dtype, gradients.count),
                        0.5, 4100);
  }
  return program.finish();
}

}  // namespace

std::vector<NamedProgram> conformance_programs(DType dtype) {
  return {{"gemm", every_gemm_form(dtype)},
          {"stream waits", relay(dtype)},
          {"GPT-2 ops", small_step(gpt2_style("", 1, 48, 3, 301, 0), dtype)},
          {"Llama ops", small_step(llama_style("", 1, 48, 4, 2, 88, 301), dtype)},
          {"experts and latent attention", small_step(small_mixture(), dtype)},
          {"shared vocabulary", shared_vocabulary(dtype)},
          {"wide rows", wide_rows(dtype)},
          {"optimizer ops", every_optimizer(dtype)},
          {"ReLU network",
           small_network_step(default_hyper(op::Optimizer::sgd), Variant::fused, dtype)}};
}

std::vector<Program> collective_forms(const collectives::Collective& collective,
                                      collectives::Message message,
                                      const std::vector<DType>& dtypes) {
  std::vector<Program> forms;
  message.count = std::int64_t{message.ranks} * 1021;
  message.root = message.ranks - 1;
  if (collective.uneven)
    message.traffic = collectives::Traffic::imbalanced(std::min(1.75, 1.0 * message.ranks));
  for (const DType dtype : dtypes) {
    for (const bool in_place : {false, true}) {
      message.dtype = dtype;
      message.in_place = in_place;
      if (!in_place || collective.checked_in_place)
        forms.push_back(collective_calls(collective, message, 1));
    }
  }
  return forms;
}

Program fp8_layer() { return gemm_stack({DType::fp8, 100, 48, 1, 80}); }

Program concurrency_probe(bool for_cpu) {
  // On a GPU each GEMM must leave most SMs free; on a CPU the chain must outlast a time slice.
  Program program = gemm_stack({DType::fp32, for_cpu ? 256 : 16, 512, 16});
  program.buffers.push_back({"probe", DType::fp32, 64});
  program.ops.push_back(
      {.work = op::Fill{program.view("probe"), Pattern::constant(1)}, .side = Side::comm});
  return program;
}

Program heavy_load(std::int64_t width) { return gemm_stack({DType::fp16, width, width, 3}); }

}  // namespace overlap::workloads
