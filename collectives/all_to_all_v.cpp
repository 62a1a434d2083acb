#include "collectives/collective.h"

namespace overlap::collectives {
namespace {

/// It has no in-place form, since what arrives would overwrite what has yet to leave.
void build_all_to_all_v(ProgramBuilder& program, const Message& message) {
  const Traffic traffic = message.traffic.value_or(Traffic());
  const Traffic::Size size{message.count, message.dtype, message.ranks};
  // Every rank has the busiest one's buffers, so that they can be a symmetric window.
  const std::int64_t room = traffic.busiest(size);
  const View input = program.buffer("message input", message.dtype, room);
  const View output = program.buffer("message output", message.dtype, room);
  program.initialise(output, Pattern::poison());
  const auto data = [&](int from, int to) {
    return message.data_of(from).from(std::int64_t{to} << 40);
  };
  op::Communicate call{op::Primitive::all_to_all, input.slice(0, 0), output.slice(0, 0)};
  for (int peer = 0; peer < message.ranks; ++peer) {
    const std::int64_t sent = traffic.elements(message.rank, peer, size);
    const std::int64_t received = traffic.elements(peer, message.rank, size);
    program.initialise(input.slice(call.from.count, sent), data(message.rank, peer));
    program.expect(output.slice(call.to.count, received), data(peer, message.rank));
    call.splits.sent.push_back(sent);
    call.splits.received.push_back(received);
    call.from.count += sent;
    call.to.count += received;
  }
  program.add(call);
}

const bool kAllToAllV = add({
    .name = "all_to_all_v",
    .summary = "As all_to_all, with shards of different sizes: see --imbalance",
    .bus_factor = all_but_own_shard,
    .build = build_all_to_all_v,
    .sharded = true,
    .uneven = true,
    .checked_in_place = false,
    .nccl_tests_name = "alltoallv",
});

}  // namespace
}  // namespace overlap::collectives
