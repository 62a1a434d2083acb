#include "backends/cuda/communicator.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

#include "backends/cuda/declared/nccl_knobs.h"
#include "backends/cuda/nccl_settings.h"
#include "backends/gpus.h"
#include "backends/plugins.h"
#include "support/environment.h"
#include "support/text.h"

namespace overlap::cuda {
namespace {

using op::Primitive;

ncclDataType_t nccl_type(DType dtype) {
  constexpr std::array types{ncclBfloat16, ncclFloat16, ncclFloat32, ncclFloat64, ncclInt8,
                             ncclUint8,    ncclInt32,   ncclUint32,  ncclInt64,   ncclUint64};
  return types[static_cast<std::size_t>(dtype)];
}

ncclRedOp_t nccl_op(ReduceOp op) {
  return std::array{ncclSum, ncclProd, ncclMin, ncclMax, ncclAvg}[static_cast<std::size_t>(op)];
}

/// A function that only some of the NCCLs that we may be given have. Whoever calls it has checked
/// the version.
class NewerFunction {
 public:
  explicit NewerFunction(const char* name) : address_(dlsym(RTLD_DEFAULT, name)) {}

  template <class... Arguments>
  ncclResult_t operator()(Arguments... arguments) const {
    if (address_ == nullptr) return ncclInvalidUsage;
    return reinterpret_cast<ncclResult_t (*)(Arguments...)>(address_)(arguments...);
  }

