#pragma once

#include "planner/layouts/layout_search.h"

/// The layouts of a captured model, which are few enough to simulate them all.
namespace overlap::planner {

/// As `search_layouts`, over each kind of data parallelism with and without full recomputation. The
/// micro-batch is the captured one.
SearchedLayouts search_captured_layouts(
    const LayoutSearch& search, const CostInputs& inputs,
    const std::function<results::StepConfig(const workloads::Training&)>& describe);

}  // namespace overlap::planner
