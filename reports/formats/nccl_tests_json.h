#pragma once

#include "results/document.h"

namespace overlap::reports {

/// A launch of `bandwidth` as nccl-tests' -J writes it, in its layout 2. Of the environment it has
/// only the settings that Results keep.
Json to_nccl_tests_json(const results::Launch& launch);

}  // namespace overlap::reports