 private:
  void* address_;
};

/// A window's size must be a multiple of this.
constexpr std::int64_t kWindowAlignment = 4096;

void set_cta_policy([[maybe_unused]] ncclConfig_t& config, const std::string& policy) {
  if (policy.empty()) return;
#if NCCL_VERSION_CODE >= 22700
  config.CTAPolicy = policy == "efficiency" ? 1 : 2;
#else
  throw bad_input("--nccl-cta-policy needs a build against the headers of NCCL 2.27 or later.");
#endif
}

int nccl_code() {
  int version = 0;
  ncclGetVersion(&version);
  return version;
}

ncclUniqueId share_id(Job& job, const Group& group) {
  ncclUniqueId id{};
  const std::string bytes = backends::from_first_of(job, group, [&] {
    const ncclResult_t status = ncclGetUniqueId(&id);
    if (status == ncclSuccess) return std::string(id.internal, sizeof id);
    throw run_failure("NCCL failed to start: {}. Set NCCL_DEBUG=INFO to see why.",
                      ncclGetErrorString(status));
  });
  std::memcpy(&id, bytes.data(), sizeof id);
  return id;
}

}  // namespace

NcclCommunicator::NcclCommunicator(Shared& shared, const Group& group,
                                   const backends::Settings& settings)
    : shared_(shared), group_(group), has_native_exchanges_(nccl_code() >= 22800) {
  const ScopedVariable algorithm("NCCL_ALGO", settings.text("nccl_algo"));
  const ScopedVariable protocol("NCCL_PROTO", settings.text("nccl_proto"));
  if (nccl_code() < 22400 && settings.changed.contains("nccl_algo")) {
    shared.job.warnings.push_back(fmt::format(
        "NCCL {} silently runs Ring where it cannot follow --nccl-algo. From 2.24 it refuses.",
        nccl_version()));
  }
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  if (const int most = settings.number("nccl_max_ctas"); most > 0) {
    config.minCTAs = 1;
    config.maxCTAs = most;
  }
  agree(shared.job, [&] { set_cta_policy(config, settings.text("nccl_cta_policy")); });
  const ncclUniqueId id = share_id(shared.job, group);
  check_nccl(ncclCommInitRankConfig(&comm_, group.size, id, group.rank, &config),
             "to connect the ranks");
  shared_.communicators.push_back(this);
}

NcclCommunicator::~NcclCommunicator() {
  std::erase(shared_.communicators, this);
  if (std::uncaught_exceptions() > 0) abort();
  if (comm_ != nullptr) ncclCommDestroy(comm_);
}

backends::Prepared NcclCommunicator::prepare(const backends::CommCall& call,
                                             backends::Stream& stream) {
  cudaStream_t native = static_cast<CudaStream&>(stream).get();
  if (call.plugin == nullptr) return [this, call, native] { issue(call, native); };
  overlap_call arguments = backends::plugin_arguments(call, group_);
  arguments.communicator = comm_;
  arguments.stream = native;
  return [call, arguments] { backends::run_plugin(call, arguments); };
}

backends::Prepared NcclCommunicator::aggregate(backends::Prepared calls) {
  return [this, calls = std::move(calls)] {
    check_nccl(ncclGroupStart(), "to start a group of calls");
    calls();
    check_nccl(ncclGroupEnd(), "to end a group of calls");
  };
}

std::int64_t NcclCommunicator::weight(const backends::CommCall& call) const {
  if (!uses_sends(call.primitive) || call.primitive == Primitive::sendrecv) return 1;
  // Each peer takes 64 bytes of NCCL's work queue, and the host blocks when that is full. What is
  // behind the gate may take half.
  const int given = integer_variable("NCCL_WORK_FIFO_BYTES");
  return ceil_div(CudaGate::kCapacity * 64 * group_.size,
                  std::max<std::int64_t>((given > 0 ? given : kMiB) / 2, 1));
}

backends::Registration NcclCommunicator::register_memory(const backends::Arena& arena,
                                                         const backends::Settings& settings) {
  const std::string kind = settings.text("register_buffers");
  if (kind.empty()) return {};
  Job& job = shared_.job;
  bool window = kind == "symmetric";
  if (window && !backends::same_in_every_group(job, group_,
                                               fmt::format("{} {}", arena.bytes, arena.layout))) {
    window = false;
    job.warnings.emplace_back(
        "a symmetric window needs the same buffers on all ranks of a group. Groups whose ranks "
        "differ, as a pipeline's do, registered theirs locally.");
  }
  constexpr int symmetric = 1;  // NCCL_WIN_COLL_SYMMETRIC
  const auto size = static_cast<std::size_t>(round_up(arena.bytes, kWindowAlignment));
  void* const start = arena.start;
  void* handle = nullptr;
  agree(job, [&] {
    check_nccl(window
                   ? NewerFunction("ncclCommWindowRegister")(comm_, start, size, &handle, symmetric)
                   : NewerFunction("ncclCommRegister")(comm_, start, size, &handle),
               "to register the buffers");
  });
  // It succeeds without a handle where registration is switched off, or the GPUs cannot do it.
  if (max_over_ranks(job, handle == nullptr ? 1 : 0) > 0)
    job.warnings.emplace_back(
        "NCCL did not register the buffers, so these are the times without --register-buffers.");
  return {handle, [this, window](void* own) {
            if (comm_ == nullptr || own == nullptr) return;
            settled(NewerFunction(window ? "ncclCommWindowDeregister" : "ncclCommDeregister")(comm_,
                                                                                              own));
          }};
}

void NcclCommunicator::check_health() {
  ncclResult_t state = ncclSuccess;
  if (comm_ == nullptr || ncclCommGetAsyncError(comm_, &state) != ncclSuccess) return;
  if (state == ncclSuccess || state == ncclInProgress) return;
  throw run_failure("NCCL failed in the background: {}. Set NCCL_DEBUG=WARN to see more.",
                    ncclGetErrorString(state));
}

void NcclCommunicator::abort() {
  if (comm_ != nullptr) ncclCommAbort(std::exchange(comm_, nullptr));
}

/// Under NCCL_COMM_BLOCKING=0 a call may return before it has queued its work.
ncclResult_t NcclCommunicator::settled(ncclResult_t status) {
  while (status == ncclInProgress && comm_ != nullptr && !shared_.job.ending()) {
    if (const ncclResult_t asked = ncclCommGetAsyncError(comm_, &status); asked != ncclSuccess)
      return asked;
  }
  return status;
}

void NcclCommunicator::check_nccl(ncclResult_t status, const char* doing) {
  status = settled(status);
  if (status == ncclSuccess) return;
  const std::string detail = printable(trim(ncclGetLastError(comm_)));
  // A setting that NCCL cannot follow is refused on every rank, before anything is queued. It
  // calls that an internal error, since NCCL_ALGO and NCCL_PROTO are no longer set by then.
  if (detail.find("algorithm/protocol available") != std::string::npos) {
    throw bad_input(
        "NCCL cannot follow this algorithm and protocol {} ({}). Change --nccl-algo or "
        "--nccl-proto; NVLS, for one, needs an NVSwitch.",
        doing, detail);
  }
  throw Error(status == ncclInvalidUsage ? Exit::bad_input : Exit::run_failed,
              fmt::format("NCCL failed {}: {}{}. Set NCCL_DEBUG=WARN to see more.", doing,
                          ncclGetErrorString(status), detail.empty() ? "" : " (" + detail + ")"));
}

void NcclCommunicator::issue(const backends::CommCall& call, cudaStream_t stream) {
  const ncclDataType_t type = nccl_type(call.dtype);
  const ncclRedOp_t op = nccl_op(call.reduction);
  const std::size_t shard = call.count / group_.size;
  switch (call.primitive) {
    case Primitive::all_reduce:
      return check_nccl(ncclAllReduce(call.from, call.to, call.count, type, op, comm_, stream),
                        "in all_reduce");
    case Primitive::all_gather:
      return check_nccl(ncclAllGather(call.from, call.to, shard, type, comm_, stream),
                        "in all_gather");
    case Primitive::reduce_scatter:
      return check_nccl(ncclReduceScatter(call.from, call.to, shard, type, op, comm_, stream),
                        "in reduce_scatter");
    case Primitive::broadcast:
      return check_nccl(
          ncclBroadcast(call.from, call.to, call.count, type, call.root, comm_, stream),
          "in broadcast");
    case Primitive::reduce:
      return check_nccl(
          ncclReduce(call.from, call.to, call.count, type, op, call.root, comm_, stream),
          "in reduce");
    default:
      const bool native =
          has_native_exchanges_ && call.primitive != Primitive::sendrecv && !call.splits.uneven();
      return native ? issue_native_exchange(call, stream) : issue_point_to_point(call, stream);
  }
}

/// Only these calls can run on the copy engines. NCCL has them from 2.28.
void NcclCommunicator::issue_native_exchange(const backends::CommCall& call, cudaStream_t stream) {
  static const NewerFunction all_to_all("ncclAlltoAll"), gather("ncclGather"),
      scatter("ncclScatter");
  const void* const from = call.from;
  void* const to = call.to;
  const std::size_t shard = call.count / group_.size;
  const ncclDataType_t type = nccl_type(call.dtype);
  if (call.primitive == Primitive::all_to_all)
    return check_nccl(all_to_all(from, to, shard, type, comm_, stream), "in all_to_all");
  if (call.primitive == Primitive::gather)
    return check_nccl(gather(from, to, shard, type, call.root, comm_, stream), "in gather");
  check_nccl(scatter(from, to, shard, type, call.root, comm_, stream), "in scatter");
}

/// As PyTorch does these where NCCL has no call of its own.
void NcclCommunicator::issue_point_to_point(const backends::CommCall& call, cudaStream_t stream) {
  const bool paired = call.primitive == Primitive::sendrecv;
  const std::int64_t count = paired ? call.count : call.count / group_.size;
  ncclResult_t status = ncclGroupStart();
  // Each takes up where the one before it ended.
  const std::byte* from = call.from;
  std::byte* to = call.to;
  const auto send = [&](int peer) {
    const std::int64_t own = call.splits.uneven() ? call.splits.sent[peer] : count;
    if (status == ncclSuccess && own > 0)
      status = ncclSend(from, own, nccl_type(call.dtype), peer, comm_, stream);
    from += own * size_of(call.dtype);
  };
  const auto receive = [&](int peer) {
    const std::int64_t own = call.splits.uneven() ? call.splits.received[peer] : count;
    if (status == ncclSuccess && own > 0)
      status = ncclRecv(to, own, nccl_type(call.dtype), peer, comm_, stream);
    to += own * size_of(call.dtype);
  };
  const bool everyone = call.primitive == Primitive::all_to_all;
  const bool root = group_.rank == call.root;
  for (int peer = 0; peer < group_.size; ++peer) {
    if (everyone || (root && call.primitive == Primitive::scatter)) send(peer);
    if (everyone || (root && call.primitive == Primitive::gather)) receive(peer);
  }
  if (call.primitive == Primitive::gather) send(call.root);
  if (call.primitive == Primitive::scatter) receive(call.root);
  if (paired && call.sends) send(call.destination(group_.rank, group_.size));
  if (paired && call.receives) receive(call.source(group_.rank, group_.size));
  const ncclResult_t ended = ncclGroupEnd();
  check_nccl(status == ncclSuccess ? ended : status, "in a send or a receive");
}

StartLine::StartLine(Shared& shared, const Group& group)
    : communicator_(shared, group, {{{"nccl_max_ctas", "1"}}}) {
  void* word = nullptr;
  check(cudaMalloc(&word, 16), "to allocate");
  word_.reset(word);
  CudaStream stream(shared, {});
  await(stream);  // NCCL connects on first use, which a closed gate would block
  stream.synchronize();
}

void StartLine::await(CudaStream& stream) {
  auto* word = static_cast<std::byte*>(word_.get());
  communicator_.prepare(
      {.dtype = DType::int32, .from = word, .to = word, .count = 4, .in_place = true}, stream)();
}

backends::Memory allocate_with_nccl(std::int64_t bytes) {
  void* start = nullptr;
  const auto size = static_cast<std::size_t>(round_up(bytes, kWindowAlignment));
  if (const ncclResult_t status = NewerFunction("ncclMemAlloc")(&start, size);
      status != ncclSuccess)
    throw run_failure("NCCL failed to allocate {} to register: {}", format_bytes(bytes),
                      ncclGetErrorString(status));
  return {static_cast<std::byte*>(start), [](void* own) { NewerFunction("ncclMemFree")(own); }};
}

std::string nccl_version() {
  const int version = nccl_code();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace overlap::cuda
