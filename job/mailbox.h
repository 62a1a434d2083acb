#pragma once

#include <netinet/in.h>

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "support/process.h"

namespace overlap {

/// Short letters between ranks, as UDP datagrams, which may be lost or come twice.
///
/// A rank's own thread may be stuck inside MPI. A watchdog could use MPI beside it only under
/// MPI_THREAD_MULTIPLE, which slows every call and makes Open MPI drop some networks.
class Mailbox {
 public:
  struct Letter {
    int from = 0;
    int tag = 0;
    std::string text;
  };

  /// Only letters that carry the job's `secret` are taken. With `one_host`, it listens on the
  /// loopback alone.
  Mailbox(int rank, std::string secret, bool one_host);

  /// Every way in which another rank might reach this one.
  std::string address() const;
  /// A rank that has written is answered where it wrote from, and needs no introduction.
  void introduce(int rank, const std::string& address);

  /// Long texts are cut. Nothing happens where `to` is not known.
  void post(int to, int tag, std::string_view text = {});
  /// Never waits.
  std::optional<Letter> take();

 private:
  struct Route {
    int family = 0;  ///< a position in `sockets_`
    sockaddr_in6 address{};
  };

  int rank_;
  std::string secret_;
  std::array<Descriptor, 2> sockets_;  // IPv4, IPv6
  std::array<int, 2> ports_{};
  std::vector<std::string> own_;  // this host's addresses, without the loopback
  std::map<int, std::vector<Route>> routes_;
};

}  // namespace overlap
