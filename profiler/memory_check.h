#pragma once

#include "backends/device.h"

/// Whether a Program fits, asked before anything is allocated.
namespace overlap::profiler {

/// Zero for a Program that multiplies nothing.
std::int64_t workspace_bytes(const Program& program, const backends::DeviceInfo& device);
/// What one rank reserves for a Program: its arena and the workspace.
std::int64_t reserved_bytes(const Program& program, const backends::DeviceInfo& device);

/// About what the communication library takes for a Program's communicators and connections, beyond
/// the device's `comm_bytes`. `group_size` is that of the launch's own group.
std::int64_t connection_bytes(const Program& program, const backends::DeviceInfo& device,
                              const Job& job, int group_size);

/// Refuses, on every rank, where one has no room for `bytes` and for what the communication library
/// takes, with its `connections`. `advice` ends the message.
void require_memory(Job& job, backends::Device& device, std::int64_t bytes,
                    const std::string& advice, std::int64_t connections = 0);

}  // namespace overlap::profiler
