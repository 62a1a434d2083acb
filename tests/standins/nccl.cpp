// The stand-in for NCCL. Ranks must agree on each call's order, count, type and root.

#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "support/clock.h"
#include "tests/standins/nccl_wire.h"
#include "tests/standins/standin.h"

using namespace standin;

struct ncclComm {
  Wire wire;
  int rank;
  int ranks;
  std::string algorithm;
  std::string name;
  int max_ctas;
  int cta_policy = 0;
  std::atomic<ncclResult_t> background_error = ncclSuccess;
  bool aligns_gates = false;  ///< no fault is put into it
  /// Each queued kernel and each graph holds a copy.
  std::shared_ptr<int> in_use = std::make_shared<int>();
  std::function<void()> unqueued;  ///< of a call that returned ncclInProgress
  std::set<void*> registered;
  std::map<const char*, std::size_t> windows;  ///< those of `registered` that are symmetric
  bool on_one_host = true;
  std::set<int> connected;  ///< the peers that it has sent to
  std::int64_t own_bytes = 0;

  /// Where `start` lies in its window. Empty where it is in none.
  std::optional<std::size_t> window_offset(const void* start) const {
    for (const auto& [first, bytes] : windows) {
      if (start >= first && start < first + bytes) return static_cast<const char*>(start) - first;
    }
    return std::nullopt;
  }
};

namespace {

using Inputs = std::vector<std::string>;

struct Transfer : Wire::Parcel {
  ncclComm_t comm;
  cudaStream_t stream;
};

int group_depth = 0;
std::string last_error;
std::vector<Transfer> grouped;

std::string variable(const char* name) {
  return std::getenv(name) != nullptr ? std::getenv(name) : "";
}

int version() {
  return fault("old_nccl") ? 22105
         : fault("ancient_nccl")
             ? 21403
             : setting("STANDIN_NCCL", NCCL_VERSION_CODE) - (fault("other_nccl") ? 100 : 0);
}

ncclResult_t refuse_algorithm(const std::string& kernel) {
  last_error = "Error : no algorithm/protocol available for function " + kernel;
  return variable("NCCL_ALGO").empty() && variable("NCCL_PROTO").empty() ? ncclInternalError
                                                                         : ncclInvalidUsage;
}

Element element_of(ncclDataType_t type) {
  const std::array all{Element::of<std::int8_t>(),
                       Element::of<std::uint8_t>(),
                       Element::of<std::int32_t>(),
                       Element::of<std::uint32_t>(),
                       Element::of<std::int64_t>(),
                       Element::of<std::uint64_t>(),
                       Element::of<overlap::kernels::Half>(),
                       Element::of<float>(),
                       Element::of<double>(),
                       Element::of<overlap::kernels::BFloat16>()};
  static_assert(ncclFloat16 == 6 && ncclBfloat16 == 9);
  return all.at(type);
}

/// Shares `input` among the ranks, who must all be in the same call.
std::optional<Inputs> share(ncclComm_t comm, const std::string& call,
                            const std::function<std::string()>& input) {
  for (const std::string& other : comm->wire.exchange(call).value_or(Inputs{})) {
    if (other != call)
      violation(std::string("ranks disagree: ").append(call).append(" and ").append(other));
  }
  return comm->wire.exchange(input());
}

/// How a call is done. The last two come before any algorithm is chosen.
enum class Path { kernel, symmetric_kernel, copy_engines };

/// Sends take a power of two, and a lone rank has no peer to limit them.
int ctas_of(ncclComm_t comm, const std::string& kernel) {
  const int limit = comm->max_ctas > 0 && !fault("tuner_plugin") ? comm->max_ctas : 64;
  if (kernel != "SendRecv") return std::min(limit, 24);
  return static_cast<int>(std::bit_ceil<unsigned>(std::min(limit, comm->ranks == 1 ? 64 : 32)));
}

/// Queues the work that does `body`.
ncclResult_t launch(ncclComm_t comm, cudaStream_t stream, const std::string& kernel,
                    const std::string& signature, const std::function<void()>& body,
                    std::int64_t queue_bytes = 0, Path path = Path::kernel) {
  require(!comm->unqueued, "a call while the last is still in progress");
  if (path == Path::kernel && kernel != "SendRecv") {
    if (comm->algorithm == "Tree" && kernel != "AllReduce" && version() >= 22400)
      return refuse_algorithm(kernel);
    if (comm->algorithm == "Ring" && fault("refused_algorithm")) return refuse_algorithm(kernel);
  }
  load_lazily(comm->name + kernel + signature);
  const bool fails = !comm->aligns_gates && fault("background_error");
  const bool hangs = fails || (!comm->aligns_gates && fault("hang"));
  // So that a tuner has something to find.
  const bool slow = (comm->max_ctas != 8 && fault("wants_8_ctas")) ||
                    (path != Path::copy_engines && fault("wants_copy_engines"));
  const int slow_us = !comm->aligns_gates && slow ? 20'000 : 0;
  const auto run = [=, held = comm->in_use] {
    usleep(slow_us);
    if (fails) comm->background_error = ncclRemoteError;
    while (hangs && !comm->wire.aborted) usleep(1000);
    body();
  };
  const Work work{path == Path::copy_engines ? Work::Kind::copy : Work::Kind::driver_kernel,
                  (path == Path::kernel ? "ncclDevKernel_" : "ncclSymkDevKernel_") + kernel,
                  run,
                  queue_bytes,
                  comm->aligns_gates,
                  ctas_of(comm, kernel)};
  comm->unqueued = [=] { enqueue(stream, work); };
  if (variable("NCCL_COMM_BLOCKING") == "0") return ncclInProgress;
  std::exchange(comm->unqueued, {})();
  return ncclSuccess;
}

/// The path of a call whose buffers may be in windows. `may_copy` is for those with a form for the
/// copy engines.
Path path_of(ncclComm_t comm, const void* send, const void* receive, bool has_symmetric_kernel,
             bool may_copy) {
  if (!comm->window_offset(send) || !comm->window_offset(receive)) return Path::kernel;
  if (may_copy && comm->cta_policy == 2) return Path::copy_engines;
  return has_symmetric_kernel ? Path::symmetric_kernel : Path::kernel;
}

struct Collective {
  const char* kernel;
  const void* send;
  void* receive;
  std::size_t count;
  ncclDataType_t type;
  int op = -1;
  int root = -1;
  int send_shards = 1;  ///< 0 where this rank's buffer is not used
  int receive_shards = 1;

