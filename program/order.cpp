#include "program/order.h"

#include <algorithm>
#include <utility>

namespace overlap {

Order::Order(const Program& program)
    : ops_(program.ops), streams_(program.streams.size()), ended_(ops_.size() * streams_, kNoOp) {
  struct Touch {
    int op;
    Access access;
  };
  std::vector<std::vector<Touch>> touches(program.buffers.size() * streams_);
  std::vector<int> last_on_stream(streams_, kNoOp), last_of_group(program.groups.size(), kNoOp);
  for (int index = 0; index < std::ssize(ops_); ++index) {
    const Op& op = ops_[index];
    int* const ended = &ended_[index * streams_];
    const auto follow = [&](int earlier) {
      if (earlier == kNoOp) return;
      for (std::size_t stream = 0; stream < streams_; ++stream)
        ended[stream] = std::max(ended[stream], ended_[earlier * streams_ + stream]);
      ended[ops_[earlier].stream] = std::max(ended[ops_[earlier].stream], earlier);
    };
    follow(std::exchange(last_on_stream[op.stream], index));
    if (op.behind && *op.behind != op.stream) follow(last_on_stream[*op.behind]);
    // MPI and NCCL match a communicator's calls by their order.
    if (const op::Communicate* call = op.communication())
      follow(std::exchange(last_of_group[call->group], index));
    for (const Access& access : op.accesses()) {
      const auto of_buffer = touches.begin() + access.view.buffer * streams_;
      for (int stream = 0; stream < static_cast<int>(streams_); ++stream) {
        if (stream == op.stream) continue;
        for (auto other = of_buffer[stream].rbegin();
             other != of_buffer[stream].rend() && other->op > ended[stream]; ++other) {
          if ((access.writes || other->access.writes) && access.view.overlaps(other->access.view))
            follow(other->op);
        }
      }
      of_buffer[op.stream].push_back({index, access});
    }
  }
}

Waits Order::waits(bool compute, bool comm) const {
  return waits_among([=](const Op& op) { return op.side == Side::compute ? compute : comm; });
}

Waits Order::waits_among(const std::function<bool(const Op&)>& runs) const {
  Waits waits(ops_.size());
  std::vector<int> last_run(streams_, kNoOp);
  std::vector<int> run_by(ops_.size());  // the last op that runs on its stream, up to each op
  std::vector<int> needed;
  for (int index = 0; index < std::ssize(ops_); ++index) {
    const int own = ops_[index].stream;
    const int previous = last_run[own];
    run_by[index] = last_run[own] = runs(ops_[index]) ? index : previous;
    if (run_by[index] != index) continue;
    needed.clear();
    for (int stream = 0; stream < static_cast<int>(streams_); ++stream) {
      const int ended = ended_before(index, stream);
      if (ended != kNoOp && run_by[ended] != kNoOp) needed.push_back(run_by[ended]);
    }
    for (const int op : needed) {
      const auto implies = [&](int other) { return ended_before(other, ops_[op].stream) >= op; };
      if (op != previous && std::none_of(needed.begin(), needed.end(), implies))
        waits[index].push_back(op);
    }
  }
  return waits;
}

}  // namespace overlap
