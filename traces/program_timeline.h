#pragma once

#include <string>

#include "program/program.h"
#include "traces/timeline.h"

namespace overlap::traces {

/// One kernel or copy that an op caused, whether measured or predicted.
struct OpSlice {
  const Op* op = nullptr;
  std::int64_t id = 0;  ///< shared by the slices of one run of one op; positive
  int iteration = 0;
  std::string name;  ///< the kernel's own; empty takes the op's
  bool is_copy = false;
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::string launch_name;  ///< empty where the host's call is not known
  std::int64_t launch_start_ns = 0;
  std::int64_t launch_end_ns = 0;
  std::vector<std::int64_t> grid, block;
};

struct SliceContext {
  std::string comm_library;  ///< "NCCL" or "MPI"
  int group_size = 1;        ///< of the launch's own group
  int group_index = 0;
};

/// Adds the slices to `timeline`, on a row per stream, with their host calls, a range per
/// iteration, and nested ranges for the modules above each op.
void add_slices(Timeline& timeline, const Program& program, std::vector<OpSlice> slices,
                const SliceContext& context);

}  // namespace overlap::traces
