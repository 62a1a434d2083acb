// The PMIx server of one torchrun node: see ../bridge.h. It lives until that node's ranks are gone.
// usage: pmix-server LAUNCH

#include <pmix.h>
#include <pmix_server.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <mutex>
#include <set>
#include <thread>

#include "job/host.h"
#include "job/torchrun/bridge.h"
#include "job/torchrun/server/connections.h"
#include "job/torchrun/store.h"
#include "support/clock.h"
#include "support/environment.h"
#include "support/files.h"
#include "support/json.h"
#include "support/text.h"

namespace overlap::torchrun {
namespace {

/// PMIx's hooks take no argument of ours, so this is global.
struct Node {
  const int index = integer_variable("GROUP_RANK");
  const int nodes = integer_variable("GROUP_WORLD_SIZE");
  const int first_rank = integer_variable("RANK");
  const int ranks = integer_variable("LOCAL_WORLD_SIZE");
  std::string launch;
  std::string folder;
  std::atomic<bool> serving = false, aborted = false;
  std::atomic<int> fences = 0, finalized = 0;
  std::mutex mutex;
  std::set<pid_t> processes{getppid()};
} node;

std::vector<std::string> from_all_nodes(const std::string& key, const std::string& own) {
  Store store(node.launch);
  store.set(fmt::format("{}/{}", key, node.index), own);
  std::vector<std::string> all(node.nodes);
  for (int other = 0; other < node.nodes; ++other)
    all[other] = store.get(fmt::format("{}/{}", key, other));
  return all;
}

pmix_server_module_t hooks() {
  pmix_server_module_t module{};
  module.fence_nb = [](const pmix_proc_t*, size_t, const pmix_info_t*, size_t, char* data,
                       size_t size, pmix_modex_cbfunc_t done, void* context) {
    std::thread([=, key = fmt::format("fence/{}", node.fences++),
                 own = std::string(data, data + size)] {
      try {
        auto* all = new std::string(join(from_all_nodes(key, own), ""));
        done(
            PMIX_SUCCESS, all->data(), all->size(), context,
            [](void* text) { delete static_cast<std::string*>(text); }, all);
      } catch (const Error&) {
        done(PMIX_ERR_UNREACH, nullptr, 0, context, nullptr, nullptr);
      }
    }).detach();
    return pmix_status_t{PMIX_SUCCESS};
  };
  module.client_finalized = [](const pmix_proc_t*, void*, pmix_op_cbfunc_t, void*) {
    ++node.finalized;
    return pmix_status_t{PMIX_OPERATION_SUCCEEDED};
  };
  module.abort = [](const pmix_proc_t*, void*, int, const char*, pmix_proc_t*, size_t,
                    pmix_op_cbfunc_t done, void* context) {
    node.aborted = true;
    done(PMIX_SUCCESS, context);
    return pmix_status_t{PMIX_SUCCESS};
  };
  // Without this hook PMIx drops the ranks' requests to clean up, and /dev/shm fills.
  module.job_control = [](const pmix_proc_t*, const pmix_proc_t*, size_t, const pmix_info_t*,
                          size_t, pmix_info_cbfunc_t,
                          void*) { return pmix_status_t{PMIX_ERR_NOT_SUPPORTED}; };
  return module;
}

void require_done(pmix_status_t status, const char* doing) {
  if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED)
    throw run_failure("PMIx failed {}: {}", doing, PMIx_Error_string(status));
}

struct Facts {
  std::vector<pmix_info_t> all;

