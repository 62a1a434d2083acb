#include "planner/passes.h"

#include <map>
#include <utility>

namespace overlap::planner {

std::vector<Visit> visits_of(const Program& program, std::int64_t micro_batches) {
  std::vector<Visit> visits;
  std::map<std::pair<int, bool>, std::int64_t> seen;
  bool handed = true;  // only a handoff parts the micro-batches of a stage that holds one module
  for (int index = 0; index < std::ssize(program.ops); ++index) {
    const Op& op = program.ops[index];
    handed = handed || (op.communication() != nullptr && op.communication()->handoff);
    if (op.side != Side::compute || (op.pass != Pass::forward && op.pass != Pass::backward))
      continue;
    const bool backward = op.pass == Pass::backward;
    if (std::exchange(handed, false) || visits.back().stage != op.stage ||
        visits.back().backward != backward) {
      visits.push_back({op.stage, backward,
                        kind_of_batch(seen[{op.stage, backward}]++, micro_batches, backward)});
    }
    visits.back().last_op = index;
  }
  return visits;
}

std::vector<std::int64_t> kept_bytes(const Program& program, const workloads::Training& training) {
  std::vector<bool> from_forward(program.buffers.size());
  std::vector<std::int64_t> kept(training.stages());
  for (const Op& op : program.ops) {
    const op::Communicate* call = op.communication();
    // A handoff may carry an activation one way and a gradient the other.
    if (op.stage < 0 || (call != nullptr && call->handoff)) continue;
    for (const Access& access : op.accesses()) {
      const Buffer& buffer = program.buffers[access.view.buffer];
      if (from_forward[access.view.buffer] && op.pass != Pass::forward)
        kept[op.stage] += buffer.bytes();
      from_forward[access.view.buffer] =
          op.pass == Pass::forward && buffer.role == Role::activation;
    }
  }
  for (std::int64_t& bytes : kept) bytes /= training.accumulate;
  return kept;
}

}  // namespace overlap::planner
