#include "job/mpi_job.h"

#include <unistd.h>

#include <array>
#include <climits>
#include <cstdlib>
#include <numeric>

#include "job/host.h"
#include "job/torchrun/bridge.h"
#include "support/environment.h"
#include "support/text.h"

namespace overlap {

MpiJob::MpiJob(const Launcher& launcher, double timeout, Callers callers)
    : watchdog_(launcher, timeout) {
  timeout_s = timeout;
  if (launcher.name == "none" || launcher.name == "torchrun") forget_outer_launchers();
  if (launcher.name == "torchrun" && launcher.size > 1) {
    try {
      torchrun::join_job(launcher.rank);
    } catch (const Error& error) {
      // One rank speaks for its node, and torchrun then ends the others.
      if (integer_variable("LOCAL_RANK") != 0) sleep(2);
      fail(error);
    }
  } else if (launcher.name == "none" || launcher.name == "torchrun") {
    setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);  // no daemon
  }
  int offered = 0;
  MPI_Init_thread(nullptr, nullptr, static_cast<int>(callers), &offered);
  if (offered < std::min<int>(static_cast<int>(callers), MPI_THREAD_SERIALIZED))
    fail(run_failure("this MPI lacks MPI_THREAD_SERIALIZED"));
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  check(MPI_Comm_dup(MPI_COMM_WORLD, &all_));
  MPI_Comm_rank(all_, &rank);
  MPI_Comm_size(all_, &size);
  check(MPI_Comm_split_type(all_, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &on_host_));
  MPI_Comm_rank(on_host_, &local_rank);
  MPI_Comm_size(on_host_, &local_size);
  host = host_name();
  std::vector<std::string> for_first = gather_to(0, host);
  std::vector<std::string> for_last = gather_to(size - 1, host);
  watchdog_.connect(*this, rank == 0 ? std::move(for_first) : std::move(for_last));
  watchdog_.set_phase("starting");
}

MpiJob::~MpiJob() {
  watchdog_.set_subject("");
  watchdog_.set_phase("ending");
  MPI_Barrier(all_);
  watchdog_.disconnect();
  MPI_Finalize();
}

std::string MpiJob::library_version() {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> text{};
  int length = 0;
  MPI_Get_library_version(text.data(), &length);
  return split(split(text.data(), ',')[0], '\n')[0];
}

void MpiJob::check(int status) {
  watchdog_.note_progress();
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  fail(run_failure("MPI failed: {}", text.data()));
}

void MpiJob::barrier() {
  watchdog_.note_meeting();
  check(MPI_Barrier(all_));
}

void MpiJob::reduce(std::span<double> values, MPI_Op op) {
  watchdog_.note_meeting();
  check(MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_DOUBLE, op,
                      all_));
}

std::string MpiJob::broadcast(std::string bytes, int root) {
  watchdog_.note_meeting();
  int length = static_cast<int>(bytes.size());
  check(MPI_Bcast(&length, 1, MPI_INT, root, all_));
  bytes.resize(length);
  check(MPI_Bcast(bytes.data(), length, MPI_CHAR, root, all_));
  return bytes;
}

template <class Exchange>
std::vector<std::string> MpiJob::collect(const std::vector<int>& lengths, Exchange exchange) {
  const std::int64_t total = std::accumulate(lengths.begin(), lengths.end(), std::int64_t{0});
  if (total > INT_MAX)
    fail(run_failure("the ranks' samples add up to more than 2 GiB. Lower --rounds."));
  std::vector<int> offsets(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), offsets.begin(), 0);
  std::string joined(total, '\0');
  check(exchange(joined.data(), offsets.data()));
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < lengths.size(); ++i)
    parts.push_back(joined.substr(offsets[i], lengths[i]));
  return parts;
}

std::vector<std::string> MpiJob::gather_to(int root, std::string_view bytes) {
  watchdog_.note_meeting();
  const int length = static_cast<int>(bytes.size());
  std::vector<int> lengths(rank == root ? size : 0);
  check(MPI_Gather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, root, all_));
  return collect(lengths, [&](char* joined, const int* offsets) {
    return MPI_Gatherv(bytes.data(), length, MPI_CHAR, joined, lengths.data(), offsets, MPI_CHAR,
                       root, all_);
  });
}

std::vector<std::string> MpiJob::share_on_host(std::string_view bytes) {
  watchdog_.note_meeting();
  const int length = static_cast<int>(bytes.size());
  std::vector<int> lengths(local_size);
  check(MPI_Allgather(&length, 1, MPI_INT, lengths.data(), 1, MPI_INT, on_host_));
  return collect(lengths, [&](char* joined, const int* offsets) {
    return MPI_Allgatherv(bytes.data(), length, MPI_CHAR, joined, lengths.data(), offsets, MPI_CHAR,
                          on_host_);
  });
}

void MpiJob::send(int to, std::string_view bytes) {
  check(MPI_Send(bytes.data(), static_cast<int>(bytes.size()), MPI_CHAR, to, 0, all_));
}

std::string MpiJob::receive(int from) {
  MPI_Status status;
  check(MPI_Probe(from, 0, all_, &status));
  int length = 0;
  MPI_Get_count(&status, MPI_CHAR, &length);
  std::string bytes(length, '\0');
  check(MPI_Recv(bytes.data(), length, MPI_CHAR, from, 0, all_, MPI_STATUS_IGNORE));
  return bytes;
}

}  // namespace overlap