  /// Element `first + i` of every input, folded into element `i` of the output.
  void reduce(const Inputs& inputs, std::size_t first) const {
    const Element element = element_of(type);
    const auto ranks = static_cast<double>(inputs.size());
    const double scale = op == ncclAvg && !element.integral ? element.rounded(1 / ranks) : 1;
    for (std::size_t i = 0; i < count; ++i) {
      double result = 0;
      for (const std::string& input : inputs) {
        const double term = element.rounded(element.read(input.data(), first + i) * scale);
        if (&input == inputs.data()) {
          result = term;
        } else if (op == ncclMin || op == ncclMax) {
          result = op == ncclMin ? std::min(result, term) : std::max(result, term);
        } else {
          result = element.rounded(op == ncclProd ? result * term : result + term);
        }
      }
      element.write(receive, i, op == ncclAvg && element.integral ? result / ranks : result);
    }
  }

  ncclResult_t issue(ncclComm_t comm, cudaStream_t stream) {
    if (root >= comm->ranks) return ncclInvalidArgument;
    if (count == 0) return ncclSuccess;
    if (!comm->aligns_gates && fault("wrong_count")) --count;
    const std::size_t bytes = count * element_of(type).bytes;
    require_device_memory(send, bytes * send_shards, "NCCL's send buffer");
    require_device_memory(receive, bytes * receive_shards, "NCCL's receive buffer");
    const auto* from = static_cast<const char*>(send);
    auto* to = static_cast<char*>(receive);
    if (from < to + bytes * receive_shards && to < from + bytes * send_shards &&
        send_shards * receive_shards > 0) {
      require(from + (send_shards > 1 ? comm->rank * bytes : 0) ==
                  to + (receive_shards > 1 ? comm->rank * bytes : 0),
              "NCCL's buffers overlap, but not as its in-place form needs");
    }
    std::string signature;
    for (const auto part : {static_cast<long>(count), long{type}, long{op}, long{root}})
      signature += " " + std::to_string(part);
    const bool gathers = std::string_view(kernel) == "AllGather";
    const bool sums = root < 0 && op == ncclSum &&
                      (type == ncclFloat16 || type == ncclFloat32 || type == ncclBfloat16);
    const Path path = path_of(comm, send, receive, gathers || sums, gathers);
    // Peers find each other's buffers at the same place in their windows.
    if (path != Path::kernel)
      signature += " at " + std::to_string(*comm->window_offset(gathers ? receive : send));
    const bool corrupts =
        !comm->aligns_gates &&
        (fault("flipped_bit") || (is_capturing(stream) && fault("flipped_bit_in_graphs")));
    return launch(
        comm, stream, kernel, signature,
        [=, *this] {
          const auto shared = share(comm, kernel + signature,
                                    [&] { return std::string(from, bytes * send_shards); });
          if (!shared || receive_shards == 0) return;
          const Inputs& inputs = *shared;
          if (op >= 0) reduce(inputs, send_shards > 1 ? comm->rank * count : 0);
          for (int shard = 0; op < 0 && shard < receive_shards; ++shard)
            inputs[root >= 0 ? root : shard].copy(to + shard * bytes, bytes);
          if (corrupts) to[bytes / 2] ^= 1;
        },
        0, path);
  }
};

ncclResult_t add_transfer(const Transfer& transfer) {
  require(group_depth > 0, "a send or a receive outside a group can deadlock");
  if (transfer.peer < 0 || transfer.peer >= transfer.comm->ranks) return ncclInvalidArgument;
  require_device_memory(transfer.data, transfer.bytes, "a send or a receive");
  grouped.push_back(transfer);
  return ncclSuccess;
}

/// A connection takes memory when it is first used.
ncclResult_t launch_transfers(const std::vector<Transfer>& transfers, Path path) {
  ncclComm_t comm = transfers[0].comm;
  for (const Transfer& transfer : transfers) {
    if (!transfer.is_send || transfer.peer == comm->rank ||
        !comm->connected.insert(transfer.peer).second)
      continue;
    const std::int64_t bytes = setting("STANDIN_MEMORY_MIB", 2048) * std::int64_t{1 << 20} / 128;
    if (!reserve_memory(bytes)) return ncclUnhandledCudaError;
    comm->own_bytes += bytes;
  }
  return launch(
      comm, transfers[0].stream, "SendRecv", " " + std::to_string(transfers[0].bytes),
      [=] {
        comm->wire.pass({transfers.begin(), transfers.end()});
      },
      32 * std::ssize(transfers), path);
}

/// NCCL's own all-to-all, gather or scatter. A root of -1 is every rank. Off the copy engines,
/// these are sends and receives too.
ncclResult_t exchange(const void* send, void* receive, std::size_t bytes, int sending_root,
                      int receiving_root, ncclComm_t comm, cudaStream_t stream) {
  require(version() >= 22800, "a call that this NCCL does not have");
  if (bytes == 0) return ncclSuccess;
  standin::log("a native exchange");
  const auto takes_part = [](int root, int rank) { return root < 0 || root == rank; };
  std::vector<Transfer> transfers;
  char* from = static_cast<char*>(const_cast<void*>(send));
  char* to = static_cast<char*>(receive);
  for (int peer = 0; peer < comm->ranks; ++peer) {
    if (takes_part(sending_root, comm->rank) && takes_part(receiving_root, peer))
      transfers.push_back({{true, std::exchange(from, from + bytes), bytes, peer}, comm, stream});
    if (takes_part(sending_root, peer) && takes_part(receiving_root, comm->rank))
      transfers.push_back({{false, std::exchange(to, to + bytes), bytes, peer}, comm, stream});
  }
  for (const Transfer& transfer : transfers)
    require_device_memory(transfer.data, bytes, "a shard of an exchange");
  return launch_transfers(transfers, path_of(comm, send, receive, false, true));
}

}  // namespace

