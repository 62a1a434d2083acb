#include "planner/layouts/command_lines.h"

#include "support/error.h"
#include "support/units.h"

namespace overlap::planner {
namespace {

using workloads::CommOverlap;
using workloads::Parallel;
using workloads::Recompute;
using workloads::Training;

struct Words : results::TrainerFlags {
  void add(std::initializer_list<std::string> words) { flags.insert(flags.end(), words); }
  void number(const char* flag, std::int64_t value) { add({flag, std::to_string(value)}); }
  void degree(const char* flag, std::int64_t value) {
    if (value > 1) number(flag, value);
  }
};

results::TrainerFlags cannot(const char* why) { return {.notes = {why}}; }

std::int64_t global_batch(const Training& training) {
  return training.batch * training.accumulate * training.mesh().dp;
}

bool chunks_are_even(const Training& training) {
  return training.model.layers %
             (std::int64_t{training.layout.pp} * training.layout.virtual_stages) ==
         0;
}

/// "Et*3|t*4|t*3L": the embedding, each chunk's layers, and the loss.
std::string megatron_chunks(const Training& training) {
  const std::vector<std::int64_t> starts = chunk_starts(training.pipeline(), training.model.layers);
  std::string text = "E";
  for (std::size_t i = 1; i < starts.size(); ++i)
    text += fmt::format("{}t*{}", i > 1 ? "|" : "", starts[i] - starts[i - 1]);
  return text + "L";
}

}  // namespace

std::vector<std::string> own_flags(const Training& training) {
  const workloads::Layout& layout = training.layout;
  Words words;
  words.number("--batch-size", training.batch);
  words.number("--accumulate", training.accumulate);
  words.degree("--tp", layout.tp);
  if (layout.sequence_parallel) words.add({"--sequence-parallel"});
  words.degree("--pp", layout.pp);
  words.degree("--virtual-stages", layout.virtual_stages);
  words.degree("--cp", layout.cp);
  words.degree("--ep", layout.ep);
  words.add({"--parallel", workloads::parallel_names()[static_cast<int>(layout.parallel)],
             "--recompute", workloads::recompute_names()[static_cast<int>(layout.recompute)],
             "--comm-overlap",
             workloads::comm_overlap_names()[static_cast<int>(layout.comm_overlap)]});
  return words.flags;
}

results::TrainerFlags megatron_flags(const Training& training, const Software& software) {
  const workloads::Layout& layout = training.layout;
  const int copies = training.mesh().size(workloads::Axis::replicas);
  const int shards = training.shards(workloads::Axis::replicas);
  const bool overlaps = layout.comm_overlap != CommOverlap::none,
             all = layout.comm_overlap == CommOverlap::all;
  if (training.dtype == DType::fp64) return cannot("it has no fp64");
  if (layout.tp > 1 && !layout.sequence_parallel && (all || training.model.has_experts()))
    return cannot("with experts, or to overlap tensor parallelism, it needs sequence parallelism");
  if (shards > 1 && (layout.pp > 1 || !overlaps))
    return cannot("its FSDP is known to work only with overlap, and without a pipeline");
  Words words;
  words.number("--seq-length", training.seq_len);
  words.number("--micro-batch-size", training.batch);
  words.number("--global-batch-size", global_batch(training));
  words.degree("--tensor-model-parallel-size", layout.tp);
  if (layout.sequence_parallel) words.add({"--sequence-parallel"});
  if (layout.tp > 1 && all) words.add({"--tp-comm-overlap"});
  words.degree("--pipeline-model-parallel-size", layout.pp);
  chunks_are_even(training)
      ? words.degree("--num-virtual-stages-per-pipeline-rank", layout.virtual_stages)
      : words.add({"--pipeline-model-parallel-layout", megatron_chunks(training)});
  if (layout.virtual_stages > 1 && layout.pp > 2 && !all)
    words.add({"--no-overlap-p2p-communication"});
  if (layout.pp > 1 && all != (layout.virtual_stages > 1) && (all || layout.pp == 2))
    words.notes.emplace_back(
        "it overlaps the pipeline's transfers where stages are interleaved, and only there");
  words.degree("--context-parallel-size", layout.cp);
  words.degree("--expert-model-parallel-size", layout.ep);
  if (layout.ep > 1) words.add({"--moe-token-dispatcher-type", "alltoall"});
  if (layout.ep > 1 && all)
    words.notes.emplace_back("with these flags it does not overlap the experts' all-to-alls");
  const bool zero1 = layout.parallel == Parallel::zero1 && copies > 1;
  if (zero1 || shards > 1) words.add({"--use-distributed-optimizer"});
  if (shards > 1) {
    words.add({"--use-megatron-fsdp", "--data-parallel-sharding-strategy", "optim_grads_params",
               "--ckpt-format", "fsdp_dtensor"});
    words.degree("--num-distributed-optimizer-instances", copies / shards);
    words.notes.emplace_back("leave CUDA_DEVICE_MAX_CONNECTIONS unset");
  } else if (layout.tp > 1 || layout.cp > 1) {
    words.notes.emplace_back("before Blackwell, set CUDA_DEVICE_MAX_CONNECTIONS=1");
  }
  if (overlaps && copies > 1) words.add({"--overlap-grad-reduce"});
  if (overlaps && copies > 1 && layout.has_buckets())  // in parameters
    words.number("--ddp-bucket-size", ceil_div(training.bucket_bytes, size_of(training.dtype)));
  if (overlaps && (zero1 || shards > 1)) words.add({"--overlap-param-gather"});
  if (layout.recompute == Recompute::selective) words.add({"--recompute-granularity", "selective"});
  if (layout.recompute == Recompute::full)
    words.add({"--recompute-granularity", "full", "--recompute-method", "uniform",
               "--recompute-num-layers", "1"});
  if (is_half(training.dtype)) words.add({"--" + name_of(training.dtype)});
  if (software.fp8) words.add({"--fp8-format", "hybrid"});
  if (software.unfused_attention) words.add({"--attention-backend", "unfused"});
  return words;
}

results::TrainerFlags torchtitan_flags(const Training& training, const Software& software) {
  const workloads::Layout& layout = training.layout;
  const int copies = training.mesh().size(workloads::Axis::replicas);
  const int shards = training.shards(workloads::Axis::replicas);
  const std::int64_t chunks = std::int64_t{layout.pp} * layout.virtual_stages;
  const std::int64_t layers_each = ceil_div(training.model.layers, chunks);
  if (training.dtype != DType::bf16 && training.dtype != DType::fp32)
    return cannot("it trains in bf16 or fp32");
  if (copies > 1 && shards == 1 && (layout.parallel != Parallel::ddp || layout.splits_model()))
    return cannot("it has no zero1, and ddp only by itself");
  if (shards % layout.cp != 0 ||
      (layout.ep > 1 && (layout.ep % layout.cp != 0 || shards % layout.ep != 0)))
    return cannot("it needs ep to be a multiple of cp, and to shard weights over both");
  if (layout.tp > 1 && !layout.sequence_parallel)
    return cannot("its tensor parallelism is always sequence-parallel");
  if (copies > 1 && layout.comm_overlap == CommOverlap::none)
    return cannot("it always overlaps data parallelism");
  if (layout.recompute == Recompute::selective)
    return cannot("its selective recomputation is of another kind");
  if (layout.virtual_stages > 2 && ceil_div(training.model.layers, layers_each) != chunks)
    return cannot("no number of layers for each stage gives it this many chunks");
  if (training.accumulate < layout.pp)
    return cannot("its 1F1B schedule needs at least as many micro-batches as stages");
  Words words;
  words.notes.emplace_back(
      "for torchtitan 0.2.0 to 0.2.2, since later versions renamed these flags");
  words.number("--training.seq_len", training.seq_len);
  // A pipeline cuts the local batch up, and otherwise the steps accumulate.
  words.number("--training.local_batch_size",
               training.batch * (layout.pp > 1 ? training.accumulate : 1));
  words.number("--training.global_batch_size", global_batch(training));
  words.number("--parallelism.data_parallel_shard_degree", shards / layout.cp);
  words.degree("--parallelism.data_parallel_replicate_degree", copies / shards);
  words.degree("--parallelism.tensor_parallel_degree", layout.tp);
  if (layout.tp > 1 && layout.comm_overlap == CommOverlap::all)
    words.add({"--parallelism.enable_async_tensor_parallel", "--compile.enable"});
  words.degree("--parallelism.context_parallel_degree", layout.cp);
  words.degree("--parallelism.expert_parallel_degree", layout.ep);
  if (layout.ep > 1) words.degree("--parallelism.expert_tensor_parallel_degree", layout.tp);
  if (layout.pp > 1) {
    words.number("--parallelism.pipeline_parallel_degree", layout.pp);
    words.number("--parallelism.pipeline_parallel_microbatch_size", training.batch);
    words.add({"--parallelism.pipeline_parallel_schedule",
               layout.virtual_stages > 1 ? "Interleaved1F1B" : "1F1B"});
    if (layout.virtual_stages > 2)
      words.number("--parallelism.pipeline_parallel_layers_per_stage", layers_each);
    words.add({"--parallelism.pipeline_parallel_first_stage_less_layers", "0",
               "--parallelism.pipeline_parallel_last_stage_less_layers", "0"});
    if (shards > 1) words.add({"--parallelism.fsdp_reshard_after_forward", "always"});
    if (!chunks_are_even(training))
      words.notes.emplace_back("it gives the odd layers to the first chunks");
  }
  words.add(
      {"--activation_checkpoint.mode", layout.recompute == Recompute::full ? "full" : "none"});
  if (training.dtype == DType::fp32) words.add({"--training.mixed_precision_param", "float32"});
  if (software.fp8) words.add({"--model.converters", "quantize.linear.float8"});
  if (software.unfused_attention) words.notes.emplace_back("it has no flag for unfused attention");
  if (copies > 1 && layout.has_buckets())
    words.notes.emplace_back("it has no flag for the size of a bucket");
  return words;
}

}  // namespace overlap::planner
