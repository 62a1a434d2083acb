#include "profiler/training/captured.h"

#include "support/encoding.h"
#include "support/files.h"
#include "support/text.h"
#include "workloads/captured/blocks.h"
#include "workloads/optimizer.h"

namespace overlap::profiler {

std::shared_ptr<const workloads::Workload> read_workload(Session& session, const std::string& model,
                                                         std::string& digest) {
  for (const workloads::Model& named : workloads::named_models()) {
    if (named.name == lowercase(model)) return nullptr;
  }
  const std::string text = session.from_first_rank([&] {
    std::error_code ignored;
    const bool there = std::filesystem::is_regular_file(model, ignored);
    return there ? decoded_text(read_file(model, workloads::kMostWorkloadBytes)) : "";
  });
  if (text.empty()) return nullptr;
  const Json contents = parse_json(text, model);
  if (!workloads::is_workload(contents)) return nullptr;
  digest = digest_of(contents);
  return std::make_shared<const workloads::Workload>(
      workloads::workload_from_json(contents, model));
}

void require_as_captured(const TrainingRequest& request, const workloads::CapturedStep& step) {
  const workloads::Sizes& sizes = request.sizes;
  const bool other_optimizer =
      request.optimizer &&
      workloads::optimizer_names()[static_cast<int>(*request.optimizer)] != step.optimizer;
  for (const auto& [flag, differs] :
       {std::pair{"--batch-size", request.batch.value_or(step.batch) != step.batch},
        {"--seq-len", request.seq_len && request.seq_len != step.seq_len},
        {"--dtype", request.target.fp8 || request.dtype.value_or(step.dtype) != step.dtype},
        {"--optimizer", other_optimizer},
        {"--dropout", request.dropout > 0},
        {"--attention", request.target.unfused_attention},
        {"--family", !request.family.empty()},
        {"--layers", sizes.layers.has_value()},
        {"--d-model", sizes.d_model.has_value()},
        {"--heads", sizes.heads.has_value()},
        {"--vocab", sizes.vocab.has_value()},
        {"--kv-heads", sizes.kv_heads.has_value()},
        {"--ffn", sizes.ffn.has_value()},
        {"--mlp", sizes.gated.has_value()},
        {"--experts", sizes.experts.has_value()},
        {"--top-k", sizes.top_k.has_value()}}) {
    if (!differs) continue;
    throw bad_input(
        "{} cannot change a captured workload, which has a batch of {} in {} with {}. Capture the "
        "model again as you want it.",
        flag, step.batch, name_of(step.dtype),
        step.optimizer == "none" ? "no optimizer" : printable(step.optimizer));
  }
  if (request.tokens && !step.seq_len)
    throw bad_input("--tokens needs a workload whose first input is a batch of token ids.");
}

results::StepConfig describe_captured(const workloads::Training& training) {
  const workloads::CapturedStep& step = *training.captured;
  results::OfWorkload own{step.structure, step.on_gpu ? "gpu" : "cpu"};
  std::int64_t all = 0, trained = 0;
  for (const workloads::CapturedParameter& parameter : step.parameters) {
    all += parameter.count;
    trained += parameter.gradient ? parameter.count : 0;
  }
  own.trainable_parameters = trained;
  const workloads::BlockChain blocks(step, training.chain);
  for (int block = 0; block < blocks.size() && !training.schedule.empty(); ++block)
    own.blocks.push_back({blocks.call(block).module, blocks.inputs_change(block)});
  if (training.shards() > 1) {
    own.sharded_modules = workloads::sharded_units(step).modules;
    own.sharded_modules.erase(own.sharded_modules.begin());
  }
  return {.model = step.name,
          .parameters = all,
          .seq_len = step.seq_len,
          .optimizer = step.optimizer,
          .workload = std::move(own)};
}

std::vector<results::CheckpointSegment> captured_plan(const workloads::Training& training) {
  const workloads::BlockChain blocks(*training.captured, training.chain);
  std::vector<results::CheckpointSegment> plan;
  for (const auto& [first, last, depth] : recomputed_stretches(training.schedule)) {
    const int from = blocks.first_block(first), to = blocks.first_block(last + 1) - 1;
    plan.push_back({blocks.call(from).module, blocks.call(to).module, depth, from, to});
  }
  return plan;
}

void warn_of_capture(Session& session, const workloads::CapturedStep& step) {
  if (step.optimizer == "none")
    session.warn("it was captured with no optimizer, so its state and its time are left out.");
  if (step.in_eval_mode)
    session.warn(
        "it was captured in eval mode, so with no dropout. For training, call model.train().");
  if (!step.unused_parameters.empty())
    session.warn(fmt::format(
        "{} got no gradient in the captured step, such as {}. A step that uses them takes more, "
        "so switch off any LayerDrop while capturing.",
        plural(std::ssize(step.unused_parameters), "trainable tensor"),
        printable(step.unused_parameters[0])));
  if (step.fills_kv_cache)
    session.warn(
        "the model fills a KV cache, which training does not use and no checkpoint frees. Set "
        "use_cache=False, and capture it again.");
}

}  // namespace overlap::profiler