ncclResult_t ncclGetVersion(int* version) {
  *version = ::version();
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "remote process exited or there was a network error"
                                   : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  std::snprintf(uniqueId->internal, sizeof uniqueId->internal, "/nccl-standin-%d-%ld", getpid(),
                overlap::now_ns());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  require(config->magic == 0xcafebeef, "a config that NCCL_CONFIG_INITIALIZER did not make");
  if (config->minCTAs > config->maxCTAs || rank >= nranks) return ncclInvalidArgument;
  auto* made = new ncclComm{{commId.internal, rank, nranks},
                            rank,
                            nranks,
                            variable("NCCL_ALGO"),
                            commId.internal,
                            config->maxCTAs};
  made->aligns_gates = config->maxCTAs == 1;
#if NCCL_VERSION_CODE >= 22700
  if (version() >= 22700) made->cta_policy = std::max(config->CTAPolicy, 0);
#endif
  made->on_one_host = variable("NCCL_HOSTID").empty();
  // The real one logs to standard output.
  if (!variable("NCCL_DEBUG").empty()) {
    std::printf("NCCL version %d\n", version());
    std::fflush(stdout);
  }
  const Inputs gpus = *made->wire.exchange(variable("NCCL_HOSTID") + "/" +
                                           std::to_string(physical_gpu(current_device())));
  if (std::set(gpus.begin(), gpus.end()).size() < gpus.size()) {
    delete made;
    return ncclInvalidUsage;
  }
  standin::log("communicator of " + std::to_string(nranks) + ", maxCTAs " +
               std::to_string(config->maxCTAs) + ", algorithm " + made->algorithm + ", protocol " +
               variable("NCCL_PROTO") + ", policy " + std::to_string(made->cta_policy));
  *comm = made;
  return variable("NCCL_COMM_BLOCKING") == "0" ? ncclInProgress : ncclSuccess;
}

