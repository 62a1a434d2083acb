// The test passes elements of two bytes.

#include <nccl.h>

#include "tests/calls/recorder.h"

namespace {

ncclResult_t note_nccl(const void* from, std::size_t sent, const void* to, std::size_t received) {
  if (sent != 0) recording.reads(from, static_cast<std::int64_t>(2 * sent));
  if (received != 0) recording.writes(to, static_cast<std::int64_t>(2 * received));
  return ncclSuccess;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,readability-named-parameter)
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int, ncclUniqueId, int, ncclConfig_t*) {
  *comm = nullptr;
  return ncclSuccess;
}
ncclResult_t ncclGroupStart() { return ncclSuccess; }
ncclResult_t ncclGroupEnd() { return ncclSuccess; }
ncclResult_t ncclAllReduce(const void* from, void* to, size_t n, ncclDataType_t, ncclRedOp_t,
                           ncclComm_t, cudaStream_t) {
  return note_nccl(from, n, to, n);
}
ncclResult_t ncclReduce(const void* from, void* to, size_t n, ncclDataType_t, ncclRedOp_t, int root,
                        ncclComm_t, cudaStream_t) {
  return note_nccl(from, n, to, root == recording.rank ? n : 0);
}
ncclResult_t ncclBroadcast(const void* from, void* to, size_t n, ncclDataType_t, int root,
                           ncclComm_t, cudaStream_t) {
  return note_nccl(from, root == recording.rank ? n : 0, to, n);
}
ncclResult_t ncclAllGather(const void* from, void* to, size_t n, ncclDataType_t, ncclComm_t,
                           cudaStream_t) {
  return note_nccl(from, n, to, n * recording.ranks);
}
ncclResult_t ncclReduceScatter(const void* from, void* to, size_t n, ncclDataType_t, ncclRedOp_t,
                               ncclComm_t, cudaStream_t) {
  return note_nccl(from, n * recording.ranks, to, n);
}
extern "C" ncclResult_t ncclAlltoAll(const void* from, void* to, size_t n, ncclDataType_t,
                                     ncclComm_t, cudaStream_t) {
  return note_nccl(from, n * recording.ranks, to, n * recording.ranks);
}
extern "C" ncclResult_t ncclGather(const void* from, void* to, size_t n, ncclDataType_t, int root,
                                   ncclComm_t, cudaStream_t) {
  return note_nccl(from, n, to, root == recording.rank ? n * recording.ranks : 0);
}
extern "C" ncclResult_t ncclScatter(const void* from, void* to, size_t n, ncclDataType_t, int root,
                                    ncclComm_t, cudaStream_t) {
  return note_nccl(from, root == recording.rank ? n * recording.ranks : 0, to, n);
}
ncclResult_t ncclSend(const void* from, size_t n, ncclDataType_t, int, ncclComm_t, cudaStream_t) {
  return note_nccl(from, n, nullptr, 0);
}
ncclResult_t ncclRecv(void* to, size_t n, ncclDataType_t, int, ncclComm_t, cudaStream_t) {
  return note_nccl(nullptr, 0, to, n);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,readability-named-parameter)