  void add(const char* key, const std::string& text) {
    PMIx_Info_load(&all.emplace_back(), key, text.c_str(), PMIX_STRING);
  }
  void add(const char* key, std::uint32_t number) {
    PMIx_Info_load(&all.emplace_back(), key, &number, PMIX_UINT32);
  }
};

/// Two agents on one host count as two nodes, which need two names.
std::vector<std::string> node_names() {
  std::vector<std::string> names = from_all_nodes("host", host_name());
  std::set<std::string> taken;
  for (int i = 0; i < node.nodes; ++i) {
    if (!taken.insert(names[i]).second) names[i] = fmt::format("agent{}-{}", i, names[i]);
  }
  return names;
}

Facts job_facts(const std::vector<std::string>& names) {
  std::vector<std::string> own(node.ranks);
  for (int i = 0; i < node.ranks; ++i) own[i] = std::to_string(node.first_rank + i);
  Facts facts;
  for (const char* key : {PMIX_UNIV_SIZE, PMIX_JOB_SIZE, PMIX_MAX_PROCS})
    facts.add(key, integer_variable("WORLD_SIZE"));
  facts.add(PMIX_NUM_NODES, node.nodes);
  facts.add(PMIX_LOCAL_SIZE, node.ranks);
  facts.add(PMIX_LOCAL_PEERS, join(own, ","));
  facts.add(PMIX_APPNUM, 0);
  facts.add(PMIX_JOB_NUM_APPS, 1);
  facts.add(PMIX_TMPDIR, node.folder);
  facts.add(PMIX_NSDIR, node.folder);
  char* map = nullptr;
  require_done(PMIx_generate_regex(join(names, ",").c_str(), &map), "to list the nodes");
  PMIx_Info_load(&facts.all.emplace_back(), PMIX_NODE_MAP, map, PMIX_REGEX);
  require_done(PMIx_generate_ppn(join(from_all_nodes("ranks", join(own, ",")), ";").c_str(), &map),
               "to list the ranks");
  PMIx_Info_load(&facts.all.emplace_back(), PMIX_PROC_MAP, map, PMIX_REGEX);
  return facts;
}

/// Returns each rank's variables.
Json start_serving() {
  const std::vector<std::string> names = node_names();
  Facts own;
  own.add(PMIX_SERVER_TMPDIR, node.folder);
  own.add(PMIX_HOSTNAME, names[node.index]);
  static pmix_server_module_t module = hooks();
  require_done(PMIx_server_init(&module, own.all.data(), own.all.size()), "to start");
  node.serving = true;

  // Open MPI names its shared memory after the job, so no two jobs may have one name.
  std::string name = from_all_nodes("name", std::filesystem::path(node.folder).filename())[0];
  std::erase(name, '/');  // it comes from the store, and becomes part of paths
  pmix_proc_t process{};
  name.copy(process.nspace, PMIX_MAX_NSLEN);
  Facts facts = job_facts(names);
  require_done(PMIx_server_register_nspace(process.nspace, node.ranks, facts.all.data(),
                                           facts.all.size(), nullptr, nullptr),
               "to register the job");
  Json all = Json::array();
  for (int rank = node.first_rank; rank < node.first_rank + node.ranks; ++rank) {
    process.rank = rank;
    require_done(
        PMIx_server_register_client(&process, geteuid(), getegid(), nullptr, nullptr, nullptr),
        "to register a rank");
    char** variables = nullptr;
    require_done(PMIx_server_setup_fork(&process, &variables), "to prepare a rank");
    std::vector<std::string> lines;
    while (*variables != nullptr) lines.emplace_back(*variables++);
    // Open MPI names shared memory after the real host, so a second agent there needs its own
    // place.
    for (const char* transport : {"vader", "sm"}) {
      if (names[node.index] != host_name())
        lines.push_back(
            fmt::format("OMPI_MCA_btl_{}_backing_directory={}", transport, node.folder));
    }
    all.push_back(lines);
  }
  return all;
}

Descriptor listen_for_ranks() {
  const sockaddr_un address = server_address(node.launch);
  Descriptor listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0)
    throw run_failure("it cannot open its socket: {}", std::strerror(errno));
  return listener;
}

void greet_ranks(const Descriptor& listener, const std::string& variables) {
  for (int greeted = 0; greeted < node.ranks;) {
    const Descriptor rank(accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC));
    if (!rank && errno != EINTR && errno != ECONNABORTED) return;
    const std::optional<pid_t> process = own_users_peer(rank.get());
    if (!process || *process <= 0) continue;
    {
      const std::scoped_lock lock(node.mutex);
      node.processes.insert(*process);
    }
    write_all(rank.get(), variables);
    ++greeted;
  }
}

bool has_ended(pid_t process) {
  const std::string status = read_system_file(fmt::format("/proc/{}/stat", process));
  return status.empty() || status.substr(status.rfind(')')).starts_with(") Z");
}

/// torchrun would wait half a minute for a rank that is stopped, so once one has failed, and the
/// watchdogs have had their say, the others are ended here.
void outlive_ranks() {
  constexpr double grace_s = 4;
  for (std::int64_t failed_ns = 0;; usleep(50'000)) {
    const std::scoped_lock lock(node.mutex);
    const bool lost = std::erase_if(node.processes, has_ended) > 0 && node.finalized < node.ranks;
    if (node.processes.empty()) return;
    if ((lost || node.aborted) && failed_ns == 0) failed_ns = now_ns();
    if (failed_ns == 0 || seconds_since(failed_ns) < grace_s) continue;
    for (const pid_t process : node.processes) kill(process, SIGKILL);
    return;
  }
}

void say_last(std::string_view text) {
  fmt::print("{}", text);
  std::fflush(stdout);
  dup2(STDERR_FILENO, STDOUT_FILENO);
}

}  // namespace
}  // namespace overlap::torchrun

/// Takes the place of the C library's, for PMIx. That reads a new connection's greeting on its only
/// thread and without a time-out, so one idle connection to its port would stop the whole job. It
/// has no way to refuse one, and stops listening if `accept` fails. So for any but a rank's, it
/// gets a socket that has been closed from the other end.
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
extern "C" int accept(int listener, sockaddr* address, socklen_t* size) {
  using namespace overlap::torchrun;
  const int connection = accept4(listener, address, size, 0);
  if (connection < 0) return connection;
  const std::scoped_lock lock(node.mutex);
  if (comes_from(connection, node.processes)) return connection;
  close(connection);
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends.data()) != 0) return -1;
  close(ends[1]);
  return ends[0];
}

int main(int count, char** arguments) {
  using namespace overlap::torchrun;
  if (count != 2) return 2;
  setsid();  // torchrun signals a rank's whole group, and this process has to clean up after that
  std::signal(SIGPIPE, SIG_IGN);
  node.launch = arguments[1];
  std::error_code error;
  node.folder = std::filesystem::temp_directory_path(error) / "overlap-XXXXXX";
  if (error || mkdtemp(node.folder.data()) == nullptr) {
    say_last("it cannot make a temporary folder. Set TMPDIR");
    return 1;
  }
  std::thread([] {
    try {
      const std::string variables = overlap::compact_json(start_serving());
      const overlap::Descriptor listener = listen_for_ranks();
      say_last(kReady);
      greet_ranks(listener, variables);
    } catch (const std::exception& exception) {
      say_last(exception.what());
    }
  }).detach();

  outlive_ranks();
  alarm(10);
  if (node.serving) PMIx_server_finalize();
  std::filesystem::remove_all(node.folder, error);
  _exit(0);  // other threads may still wait for the store
}
