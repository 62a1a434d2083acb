#pragma once

#include <optional>
#include <string>
#include <vector>

#include "program/dtype.h"

/// The changes to a job whose effect on its step can be predicted.
namespace overlap::traces {

/// What is empty stays as it was recorded.
struct JobChanges {
  std::optional<double> comm_scale;  ///< how many times as long transfers take
  std::optional<double> bucket_cap_mb;
  std::optional<DType> reduce_dtype;
  std::optional<bool> no_sync, reshard_after_forward;

  /// Takes "KEY=VALUE", as `--what-if` does.
  void set(const std::string& setting);
  /// All but `comm_scale`, in that form.
  std::vector<std::string> settings() const;
  bool any() const { return comm_scale || !settings().empty(); }
};

}  // namespace overlap::traces
