#pragma once

#include <span>
#include <string_view>
#include <vector>

namespace overlap::traces {

/// A library's communication kernels.
struct KernelFamily {
  std::string_view name;
  /// In lower case. One of them is in each kernel's name, outside its template arguments.
  std::vector<std::string_view> signs;
  std::string_view source;  ///< where the names are defined
};

/// Beside NCCL's, RCCL's and MSCCL's, which go by the start of a name or namespace.
std::span<const KernelFamily> kernel_families();

}  // namespace overlap::traces
