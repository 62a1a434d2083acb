#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "job/job.h"

/// Facts about this host and this process's place on it.
namespace overlap {

std::string host_name();

/// The CPUs that this process may run on, as "0-3,8".
std::string affinity();
/// How many CPUs such a list names.
int count_cpus(const std::string& list);
/// How many CPUs two such lists have in common.
int common_cpus(const std::string& first, const std::string& second);

/// This rank's CPUs, divided among the ranks that may run on them. Every rank calls it.
int share_of_cores(Job& job);

std::string cpu_name();
/// Of the CPU on which the caller runs.
std::optional<double> cpu_clock_mhz();

std::int64_t host_memory_bytes();
/// What can be had without swapping, within the limits of this process's control groups.
std::int64_t host_free_bytes();
std::int64_t resident_bytes();

}  // namespace overlap