/// As NCCL does, it waits for every graph that holds one of its kernels to be destroyed.
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  require(comm->wire.aborted || comm->registered.empty(),
          "a communicator goes before the buffers that it registered");
  while (comm->in_use.use_count() > 1) usleep(100);
  reserve_memory(-comm->own_bytes);
  delete comm;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->wire.aborted = true;
  return ncclCommDestroy(comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  if (comm->unqueued) std::exchange(comm->unqueued, {})();
  *asyncError = comm->background_error;
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  return Collective{"AllReduce", sendbuff, recvbuff, count, datatype, op}.issue(comm, stream);
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  return Collective{"AllGather", sendbuff, recvbuff, sendcount, datatype, -1, -1, 1, comm->ranks}
      .issue(comm, stream);
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return Collective{"ReduceScatter", sendbuff, recvbuff, recvcount, datatype, op, -1, comm->ranks}
      .issue(comm, stream);
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return Collective{"Broadcast", sendbuff, recvbuff, count, datatype, -1, root, comm->rank == root}
      .issue(comm, stream);
}

ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return Collective{"Reduce", sendbuff, recvbuff, count, datatype, op, root, 1, comm->rank == root}
      .issue(comm, stream);
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add_transfer({{true, static_cast<char*>(const_cast<void*>(sendbuff)),
                        count * element_of(datatype).bytes, peer},
                       comm,
                       stream});
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add_transfer(
      {{false, static_cast<char*>(recvbuff), count * element_of(datatype).bytes, peer},
       comm,
       stream});
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

/// Only sends and receives wait for this. Collectives in a group are queued as they come.
ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) return ncclInvalidUsage;
  if (--group_depth > 0 || grouped.empty()) return ncclSuccess;
  return launch_transfers(std::exchange(grouped, {}), Path::kernel);
}

// Older headers lack some of these.
extern "C" {

ncclResult_t ncclAlltoAll(const void* sendbuff, void* recvbuff, size_t count,
                          ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  return exchange(sendbuff, recvbuff, count * element_of(datatype).bytes, -1, -1, comm, stream);
}

ncclResult_t ncclGather(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        int root, ncclComm_t comm, cudaStream_t stream) {
  return exchange(sendbuff, recvbuff, count * element_of(datatype).bytes, -1, root, comm, stream);
}

ncclResult_t ncclScatter(const void* sendbuff, void* recvbuff, size_t count,
                         ncclDataType_t datatype, int root, ncclComm_t comm, cudaStream_t stream) {
  return exchange(sendbuff, recvbuff, count * element_of(datatype).bytes, root, -1, comm, stream);
}

ncclResult_t ncclMemAlloc(void** ptr, size_t size) {
  return cudaMalloc(ptr, size) == cudaSuccess ? ncclSuccess : ncclUnhandledCudaError;
}

ncclResult_t ncclMemFree(void* ptr) {
  cudaFree(ptr);
  return ncclSuccess;
}

ncclResult_t ncclCommRegister(ncclComm_t comm, void* buff, size_t size, void** handle) {
  require_device_memory(buff, size, "a registration");
  standin::log("registered");
  *handle = variable("NCCL_LOCAL_REGISTER") == "0" ? nullptr : *comm->registered.insert(buff).first;
  return ncclSuccess;
}

ncclResult_t ncclCommDeregister(ncclComm_t comm, void* handle) {
  return comm->registered.erase(handle) == 1 ? ncclSuccess : ncclInvalidUsage;
}

#if NCCL_VERSION_CODE >= 22700
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buff, size_t size, ncclWindow_t* win,
                                    int winFlags) {
  require(winFlags == NCCL_WIN_COLL_SYMMETRIC, "a window that collectives cannot use");
  const Inputs sizes = *comm->wire.exchange(std::to_string(size));
  require(std::set(sizes.begin(), sizes.end()).size() == 1, "a symmetric window of several sizes");
  // Without peer access among all ranks, it registers the memory locally and says nothing.
  if (comm->on_one_host && !fault("no_peer_access")) {
    comm->windows[static_cast<const char*>(buff)] = size;
    standin::log("a window");
  }
  return ncclCommRegister(comm, buff, size, reinterpret_cast<void**>(win));
}

ncclResult_t ncclCommWindowDeregister(ncclComm_t comm, ncclWindow_t win) {
  comm->windows.erase(reinterpret_cast<const char*>(win));
  return ncclCommDeregister(comm, win);
}
#endif

}  // extern "C"
