// A plug-in that misbehaves in the way that ODD_PLUGIN names.

#include <mpi.h>
#include <overlap/plugin.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace {

bool asked(std::string_view way) {
  const char* given = std::getenv("ODD_PLUGIN");
  return given != nullptr && given == way;
}

/// A broadcast from rank 0.
const char* run(const overlap_call* call) {
  static int calls = 0;
  ++calls;
  if (asked("printing") && calls == 1) std::printf("odd: rank %d is called\n", call->rank);
  if (asked("failing") && call->rank == 1) return "the plug-in's own words";
  const int bytes = static_cast<int>(call->count * call->element_bytes);
  MPI_Comm comm = *static_cast<MPI_Comm*>(call->communicator);
  auto* out = static_cast<char*>(call->receive);
  for (int i = 0; call->rank == 0 && i < bytes; ++i)
    out[i] = static_cast<const char*>(call->send)[i];
  MPI_Bcast(out, bytes, MPI_BYTE, 0, comm);
  // Its first call is the one that is checked alone.
  const bool corrupts = asked("corrupting") || (asked("corrupting_later") && calls > 1);
  if (corrupts && call->rank == 1) out[bytes / 2] ^= 1;
  while (asked("stuck") && call->rank == 1 && calls > 5) pause();
  return nullptr;
}

}  // namespace

const overlap_plugin* overlap_plugin_entry() {
  if (asked("printing")) std::puts("odd: loaded");
  const char* name = asked("duplicate") ? "all_reduce" : asked("path") ? "../odd" : "odd";
  static const overlap_collective collective{name, nullptr, "broadcast", "cpu", nullptr, run};
  static const overlap_plugin plugin{OVERLAP_PLUGIN_VERSION + (asked("newer") ? 1 : 0), 1,
                                     &collective};
  return &plugin;
}
