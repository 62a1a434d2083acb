#pragma once

#include "workloads/parallel/tensor_parallel.h"

/// A mixture of experts, with the all-to-alls that take tokens to other ranks.
namespace overlap::workloads {

struct Mixture {
  std::string module;
  std::int64_t micro_batch = 0;
  /// Adds the experts that take every token, where the model has any.
  std::function<View()> shared_experts;
};

/// A mixture of experts, which `ranks` share out. Tokens travel to their experts and back in two
/// all-to-alls; each expert is split over `tensor`'s ranks, as in Megatron.
View mixture_of_experts(Tape& tape, const Tokens& tokens, TensorParallel& tensor,
                        const GroupStream& ranks, const Mixture& mixture, View x);

}  // namespace overlap::workloads
