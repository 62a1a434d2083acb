#pragma once

#include <optional>
#include <vector>

#include "results/logs/log_words.h"
#include "results/logs/nccl_tests_run.h"

namespace overlap::results {

/// What a table's header says about its rows.
class NcclTestsColumns {
 public:
  /// Empty unless `words` name the columns. `above` is the last line that said which half is which.
  static std::optional<NcclTestsColumns> from_header(const Words& words, const Words& above);

  /// False unless `words` are the line of units.
  bool read_units(const Words& words);
  bool oldest_layout() const { return oldest_; }

  /// The words from a row's size on, where a row starts among `words`. Whatever comes before is a
  /// prefix of some launcher or log.
  Words row_within(const Words& words) const;
  static bool is_value(const std::string& word);

  /// Empty where the row is short, or damaged.
  std::optional<NcclTestsRun::Row> read_row(const Words& words) const;

 private:
  bool read_value(const std::string& column, std::string word, NcclTestsRun::Half& half) const;

  bool oldest_ = false;
  bool has_type_ = true;  // mscclpp-test has none, and fills only one half of a row
  bool has_op_ = false;
  bool has_root_ = false;
  Words figures_;  // the columns after those
  std::vector<bool> in_place_;
  double seconds_ = 1e-6;
  double gigabytes_ = 1;
};

}  // namespace overlap::results
