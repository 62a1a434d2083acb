#include "profiler/memory_check.h"

#include <algorithm>
#include <map>

#include "program/memory_plan.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::profiler {

std::int64_t workspace_bytes(const Program& program, const backends::DeviceInfo& device) {
  const auto multiplies = std::find_if(program.ops.begin(), program.ops.end(),
                                       [](const Op& op) { return op.flops() > 0; });
  if (multiplies == program.ops.end()) return 0;
  const DType dtype = multiplies->accesses()[0].view.dtype;
  return device.workspace_bytes.at(static_cast<int>(dtype == DType::fp8 ? DType::bf16 : dtype));
}

std::int64_t reserved_bytes(const Program& program, const backends::DeviceInfo& device) {
  return plan_memory(program).arena_bytes + workspace_bytes(program, device);
}

std::int64_t connection_bytes(const Program& program, const backends::DeviceInfo& device,
                              const Job& job, int group_size) {
  using op::Primitive;
  std::map<int, int> peers;  // by group: how many a rank sends to, apart from its rings and trees
  for (const Op& op : program.ops) {
    const op::Communicate* call = op.communication();
    if (call == nullptr) continue;
    const std::vector<int>& members = program.groups[call->group].ranks;
    const int others = (members.empty() ? group_size : static_cast<int>(members.size())) - 1;
    const bool with_all = call->primitive == Primitive::all_to_all ||
                          call->primitive == Primitive::gather ||
                          call->primitive == Primitive::scatter;
    const int own = with_all                                 ? others
                    : call->primitive == Primitive::sendrecv ? std::min(others, 2)
                                                             : 0;
    peers[call->group] = std::max(peers[call->group], own);
  }
  double connections = std::max(std::ssize(peers) - 1.0, 0.0);
  for (const auto& [group, count] : peers) {
    // A peer across the network gets 2 channels, where one on the same host gets 32.
    const int near = std::min(count, job.local_size - 1);
    connections += near + (count - near) / 16.0;
  }
  return static_cast<std::int64_t>(connections * device.connection_bytes);
}

void require_memory(Job& job, backends::Device& device, std::int64_t bytes,
                    const std::string& advice, std::int64_t connections) {
  // The rank with the least room speaks for all.
  const std::int64_t free = device.free_bytes();
  const std::int64_t library = device.info().comm_bytes + connections;
  const auto shortage = static_cast<double>(bytes + library - free);
  const double worst = max_over_ranks(job, shortage);
  if (worst <= 0) return;
  const int speaker =
      -static_cast<int>(max_over_ranks(job, shortage == worst ? -job.rank : -job.size));
  const std::string message = fmt::format(
      "rank {} ({}) needs {}{} but {} {} free{}. {}", job.rank, printable(job.host),
      format_bytes(bytes),
      library > 0
          ? fmt::format(", and about {} for {},", format_bytes(library), device.info().comm_library)
          : "",
      device.info().is_host ? "its host has" : "its GPU has", format_bytes(free),
      device.info().is_host && job.local_size > 1 ? " for each of its ranks" : "", advice);
  throw AgreedError(Error(Exit::bad_input, job.broadcast(message, speaker)));
}

}  // namespace overlap::profiler
