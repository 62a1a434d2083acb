#pragma once

#include <string>
#include <vector>

#include "reports/view.h"

namespace overlap::reports {

/// A value for people, in the unit that its key ends with.
std::string format_figure(const std::string& key, const Json& value, const BandwidthUnit& unit);

/// A row per object, and a column for each of `keys` that any object has. Without keys, all of the
/// first object's plain values.
Table table_of(const Json& objects, std::vector<std::string> keys, const BandwidthUnit& unit);

struct CaseLabels {
  std::vector<std::string> distinct;
  std::vector<std::size_t> of_case;  ///< positions in `distinct`

  const std::string& operator[](std::size_t index) const { return distinct[of_case[index]]; }
};

/// What to call each case of a launch: by the keys that tell them apart. `without` is left out.
CaseLabels case_labels(const Json& document, const std::string& without = "");

/// For a command that has no view of its own: its cases, and their times as bars.
View view_generically(const Json& document, const SummaryOptions& options);

}  // namespace overlap::reports
