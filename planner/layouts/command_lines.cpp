#include "planner/layouts/command_lines.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::planner {
namespace {

using workloads::CommOverlap;
using workloads::Parallel;
using workloads::Recompute;
using workloads::ScheduleKind;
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

std::vector<std::int64_t> chunk_layers(const Training& training) {
  std::vector<std::int64_t> sizes = chunk_starts(training.pipeline(), training.model.layers);
  std::adjacent_difference(sizes.begin(), sizes.end(), sizes.begin());
  return {sizes.begin() + 1, sizes.end()};
}

bool chunks_are_even(const Training& training) {
  const std::vector<std::int64_t> sizes = chunk_layers(training);
  return std::ranges::min(sizes) == std::ranges::max(sizes);
}

/// "Et*3|t*4|t*3L": the embedding, each chunk's layers, and the loss.
std::string megatron_chunks(const Training& training) {
  std::vector<std::string> chunks;
  for (const std::int64_t layers : chunk_layers(training))
    chunks.push_back(layers > 0 ? fmt::format("t*{}", layers) : "");
  return "E" + join(chunks, "|") + "L";
}

void add_megatron_experts(Words& words, const Training& training, const Trainer& trainer) {
  const workloads::Layout& layout = training.layout;
  words.degree("--expert-model-parallel-size", layout.ep);
  if (training.mesh().etp != layout.tp) words.number("--expert-tensor-parallel-size", layout.etp);
  if (trainer.grouped_gemm_traffic > 0) words.add({"--moe-grouped-gemm"});
  if (layout.ep == 1) return;
  words.add({"--moe-token-dispatcher-type", trainer.fused_dispatch ? "flex" : "alltoall"});
  if (trainer.fused_dispatch) {
    words.add({"--moe-flex-dispatcher-backend", "deepep", "--moe-router-dtype", "fp32",
               "--moe-permute-fusion"});
    words.notes.emplace_back(
        "it needs DeepEP, or across an NVLink domain of several hosts hybridep");
  }
  if (training.dispatch_overlap == workloads::DispatchOverlap::paired)
    words.add({"--overlap-moe-expert-parallel-comm"});
  else if (layout.comm_overlap == CommOverlap::all)
    words.notes.emplace_back("with these flags it does not overlap the experts' all-to-alls");
}

/// Why torchtitan cannot run the layout, or null.
const char* torchtitan_obstacle(const Training& training, const Software& software, int copies,
                                int shards) {
  const workloads::Layout& layout = training.layout;
  const workloads::Mesh mesh = training.mesh();
  if (training.dtype != DType::bf16 && training.dtype != DType::fp32)
    return "it trains in bf16 or fp32";
  if (copies > 1 && shards == 1 && (layout.parallel != Parallel::ddp || layout.splits_model()))
    return "it has no zero1, and ddp only by itself";
  if (training.model.has_experts() && (mesh.etp > 1 || layout.ep < layout.tp))
    return "it does not split an expert, and shares them out over at least tp ranks";
  if (shards % layout.cp != 0 || shards * layout.tp % layout.ep != 0)
    return "it needs to shard weights over the ranks of cp and of ep";
  if (layout.tp > 1 && !layout.sequence_parallel) return "these flags are for sequence parallelism";
  if (copies > 1 && layout.comm_overlap == CommOverlap::none)
    return "it always overlaps data parallelism";
  if (layout.recompute == Recompute::selective && !software.trainer.per_op_recompute)
    return "its selective recomputation is that of --trainer compiled";
  if (training.accumulate < layout.pp)
    return "its 1F1B schedule needs at least as many micro-batches as stages";
  if (layout.schedule == ScheduleKind::zero_bubble && layout.virtual_stages == 1)
    return "its zero-bubble schedule needs two or more chunks on each stage";
  return nullptr;
}

/// Each chunk's modules, as a Python list.
std::string torchtitan_chunks(const Training& training) {
  const std::vector<std::int64_t> starts = chunk_starts(training.pipeline(), training.model.layers);
  std::vector<std::string> texts;
  for (const std::int64_t start : starts) texts.push_back(std::to_string(start));
  return fmt::format(
      "[['tok_embeddings'] * (i == 0) + [f'layers.{{n}}' for n in range(*span)] + ['norm', "
      "'lm_head'] * (i == {}) for i, span in enumerate(itertools.pairwise([{}]))]",
      starts.size() - 2, join(texts, ", "));
}

/// Settings that are a flag in one release and a line of Python in the next.
struct TitanWords : Words {
  void assign(const std::string& name, const std::string& value) {
    config.push_back(fmt::format("config.{} = {}", name, value));
  }
  void both(const std::string& name, std::int64_t value) {
    add({"--" + name, std::to_string(value)});
    assign(name, std::to_string(value));
  }
  void both(const std::string& name, const char* word) {
    add({"--" + name, word});
    assign(name, fmt::format("'{}'", word));
  }
};

void add_torchtitan_pipeline(TitanWords& words, const Training& training) {
  const workloads::Layout& layout = training.layout;
  words.both("parallelism.pipeline_parallel_degree", layout.pp);
  words.number("--parallelism.pipeline_parallel_microbatch_size", training.batch);
  words.assign("parallelism.num_pp_microbatches", std::to_string(training.accumulate));
  words.both("parallelism.pipeline_parallel_schedule",
             layout.schedule == ScheduleKind::dualpipe_v    ? "DualPipeV"
             : layout.schedule == ScheduleKind::zero_bubble ? "InterleavedZeroBubble"
             : layout.virtual_stages > 1                    ? "Interleaved1F1B"
                                                            : "1F1B");
  if (training.shards() > 1) words.both("parallelism.fsdp_reshard_after_forward", "always");
  words.config.emplace_back("import itertools");
  words.assign("parallelism.pipeline_parallel_module_fqns_per_model_part",
               torchtitan_chunks(training));
  // By flags, it counts the embedding and the head as so many layers, and then shares all evenly.
  const std::vector<std::int64_t> sizes = chunk_layers(training);
  const std::int64_t most = std::ranges::max(sizes);
  if (layout.virtual_stages > 2)
    words.number("--parallelism.pipeline_parallel_layers_per_stage", most);
  words.number("--parallelism.pipeline_parallel_first_stage_less_layers", most - sizes.front());
  words.number("--parallelism.pipeline_parallel_last_stage_less_layers", most - sizes.back());
  if (std::any_of(sizes.begin() + 1, sizes.end() - 1, [&](auto size) { return size != most; }))
    words.notes.emplace_back(
        "its flags cannot give these uneven chunks exactly, and its config does");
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
  if (layout.schedule != ScheduleKind::one_f_one_b)
    words.add({"--schedule", workloads::schedule_names()[static_cast<int>(layout.schedule)]});
  if (!layout.stage_layers.empty())
    words.add({"--stage-layers", workloads::stage_layers_text(layout.stage_layers)});
  words.degree("--cp", layout.cp);
  words.degree("--ep", layout.ep);
  if (training.mesh().etp != layout.tp) words.number("--etp", layout.etp);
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
  if (layout.schedule != ScheduleKind::one_f_one_b) return cannot("it has only 1F1B schedules");
  if (layout.recompute == Recompute::selective && software.trainer.per_op_recompute)
    return cannot("its selective recomputation is that of --trainer megatron");
  if (layout.recompute == Recompute::full &&
      training.dispatch_overlap == workloads::DispatchOverlap::paired)
    return cannot("it does not overlap the experts' all-to-alls under full recomputation");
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
  if (training.model.has_experts()) add_megatron_experts(words, training, software.trainer);
  const bool zero1 = training.shards_only_optimizer() && copies > 1;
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
  const int shards = layout.parallel == Parallel::fsdp ? copies : training.shards();
  if (const char* why = torchtitan_obstacle(training, software, copies, shards)) return cannot(why);
  TitanWords words;
  words.notes.emplace_back(
      "the flags are for torchtitan 0.3, and 0.4 takes the lines of Python in a recipe");
  words.number("--training.seq_len", training.seq_len);
  // A pipeline cuts the local batch up, and otherwise the steps accumulate.
  words.number("--training.local_batch_size",
               training.batch * (layout.pp > 1 ? training.accumulate : 1));
  words.number("--training.global_batch_size", global_batch(training));
  words.assign("training.max_context_length", std::to_string(training.seq_len));
  words.assign("training.num_tokens_per_microbatch_per_dp_rank",
               std::to_string(training.batch * training.seq_len));
  words.assign("training.num_tokens_per_train_step",
               std::to_string(global_batch(training) * training.seq_len));
  words.both("parallelism.data_parallel_shard_degree", shards / layout.cp);
  for (const auto& [name, degree] : {std::pair{"data_parallel_replicate", copies / shards},
                                     {"tensor_parallel", layout.tp},
                                     {"context_parallel", layout.cp},
                                     {"expert_parallel", layout.ep}}) {
    if (degree > 1) words.both(fmt::format("parallelism.{}_degree", name), degree);
  }
  if (layout.pp > 1) add_torchtitan_pipeline(words, training);
  const bool overlaps_tp = layout.tp > 1 && layout.comm_overlap == CommOverlap::all;
  if (overlaps_tp || (software.trainer.per_op_recompute && !software.trainer.eager))
    words.add({"--compile.enable"});
  if (overlaps_tp) words.add({"--compile.enable_async_tensor_parallel"});
  if (training.dtype == DType::fp32) words.both("training.mixed_precision_param", "float32");
  const std::string recompute = workloads::recompute_names()[static_cast<int>(layout.recompute)];
  words.add({"activation-checkpoint:" + recompute});
  if (layout.recompute != Recompute::none)
    words.config.emplace_back("from torchtitan.distributed import activation_remat");
  words.assign("activation_remat", layout.recompute == Recompute::none ? "None"
                                   : layout.recompute == Recompute::full
                                       ? "activation_remat.FullActivationRematConfig()"
                                       : "activation_remat.DefaultActivationRematConfig()");
  if (layout.recompute == Recompute::selective)
    words.notes.emplace_back(
        "0.4 keeps the result of every linear layer, so it needs more memory than predicted");
  if (overlaps_tp || layout.cp > 1)
    words.notes.emplace_back(
        "in 0.4, async TP and context parallelism also need their transforms from "
        "torchtitan.config.transform");
  if (software.fp8) words.notes.emplace_back("fp8 needs a converter in the model's config");
  if (software.unfused_attention) words.notes.emplace_back("it has no flag for unfused attention");
  if (copies > 1 && layout.has_buckets())
    words.notes.emplace_back("it has no flag for the size of a bucket");
  return words;
}

}  // namespace overlap::planner
