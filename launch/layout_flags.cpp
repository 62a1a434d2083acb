#include "launch/layout_flags.h"

#include "support/text.h"

namespace overlap::launch {
namespace {

template <class Enum>
void declare_choice(Flags& flags, const char* flag, const char* help,
                    const std::vector<std::string>& names, std::optional<Enum>& target) {
  flags.add(flag, "NAME", help, [=, &target](const std::string& name) {
    target = static_cast<Enum>(choose(flag, name, names));
  });
}

}  // namespace

void LayoutFlags::declare(Flags& flags) {
  constexpr int most = 1 << 20;
  flags.group = "Layout";
  declare_choice(flags, "--parallel", "Data parallelism: none (default), ddp, zero1, fsdp or hsdp",
                 workloads::parallel_names(), parallel);
  flags.integer("--tp", "Ranks that split each layer's tensors (1)", tp, 1, most);
  flags.toggle("--sequence-parallel", "With --tp, split the tokens between those layers too",
               sequence_parallel);
  flags.integer("--pp", "Stages of a 1F1B pipeline (1)", pp, 1, most);
  flags.integer("--virtual-stages", "Chunks of the model on each stage, interleaved (1)",
                virtual_stages, 1, 1024);
  flags.integer("--cp", "Ranks that split each sequence (1)", cp, 1, most);
  flags.integer("--ep", "Ranks that share out the experts (1)", ep, 1, most);
  declare_choice(flags, "--recompute", "none (default), selective (attention's core) or full",
                 workloads::recompute_names(), recompute);
  declare_choice(flags, "--comm-overlap", "What runs beside compute: none, dp (default) or all",
                 workloads::comm_overlap_names(), comm_overlap);
}

workloads::Layout LayoutFlags::layout() const {
  const workloads::Layout usual;
  return {tp.value_or(1),
          pp.value_or(1),
          cp.value_or(1),
          ep.value_or(1),
          virtual_stages.value_or(1),
          sequence_parallel && tp > 1,
          parallel.value_or(usual.parallel),
          recompute.value_or(usual.recompute),
          comm_overlap.value_or(usual.comm_overlap)};
}

}  // namespace overlap::launch
