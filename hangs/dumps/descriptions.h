#pragma once

#include "hangs/dumps/dump.h"

/// Says what a dump's entry is a call of, and what the other ranks' calls must have in common with
/// it.
namespace overlap::hangs {

/// The members of an entry that its Description is made of.
struct DescribedParts {
  std::string_view name;  ///< without its back end: "send 0->1"
  Value input_sizes, output_sizes, input_dtypes, frames;
};

/// For one dump, most of whose entries repeat an earlier one.
class Describer {
 public:
  explicit Describer(SharedTables& tables) : tables_(tables) {}

  const Description* describe(const DescribedParts& parts);

 private:
  SharedTables& tables_;
  std::unordered_map<std::string, const Description*> seen_;
  std::string key_;
  /// By the id of a frame, which a pickle holds once for all the entries that have it.
  std::vector<std::optional<bool>> is_own_frame_;
};

}  // namespace overlap::hangs
