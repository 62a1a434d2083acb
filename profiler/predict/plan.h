#pragma once

#include "planner/layouts/layout_search.h"
#include "profiler/predict/prediction.h"

/// The `plan` command: searches layouts, and gives each the flags that run it.
namespace overlap::profiler {

/// The user's own words for all that is not the layout.
struct CommonFlags {
  std::vector<std::string> of_estimate, of_step;
};

/// Searches, and adds its summary to the document. Returns a case for each layout that fits.
Json plan_layouts(Prediction& prediction, const planner::LayoutSearch& search,
                  const CommonFlags& common);

}  // namespace overlap::profiler
