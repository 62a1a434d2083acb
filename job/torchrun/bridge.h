#pragma once

#include <string>

/// torchrun starts processes and gives them a store, but no PMIx, through which MPI's ranks find
/// each other. So each node's first rank starts a PMIx server (server/main.cpp), and the servers
/// talk through that store.
namespace overlap::torchrun {

/// Puts this rank's PMIx variables into the environment. It waits for the other nodes.
void join_job(int rank);

// The store's keys by which a rank and its node's server meet.
inline std::string process_key(int rank) { return "process/" + std::to_string(rank); }
/// Holds lines of NAME=VALUE.
inline std::string variables_key(int rank) { return "variables/" + std::to_string(rank); }
/// What the server prints once the ranks can connect.
inline constexpr std::string_view kReady = "ready";

}  // namespace overlap::torchrun
