#include "job/torchrun/server/connections.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>

#include <algorithm>
#include <filesystem>
#include <optional>

#include "support/error.h"
#include "support/process.h"

namespace overlap::torchrun {
namespace {

/// The kernel's record of the socket at the other end. /proc/net/tcp has the same, but may skip a
/// line while other connections come and go.
std::optional<inet_diag_msg> other_end(int connection) {
  sockaddr_in near{}, far{};
  socklen_t size = sizeof near;
  if (getsockname(connection, reinterpret_cast<sockaddr*>(&near), &size) != 0 ||
      near.sin_family != AF_INET ||
      getpeername(connection, reinterpret_cast<sockaddr*>(&far), &size) != 0)
    return std::nullopt;

  const struct {
    nlmsghdr head;
    inet_diag_req_v2 body;
  } question{{.nlmsg_len = sizeof question,
              .nlmsg_type = SOCK_DIAG_BY_FAMILY,
              .nlmsg_flags = NLM_F_REQUEST},
             {.sdiag_family = AF_INET,
              .sdiag_protocol = IPPROTO_TCP,
              .idiag_states = ~0U,
              .id = {.idiag_sport = far.sin_port,
                     .idiag_dport = near.sin_port,
                     .idiag_src = {far.sin_addr.s_addr},
                     .idiag_dst = {near.sin_addr.s_addr},
                     .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  struct {
    nlmsghdr head;
    inet_diag_msg body;
  } answer{};
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  if (send(kernel.get(), &question, sizeof question, 0) < 0 ||
      recv(kernel.get(), &answer, sizeof answer, MSG_DONTWAIT) != sizeof answer ||
      answer.head.nlmsg_type != SOCK_DIAG_BY_FAMILY)
    return std::nullopt;
  return answer.body;
}

bool holds(pid_t process, const inet_diag_msg& end) {
  const std::filesystem::path wanted = fmt::format("socket:[{}]", end.idiag_inode);
  std::error_code error, ignored;
  std::filesystem::directory_iterator entry(fmt::format("/proc/{}/fd", process), error);
  // A program with capabilities keeps its descriptors to itself.
  if (error == std::errc::permission_denied) return end.idiag_uid == geteuid();
  for (; entry != std::filesystem::directory_iterator(); entry.increment(error)) {
    if (std::filesystem::read_symlink(entry->path(), ignored) == wanted) return true;
  }
  return false;
}

}  // namespace

bool comes_from(int connection, const std::set<pid_t>& processes) {
  const std::optional<inet_diag_msg> end = other_end(connection);
  return !end || std::ranges::any_of(processes, [&](pid_t each) { return holds(each, *end); });
}

}  // namespace overlap::torchrun
