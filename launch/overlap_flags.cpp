#include "launch/overlap_flags.h"

#include <algorithm>

#include "profiler/setting_checks.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::launch {

void OverlapFlags::declare(Flags& flags, const std::string& time_help) {
  flags.add(
      "-c,--collective", "NAME", "Collectives, or `all` (all_reduce); see `overlap list`",
      [this](const std::string& name) { chosen_.collectives.push_back(name); }, Flag::Takes::list);
  flags.add(
      "--comms-numel", "N", "Elements in the largest tensor (GPU 2^30, CPU 2^23)",
      [this](const std::string& text) {
        chosen_.counts.push_back(Flags::parse_integer(text, "--comms-numel", 1, kMaxSize));
      },
      Flag::Takes::list);
  flags.add(
      "--pattern", "NAME",
      "independent (default), all-gather-gemm, gemm-reduce-scatter or all-to-all-gemm",
      [this](const std::string& name) {
        couplings_.push_back(static_cast<workloads::Coupling>(
            choose("--pattern", name, workloads::coupling_names())));
      },
      Flag::Takes::list);
  flags.integer("--seq-len", "Rows of each GEMM (GPU 8192, CPU 256)", chosen_.seq_len, 1,
                INT32_MAX);
  flags.integer("--d-model", "Width of each layer (GPU 16384, CPU 1024)", chosen_.d_model, 1,
                INT32_MAX);
  flags.integer("--layers", "Linear layers (3)", chosen_.layers, 1, 4096);
  declare_dtype(flags, chosen_.dtype, "bf16");
  flags.add("--gemm-dtype", "TYPE", "The GEMMs' own type, which may also be fp8 (that of --dtype)",
            [this](const std::string& text) { chosen_.gemm_dtype = parse_gemm_dtype(text); });
  declare_imbalance(flags, imbalance_);
  groups_.declare(flags);
  flags.toggle("--loopback", "One rank sends to itself: what that costs GEMMs, with no link",
               loopback_);
  flags.text("--from-trace", "PATH",
             "Take what no flag gives from the costliest window of these traces", trace_);
  flags.group = "Measuring";
  flags.integer("--warmup", "Iterations before any is timed (3)", options.warmup, 0, 100'000);
  flags.integer("--active", "Traced iterations; 0 for no trace (2)", options.active, 0, 1000);
  flags.integer("--rounds", "Fix the rounds (20, and more until the interval is tight)",
                options.stopping.rounds, 1, 100'000);
  flags.real("--max-seconds", "SECONDS", time_help, options.stopping.seconds, 0, 1e6);
  declare_settings(flags, settings);
}

void OverlapFlags::settle_ranks(const Job& job) {
  if (!loopback_ && job.size == 1) {
    throw bad_input(
        "a collective needs at least 2 ranks, and this job has 1. Use mpirun -n 2, srun --mpi=pmix "
        "-n 2, or --ranks 2. With one GPU, --loopback shows what communication kernels cost "
        "GEMMs.");
  }
  if (!loopback_) return;
  if (job.size > 1)
    throw bad_input("--loopback is for one rank, and this job has {}. Leave one of them out.",
                    job.size);
  for (const std::string& name : chosen_.collectives) {
    if (name == "all" || collectives::find(name).name != "sendrecv")
      throw bad_input("--loopback measures sendrecv. On one rank, {} is only a copy.",
                      name == "all" ? "any other collective" : printable(name));
  }
  chosen_.collectives = {"sendrecv"};
}

void OverlapFlags::plan(Session& session, int copies) {
  using workloads::Coupling;
  if (couplings_.empty()) couplings_ = {Coupling::independent};
  const auto independent = std::ranges::count(couplings_, Coupling::independent);
  if (independent == 0 && !(chosen_.collectives.empty() && chosen_.counts.empty())) {
    throw bad_input(
        "this --pattern has its own collective, and a message of --seq-len times --d-model. Leave "
        "out --collective and --comms-numel.");
  }
  if (independent < std::ssize(couplings_) && (loopback_ || !trace_.empty()))
    throw bad_input("--loopback and --from-trace are for --pattern independent.");
  settle_ranks(session.job);
  if (!chosen_.gemm_dtype) chosen_.gemm_dtype = chosen_.dtype;
  chosen_.group_size = groups_.size;
  if (!trace_.empty()) profiler::choose_from_trace(session, trace_, chosen_);
  groups_.size = chosen_.group_size;
  backends::Device& device = *session.device;
  const bool small = device.info().is_host;
  agree(session.job, [&] { profiler::require_effective(settings, device.info()); });
  if (loopback_) profiler::apply_loopback_defaults(settings, device.info());
  group = groups_.resolve(session);
  const DType dtype = chosen_.dtype.value_or(DType::bf16);
  const workloads::GemmShape shape{
      chosen_.gemm_dtype.value_or(dtype), chosen_.seq_len.value_or(small ? 256 : 8192),
      chosen_.d_model.value_or(small ? 1024 : 16384), chosen_.layers.value_or(3), chosen_.d_out};
  profiler::require_gemm_support(session, shape);
  if (independent < std::ssize(couplings_) && shape.activation_dtype() != dtype) {
    throw bad_input(
        "with --pattern, the GEMMs take or give the message, so --gemm-dtype {} needs --dtype {}.",
        name_of(shape.dtype), name_of(shape.activation_dtype()));
  }
  for (const Coupling coupling : couplings_)
    coupling == Coupling::independent ? add_independent(session, shape, dtype)
                                      : add_coupled(session, shape, coupling);
  if (imbalance_ && std::ranges::none_of(cases, [](auto& item) { return item.collective->uneven; }))
    throw bad_input("--imbalance is for -c all_to_all_v.");
  if (copies > 0) check_cases(session, copies);
}

void OverlapFlags::check_cases(Session& session, int copies) const {
  const backends::DeviceInfo& device = session.device->info();
  std::vector<profiler::Tuned> calls;
  for (const profiler::OverlapCase& item : cases) {
    const Program program = item.program(settings);
    // A pipelined pattern is held against the same work in one piece.
    const int held = item.coupled() && settings.number("chunks") > 1 ? 2 : copies;
    profiler::require_memory(
        session.job, *session.device, held * profiler::reserved_bytes(program, device),
        item.coupled() ? "Lower --seq-len or --d-model." : "Lower --comms-numel or --d-model.",
        profiler::connection_bytes(program, device, session.job, group.size));
    for (const profiler::Tuned& call : profiler::calls_of(session, program, group, settings))
      calls.push_back(call);
  }
  profiler::require_effect(session, calls);
}

void OverlapFlags::add_coupled(Session& session, workloads::GemmShape shape,
                               workloads::Coupling coupling) {
  for (const profiler::Knob& knob : profiler::knobs()) {
    if (knob.only_independent && settings.changed.contains(knob.key))
      throw bad_input("{} is for --pattern independent.", knob.flag());
  }
  if (shape.seq_len < group.size)
    throw bad_input("--pattern on {} needs a --seq-len of at least {}.", plural(group.size, "rank"),
                    group.size);
  if (const std::int64_t over = shape.seq_len % group.size; over > 0) {
    session.notice(fmt::format("--seq-len {} is rounded down to {} where {} ranks must share it.",
                               shape.seq_len, shape.seq_len - over, group.size));
    shape.seq_len -= over;
  }
  cases.push_back(
      {shape, &collectives::of(primitive_of(coupling)),
       profiler::message_for(group, shape.activation_dtype(), shape.seq_len * shape.d_model),
       coupling});
}

void OverlapFlags::add_independent(Session& session, const workloads::GemmShape& shape,
                                   DType dtype) {
  backends::Device& device = *session.device;
  if (chosen_.counts.empty()) chosen_.counts = {device.info().is_host ? 8 * kMiB : kGiB};
  if (chosen_.collectives.empty()) chosen_.collectives = {"all_reduce"};
  if (chosen_.collectives == std::vector<std::string>{"all"})
    chosen_.collectives = collectives::registry().names();

  for (const std::string& name : chosen_.collectives) {
    const collectives::Collective& collective = find_collective(name, device);
    for (const std::int64_t asked : chosen_.counts) {
      const std::int64_t count = collective.fit(asked, group.size);
      if (count == 0) {
        throw bad_input("{} on {} needs a --comms-numel of at least {}.", collective.name,
                        plural(group.size, "rank"), group.size);
      }
      if (count != asked) {
        session.notice(
            fmt::format("--comms-numel {} is rounded down to {} where {} ranks must share it.",
                        asked, count, group.size));
      }
      cases.push_back({shape, &collective, profiler::message_for(group, dtype, count)});
      if (!collective.uneven) continue;
      cases.back().imbalance = imbalance_.value_or(1);
      cases.back().message.traffic = imbalanced_traffic(imbalance_.value_or(1), group);
    }
  }
}

}  // namespace overlap::launch
