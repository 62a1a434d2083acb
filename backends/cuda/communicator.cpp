#include "backends/cuda/communicator.h"

#include <dlfcn.h>

#include <cstdlib>
#include <cstring>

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

/// A function that only some of the NCCLs that we may be given have. The setting that leads here
/// has been checked against the version.
template <class... Arguments>
ncclResult_t call_newer(const char* name, Arguments... arguments) {
  void* function = dlsym(dlopen("libnccl.so.2", RTLD_NOW | RTLD_NOLOAD), name);
  return function != nullptr
             ? reinterpret_cast<ncclResult_t (*)(Arguments...)>(function)(arguments...)
             : ncclInvalidUsage;
}

bool uses_sends(Primitive primitive) {
  return primitive == Primitive::all_to_all || primitive == Primitive::gather ||
         primitive == Primitive::scatter || primitive == Primitive::sendrecv;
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
    : shared_(shared), group_(group), registration_(settings.text("register_buffers")) {
  const ScopedVariable algorithm("NCCL_ALGO", settings.text("nccl_algo"));
  const ScopedVariable protocol("NCCL_PROTO", settings.text("nccl_proto"));
  if (nccl_code() < 22400 && settings.changed.contains("nccl_algo")) {
    shared.job.notices.push_back(fmt::format(
        "NCCL {} silently runs Ring where it cannot follow --nccl-algo. From 2.24 it refuses.",
        nccl_version()));
  }
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  if (const int most = settings.number("nccl_max_ctas"); most > 0) {
    config.minCTAs = 1;
    config.maxCTAs = most;
  }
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

backends::Memory NcclCommunicator::allocate_registered(std::int64_t bytes) {
  if (registration_.empty()) return {};
  constexpr int symmetric_window = 1;  // NCCL_WIN_COLL_SYMMETRIC
  const auto size = static_cast<std::size_t>(round_up(bytes, 4096));
  const auto release = [](void* start) { call_newer("ncclMemFree", start); };
  backends::Memory memory(nullptr, release);
  agree(shared_.job, [&] {
    void* start = nullptr;
    check_nccl(call_newer("ncclMemAlloc", &start, size), "to allocate buffers to register");
    memory.reset(static_cast<std::byte*>(start));
  });
  void* handle = nullptr;
  void* start = memory.get();
  const bool local = registration_ == "local";
  agree(shared_.job, [&] {
    check_nccl(
        local ? call_newer("ncclCommRegister", comm_, start, size, &handle)
              : call_newer("ncclCommWindowRegister", comm_, start, size, &handle, symmetric_window),
        "to register the buffers");
  });
  // It succeeds without a handle where registration is switched off, or the GPUs cannot do it.
  if (max_over_ranks(shared_.job, handle == nullptr ? 1 : 0) > 0)
    shared_.job.notices.emplace_back(
        "NCCL did not register the buffers, so these are the times without --register-buffers.");
  return {memory.release(), [=, this](std::byte* own) {
            if (comm_ != nullptr && handle != nullptr)
              settled(call_newer(local ? "ncclCommDeregister" : "ncclCommWindowDeregister", comm_,
                                 handle));
            release(own);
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
        "--nccl-proto.",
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
      return issue_point_to_point(call, stream);
  }
}

/// As PyTorch does these. NCCL has calls of its own for them only from 2.28.
void NcclCommunicator::issue_point_to_point(const backends::CommCall& call, cudaStream_t stream) {
  const bool paired = call.primitive == Primitive::sendrecv;
  const std::int64_t count = paired ? call.count : call.count / group_.size;
  const std::int64_t bytes = count * size_of(call.dtype);
  ncclResult_t status = ncclGroupStart();
  const auto send = [&](int shard, int peer) {
    if (status == ncclSuccess)
      status =
          ncclSend(call.from + shard * bytes, count, nccl_type(call.dtype), peer, comm_, stream);
  };
  const auto receive = [&](int shard, int peer) {
    if (status == ncclSuccess)
      status = ncclRecv(call.to + shard * bytes, count, nccl_type(call.dtype), peer, comm_, stream);
  };
  const bool everyone = call.primitive == Primitive::all_to_all;
  const bool root = group_.rank == call.root;
  for (int peer = 0; peer < group_.size; ++peer) {
    if (everyone || (root && call.primitive == Primitive::scatter)) send(peer, peer);
    if (everyone || (root && call.primitive == Primitive::gather)) receive(peer, peer);
  }
  if (call.primitive == Primitive::gather) send(0, call.root);
  if (call.primitive == Primitive::scatter) receive(0, call.root);
  if (paired && call.sends) send(0, call.destination(group_.rank, group_.size));
  if (paired && call.receives) receive(0, call.source(group_.rank, group_.size));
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

std::string nccl_version() {
  const int version = nccl_code();
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace overlap::cuda
