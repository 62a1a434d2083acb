#pragma once

#include "backends/tuning.h"

/// NCCL's settings, and what its source says of when each takes effect. The facts are those of
/// NCCL 2.28.9 and 2.30.7.
namespace overlap::cuda {

/// Each may depend on those before it.
std::vector<backends::Knob> nccl_knobs();

/// Whether NCCL makes it of sends and receives, which have no algorithm and no protocol.
inline bool uses_sends(op::Primitive primitive) {
  using enum op::Primitive;
  return primitive == all_to_all || primitive == gather || primitive == scatter ||
         primitive == sendrecv;
}

}  // namespace overlap::cuda
