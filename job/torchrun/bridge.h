#pragma once

#include <sys/types.h>
#include <sys/un.h>

#include <optional>
#include <string>

/// torchrun starts processes and gives them a store, but no PMIx, through which MPI's ranks find
/// each other. So each node's first rank starts a PMIx server (server/main.cpp), and the servers
/// talk through that store.
///
/// Whoever can reach the store can write to it. So a rank and its server meet at a Unix socket,
/// where the kernel says who the other is. There the server sends a JSON list, by local rank, of
/// lists of NAME=VALUE.
namespace overlap::torchrun {

/// Puts this rank's PMIx variables into the environment. It waits for the other nodes.
void join_job(int rank);

/// That socket's address, for this node and one launch under its torchrun.
sockaddr_un server_address(const std::string& launch);
/// The process at the other end of a Unix socket, if it is this user's.
std::optional<pid_t> own_users_peer(int socket);

/// What the server prints once the ranks can connect.
inline constexpr std::string_view kReady = "ready";

}  // namespace overlap::torchrun
