// The test passes elements of two bytes, and never MPI_IN_PLACE.

#include <mpi.h>

#include "tests/calls/recorder.h"

namespace {

int note(const void* from, std::int64_t sent, const void* to, std::int64_t received,
         MPI_Request* request) {
  if (sent != 0) recording.reads(from, 2 * sent);
  if (received != 0) recording.writes(to, 2 * received);
  *request = MPI_REQUEST_NULL;
  return MPI_SUCCESS;
}

std::int64_t for_all(int count) { return std::int64_t{count} * recording.ranks; }
std::int64_t on(int root, std::int64_t count) { return root == recording.rank ? count : 0; }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,readability-named-parameter)
int MPI_Iallreduce(const void* from, void* to, int n, MPI_Datatype, MPI_Op, MPI_Comm,
                   MPI_Request* request) {
  return note(from, n, to, n, request);
}
int MPI_Ireduce(const void* from, void* to, int n, MPI_Datatype, MPI_Op, int root, MPI_Comm,
                MPI_Request* request) {
  return note(from, n, to, on(root, n), request);
}
int MPI_Ibcast(void* data, int n, MPI_Datatype, int root, MPI_Comm, MPI_Request* request) {
  return note(data, on(root, n), data, n - on(root, n), request);
}
int MPI_Isend(const void* from, int n, MPI_Datatype, int peer, int, MPI_Comm,
              MPI_Request* request) {
  return note(from, peer == MPI_PROC_NULL ? 0 : n, nullptr, 0, request);
}
int MPI_Irecv(void* to, int n, MPI_Datatype, int peer, int, MPI_Comm, MPI_Request* request) {
  return note(nullptr, 0, to, peer == MPI_PROC_NULL ? 0 : n, request);
}
int MPI_Iallgather(const void* from, int n, MPI_Datatype, void* to, int m, MPI_Datatype, MPI_Comm,
                   MPI_Request* request) {
  return note(from, n, to, for_all(m), request);
}
int MPI_Ialltoall(const void* from, int n, MPI_Datatype, void* to, int m, MPI_Datatype, MPI_Comm,
                  MPI_Request* request) {
  return note(from, for_all(n), to, for_all(m), request);
}
int MPI_Igather(const void* from, int n, MPI_Datatype, void* to, int m, MPI_Datatype, int root,
                MPI_Comm, MPI_Request* request) {
  return note(from, n, to, on(root, for_all(m)), request);
}
int MPI_Iscatter(const void* from, int n, MPI_Datatype, void* to, int m, MPI_Datatype, int root,
                 MPI_Comm, MPI_Request* request) {
  return note(from, on(root, for_all(n)), to, m, request);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name,readability-named-parameter)
