#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace overlap {

/// Each rank's group, as nccl-tests reads NCCL_TESTS_SPLIT_MASK or else NCCL_TESTS_SPLIT. None
/// where both are empty. Refuses what nccl-tests would pass over, and groups of unlike sizes.
std::vector<std::int64_t> split_ranks(int ranks, const std::string& mask, const std::string& split);

}  // namespace overlap
