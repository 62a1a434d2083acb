#include "job/torchrun/bridge.h"

#include <sys/socket.h>

#include <array>
#include <cstring>

#include "job/torchrun/store.h"
#include "support/environment.h"
#include "support/files.h"
#include "support/json.h"
#include "support/text.h"

namespace overlap::torchrun {
namespace {

void start_server(const std::string& launch) {
  const std::filesystem::path server = library_folder() / "pmix-server";
  const std::string said = std::filesystem::exists(server)
                               ? output_of({server, launch})
                               : "this build lacks it. Install libpmix-dev, and build again";
  if (said == kReady) return;
  throw run_failure("cannot start the PMIx server that MPI needs under torchrun: {}.",
                    said.empty() ? "it died" : printable(said));
}

/// Waits until the server is there.
std::vector<std::string> variables_from_server(const std::string& launch) {
  const sockaddr_un address = server_address(launch);
  const Descriptor server(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  while (connect(server.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    if (errno != ECONNREFUSED && errno != EINTR)
      throw run_failure("cannot reach this node's PMIx server: {}.", std::strerror(errno));
    usleep(10'000);
  }
  if (!own_users_peer(server.get()))
    throw run_failure(
        "another user has the socket of this job's PMIx server. Change --master-port.");
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t got = 0; (got = read(server.get(), block.data(), block.size())) > 0;)
    text.append(block.data(), got);
  const Json all = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  const std::size_t own = integer_variable("LOCAL_RANK");
  if (!all.is_array() || own >= all.size())
    throw run_failure("this node's PMIx server ended before the ranks had started.");
  return all[own].get<std::vector<std::string>>();
}

}  // namespace

sockaddr_un server_address(const std::string& launch) {
  std::string identity = launch;
  for (const char* name : {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID",
                           "TORCHELASTIC_RESTART_COUNT", "GROUP_RANK"})
    identity += " " + variable(name);
  sockaddr_un address{.sun_family = AF_UNIX};
  // After a zero byte the name is abstract, and leaves no file behind.
  fmt::format_to(&address.sun_path[1], "overlap-{}-{:x}", geteuid(),
                 std::hash<std::string>()(identity));
  return address;
}

std::optional<pid_t> own_users_peer(int socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0 || peer.uid != geteuid())
    return std::nullopt;
  return peer.pid;
}

void join_job(int rank) {
  // A script under one torchrun may launch this program many times.
  const std::string launch = std::to_string(Store("launches").count(std::to_string(rank)));

  setenv("PMIX_MCA_gds", "hash", 1);  // the one layout that every version of PMIx reads
  setenv("PMIX_MCA_psec", "native", 1);
  if (integer_variable("LOCAL_RANK") == 0) start_server(launch);
  for (const std::string& line : variables_from_server(launch)) {
    const std::size_t equals = line.find('=');
    setenv(line.substr(0, equals).c_str(), line.substr(equals + 1).c_str(), 1);
  }
  // Open MPI 4 knows no such launcher, and would run each rank by itself.
  setenv("OMPI_MCA_ess", "pmi", 1);
  setenv("OMPI_MCA_schizo", "^orte", 1);
}

}  // namespace overlap::torchrun
