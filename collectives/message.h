#pragma once

#include <optional>
#include <vector>

#include "collectives/traffic.h"
#include "program/program.h"

namespace overlap::collectives {

/// One call of a collective, as one rank sees it.
struct Message {
  DType dtype = DType::bf16;
  std::int64_t count = 0;  ///< elements in the largest tensor, or that `traffic` shares out
  int rank = 0;
  int ranks = 1;
  int root = 0;
  ReduceOp reduction = ReduceOp::sum;
  bool in_place = false;
  std::uint64_t seed = 0;          ///< differs between calls and groups, so that a mix-up shows
  std::optional<Traffic> traffic;  ///< only for an all_to_all_v

  std::int64_t shard() const { return count / ranks; }
  /// The size by nccl-tests' convention, which for uneven traffic is the busiest rank's.
  std::int64_t bytes() const {
    return (traffic ? traffic->busiest({count, dtype, ranks}) : count) * size_of(dtype);
  }

  Pattern data_of(int source) const { return pattern(Pattern::Kind::message, source); }
  Pattern contribution() const { return pattern(Pattern::Kind::contribution, rank); }
  Pattern reduced() const { return pattern(Pattern::Kind::reduction, 0); }

 private:
  Pattern pattern(Pattern::Kind kind, int source) const {
    return {.kind = kind, .op = reduction, .rank = source, .ranks = ranks, .seed = seed};
  }
};

/// Makes the input, holding `input`, and a poisoned output, and returns the call between them.
/// In place they are one buffer, the smaller at this rank's shard of the larger.
op::Communicate make_call(ProgramBuilder& program, const Message& message, op::Primitive primitive,
                          std::int64_t input_count, std::int64_t output_count, Pattern input);

/// One separate, poisoned shard per rank.
std::vector<View> make_tensor_list(ProgramBuilder& program, const Message& message);

}  // namespace overlap::collectives
