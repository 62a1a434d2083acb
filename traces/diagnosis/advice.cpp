#include "traces/diagnosis/advice.h"

#include <fmt/format.h>

#include <algorithm>

#include "support/text.h"

namespace overlap::traces {
namespace {

struct AdviceRow {
  std::vector<Cause> causes;
  std::optional<FindingReason> reason;  ///< any, if empty
  Evidence needs, unless;
  const char* advice;
  const char* change;
};

std::vector<AdviceRow> host_advice() {
  using enum Fact;
  using Why = FindingReason;
  const std::vector<Cause> any{Cause::host_bound, Cause::straggler, Cause::pause};
  const std::vector<Cause> host{Cause::host_bound};
  return {
      {any,
       Why::input,
       {no_loader_workers},
       {},
       "Batches are loaded in the training process. Load them in workers, ahead of the step.",
       "DataLoader(..., num_workers=4, persistent_workers=True)"},
      {{Cause::pause},
       Why::input,
       {data_loader},
       {},
       "If an epoch starts there, keep the loader's workers alive between epochs. Otherwise "
       "prefetch more.",
       "DataLoader(..., persistent_workers=True, prefetch_factor=4)"},
      {any,
       Why::input,
       {data_loader},
       {},
       "The loader's workers do not keep up. Use more of them, and check the storage and the "
       "samples' sizes.",
       "DataLoader(..., num_workers=2 * num_workers, prefetch_factor=4)"},
      {any,
       Why::input,
       {},
       {},
       "Fetch the next batch in another process while this step runs.",
       "DataLoader(..., num_workers=4)"},
      {any,
       Why::allocator,
       {empties_cache},
       {},
       "Emptying the cache waits for the GPU, and the next step has to allocate all of that memory "
       "again.",
       "Remove torch.cuda.empty_cache() from the step"},
      {any,
       Why::allocator,
       {on_gpu},
       {},
       "The caching allocator is going back to the driver for memory. Let its segments grow, "
       "remove any torch.cuda.empty_cache(), or use less memory.",
       "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"},
      {any,
       Why::garbage_collection,
       {},
       {},
       "Turn automatic garbage collection off, and collect on all ranks at the same step, seldom.",
       "gc.disable(), and gc.collect() every 100 steps"},
      {host,
       Why::optimizer,
       {optimizer_on_gpu},
       {},
       "The optimizer launches many small kernels. Use its fused form.",
       "torch.optim.AdamW(..., fused=True)"},
      {host,
       Why::optimizer,
       {on_gpu},
       {},
       "The optimizer runs on the CPU while the GPU is idle. If its state fits when sharded, keep "
       "it "
       "on the GPU. Otherwise give it more cores.",
       "Turn optimizer offloading off, or raise OMP_NUM_THREADS"},
      {host,
       Why::optimizer,
       {},
       {fused},
       "The optimizer passes over each parameter several times. Use its fused form, and leave out "
       "parameters that do not train.",
       "torch.optim.AdamW(..., fused=True)"},
      {host,
       Why::synchronisation,
       {reads_a_value},
       {},
       "Reading a value on the CPU drains the GPU's queue. Keep it as a tensor, and read it every "
       "few steps.",
       "total += loss.detach() in place of loss.item()"},
      {host,
       Why::synchronisation,
       {synchronizes},
       {},
       "Remove that synchronisation, or prepare the next work before it.",
       ""},
      {host,
       Why::synchronisation,
       {moves_a_tensor},
       {},
       "A blocking copy drains the GPU's queue. Create the tensor on the GPU, or copy it "
       "asynchronously from pinned memory.",
       "tensor.pin_memory().to(device, non_blocking=True)"},
      {host,
       Why::synchronisation,
       {},
       {python_stacks},
       "Find the line of each op that synchronises.",
       "torch.cuda.set_sync_debug_mode(\"warn\")"},
      {host,
       Why::launches,
       {on_gpu},
       {cuda_graphs},
       "Launch less often: use CUDA graphs, torch.compile or a larger batch.",
       "model = torch.compile(model, mode=\"reduce-overhead\")"},
      {any,
       {},
       {checkpoint},
       {},
       "Save checkpoints in the background.",
       "torch.distributed.checkpoint.async_save(...)"},
      {{Cause::pause},
       {},
       {compiles},
       {},
       "If it compiles again after warming up, find out which guard fails.",
       "TORCH_LOGS=recompiles"},
      {{Cause::pause},
       Why::profiler_start,
       {},
       {},
       "This comes from recording, and not from the job. Let the profiler warm up first.",
       "schedule(wait=1, warmup=1, active=3)"},
      {host,
       Why::cpu_work,
       {users_code},
       {},
       "Move that code out of the step: to the loader's workers, to another process, or to every "
       "hundredth step.",
       ""},
      {{Cause::straggler},
       Why::host,
       {},
       {unnamed},
       "Look at what only that rank does there, such as logging, and at its cores and binding.",
       ""},
      {any,
       {},
       {unnamed},
       {python_stacks},
       "Record the CPU and Python's stacks to see which code this is.",
       "torch.profiler.profile(..., with_stack=True)"},
      {{Cause::copies},
       {},
       {pageable},
       {},
       "Copies to and from pageable memory block the CPU. Pin that memory, and copy "
       "asynchronously.",
       "tensor.pin_memory().to(device, non_blocking=True)"},
      {{Cause::copies},
       {},
       {between_host_and_gpu},
       {},
       "Start these copies earlier, on a stream of their own, so that compute runs beside them; or "
       "keep the data on the GPU.",
       "with torch.cuda.stream(copy_stream): tensor.to(device, non_blocking=True)"},
  };
}

std::vector<AdviceRow> rank_advice() {
  using enum Fact;
  using Why = FindingReason;
  return {
      {{Cause::straggler},
       Why::compute,
       {on_gpu},
       {},
       "Check that GPU's clocks, temperature and power limit, and whether its batches are longer. "
       "`overlap run` on that host tells the two apart.",
       "nvidia-smi -q -d CLOCK,PERFORMANCE,TEMPERATURE"},
      {{Cause::straggler},
       Why::compute,
       {},
       {},
       "Check whether that rank's batches are larger, and whether it shares its cores.",
       ""},
      {{Cause::straggler},
       Why::more_work,
       {},
       {},
       "Balance the work: batches of equal length, and no task that only one rank does.",
       ""},
      {{Cause::stage_imbalance},
       {},
       {},
       {},
       "Make that stage's work cheaper, or move layers from it to the others. The first and the "
       "last stage also have the embedding and the loss.",
       "Megatron: --decoder-first-pipeline-num-layers, --decoder-last-pipeline-num-layers"},
      {{Cause::pipeline_wait},
       {},
       {pipeline},
       {},
       "Use twice as many micro-batches, or interleave two virtual stages on each rank.",
       "Megatron: --num-layers-per-virtual-pipeline-stage"},
      {{Cause::uneven_arrival},
       {},
       {},
       {},
       "Check whether batches or experts' loads differ from step to step, and whether ranks share "
       "cores with other work.",
       ""},
  };
}

std::vector<AdviceRow> communication_advice() {
  using enum Fact;
  using Why = FindingReason;
  const std::vector<Cause> exposed{Cause::exposed_communication};
  return {
      {exposed,
       Why::every_micro_batch,
       {fsdp},
       {},
       "Reduce gradients only after the last micro-batch. That keeps them unsharded until then.",
       "model.set_requires_gradient_sync(is_last_micro_batch)"},
      {exposed,
       Why::every_micro_batch,
       {},
       {},
       "Reduce gradients only after the last micro-batch.",
       "with model.no_sync(): around all micro-batches but the last"},
      {exposed,
       Why::one_bucket,
       {fsdp},
       {},
       "Shard each block by itself, so that its gradients are reduced during the backward pass.",
       "for block in model.layers: fully_shard(block)"},
      {exposed,
       Why::one_bucket,
       {bucket_cap_gains},
       {},
       "Use smaller buckets, so that reductions start during the backward pass.",
       "DistributedDataParallel(model, {what_if})"},
      {exposed,
       Why::small_messages,
       {bucket_cap_gains},
       {},
       "Use larger buckets, so that fewer calls pay the latency.",
       "DistributedDataParallel(model, {what_if})"},
      {exposed,
       {},
       {bucket_cap_gains},
       {},
       "With buckets of another size, less is left to reduce when the backward pass ends.",
       "DistributedDataParallel(model, {what_if})"},
      {exposed,
       {},
       {keeping_weights_gains},
       {},
       "The weights are gathered again for the backward pass. Keep them, if all of them fit.",
       "fully_shard(block, reshard_after_forward=False)"},
      {exposed,
       {},
       {half_gains, fsdp},
       {},
       "Reduce the gradients in 16 bits, and check that the loss follows the same curve.",
       "fully_shard(..., mp_policy=MixedPrecisionPolicy(reduce_dtype=torch.bfloat16))"},
      {exposed,
       {},
       {half_gains, ddp, on_gpu},
       {},
       "Reduce the gradients in 16 bits, and check that the loss follows the same curve.",
       "model.register_comm_hook(None, default_hooks.bf16_compress_hook)"},
      {exposed,
       {},
       {half_gains, ddp},
       {},
       "Reduce the gradients in 16 bits, and check that the loss follows the same curve.",
       "model.register_comm_hook(None, default_hooks.fp16_compress_hook)"},
      {exposed,
       {},
       {half_gains},
       {},
       "Reduce the gradients in 16 bits, and check that the loss follows the same curve.",
       "dist.all_reduce(gradients.bfloat16()), or Megatron's --grad-reduce-in-bf16"},
      {exposed,
       Why::one_bucket,
       {ddp},
       {},
       "Use smaller buckets, so that reductions start during the backward pass. One tensor is "
       "never split.",
       "DistributedDataParallel(model, bucket_cap_mb=N), with N an eighth of the gradients"},
      {exposed,
       Why::one_bucket,
       {},
       {},
       "Reduce the gradients in several buckets, each as soon as it is ready.",
       "dist.all_reduce(bucket, async_op=True)"},
      {exposed,
       Why::after_backward,
       {},
       {},
       "Start the reductions during the backward pass, asynchronously, as each gradient is ready.",
       "DistributedDataParallel(model), or Megatron's --overlap-grad-reduce"},
      {exposed,
       {},
       {all_reduce, between_layers},
       {fsdp},
       "An all_reduce in every layer is tensor parallelism. Keep its group within a node, use less "
       "of it, or overlap it with its GEMMs.",
       "Halve the tensor parallel size"},
      {exposed,
       Why::small_messages,
       {},
       {between_layers, ddps},
       "Each call pays the latency, and waits for all ranks. Put the tensors together, and make "
       "one "
       "call.",
       "dist.all_reduce(torch.stack(values))"},
      {exposed,
       {},
       {all_to_all},
       {},
       "Split it into chunks and run other work beside them, and keep its group within a node.",
       ""},
      {exposed,
       {},
       {fsdp, fp32, all_gather, on_gpu},
       {},
       "Gather and compute in 16 bits, or shard within a node only.",
       "fully_shard(..., mp_policy=MixedPrecisionPolicy(param_dtype=torch.bfloat16))"},
      {exposed,
       {},
       {fsdp, all_gather},
       {},
       "Prefetch further ahead, shard within a node only, or raise the batch.",
       "block.set_modules_to_forward_prefetch(next_two_blocks)"},
      {exposed,
       Why::bandwidth,
       {all_ranks, gradients},
       {},
       "The gradients' transfers outlast the backward pass. Raise the batch, or "
       "accumulate "
       "micro-batches for each reduction, and check the link with `overlap bandwidth`.",
       ""},
      {exposed,
       Why::bandwidth,
       {},
       {all_ranks},
       "Analyse the traces of all ranks together, which tells a late rank from a slow link.",
       ""},
      {{Cause::interference},
       {},
       {on_gpu},
       {},
       "Give the collective fewer processors. `overlap tune --from-trace` searches such settings.",
       "NCCL_MAX_CTAS=8"},
  };
}

}  // namespace

Evidence evidence_in(const JobModel& job, const CodePlace& place) {
  const Label& label = *place.label;
  const JobFeatures& features = job.graph(job.reference).features;
  const std::string names = lowercase(label.name + " " + label.annotation + " " +
                                      label.caller().name + " " + place.where.function);
  Evidence evidence;
  const auto note = [&](Fact fact, bool holds) {
    if (holds) evidence.insert(fact);
  };
  const auto note_signs = [&](Fact fact, std::initializer_list<const char*> signs) {
    for (const char* sign : signs) note(fact, names.find(sign) != names.npos);
  };
  note(Fact::on_gpu, !features.streams_are_threads);
  note(Fact::all_ranks, job.missing_ranks.empty());
  note(Fact::ddp, features.ddp);
  note(Fact::fsdp, features.fsdp);
  note(Fact::empties_cache, features.empties_cache);
  note(Fact::cuda_graphs, features.cuda_graphs);
  note(Fact::python_stacks, features.python_stacks);
  note(Fact::unnamed, label.is_plain_host() && !label.users_code &&
                          (label.name == kNoRecordedCall || label.name == label.annotation));
  note(Fact::users_code, label.users_code);
  note(Fact::optimizer_on_gpu, features.optimizer_on_gpu && !features.streams_are_threads);
  note_signs(Fact::data_loader, {"dataloader"});
  note_signs(Fact::no_loader_workers, {"singleprocessdataloader"});
  note_signs(Fact::reads_a_value, {"aten::item", "aten::_local_scalar", "aten::is_nonzero"});
  note_signs(Fact::synchronizes, {"synchronize"});
  note_signs(Fact::moves_a_tensor, {"aten::to ", "aten::_to_copy", "aten::copy_"});
  note_signs(Fact::pageable, {"pageable"});
  note_signs(Fact::between_host_and_gpu, {"htod", "dtoh"});
  // Autograd has `save_for_backward` and saved tensors.
  if (names.find("save_for") == names.npos && names.find("saved") == names.npos)
    note_signs(Fact::checkpoint, {"save"});
  note_signs(Fact::fused, {"aten::_fused"});
  note_signs(Fact::compiles, {"dynamo", "_compile"});
  return evidence;
}

void advise(Finding& finding, const Evidence& evidence) {
  const auto fits = [&](const AdviceRow& row) {
    return std::ranges::count(row.causes, finding.cause) > 0 &&
           (!row.reason || row.reason == finding.reason) &&
           std::ranges::includes(evidence, row.needs) &&
           std::ranges::none_of(row.unless, [&](Fact fact) { return evidence.contains(fact); });
  };
  for (const auto& table : {rank_advice(), host_advice(), communication_advice()}) {
    if (const auto row = std::ranges::find_if(table, fits); row != table.end()) {
      finding.advice = row->advice;
      finding.change =
          fmt::format(fmt::runtime(row->change), fmt::arg("what_if", finding.what_if.value_or("")));
      return;
    }
  }
}

}  // namespace overlap::traces
