#pragma once

#include <memory>
#include <vector>

#include "program/view.h"

/// An op of a user's model, as PyTorch runs it. It is predicted, and no back end runs it.
namespace overlap::op {

struct Kernel;

struct Captured {
  static constexpr const char* kName = "captured";
  std::shared_ptr<const Kernel> kernel;
  std::vector<View> read, written;
  std::vector<View> held;  ///< untouched, but not freed before this op has ended
  int host_calls = 0;      ///< the views, and other calls that launch nothing, since the last op
  double share = 1;        ///< of the kernel's work, where an optimizer is sharded

  std::vector<Access> accesses() const;
  double flops() const;
  std::int64_t bytes() const;
};

}  // namespace overlap::op
