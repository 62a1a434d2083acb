#include "traces/diagnosis/job_changes.h"

#include <fmt/format.h>

#include <charconv>

#include "support/text.h"

namespace overlap::traces {
namespace {

constexpr double kLargestBucketCapMb = 1e9;

double parse_bucket_cap(std::string_view text) {
  double cap = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), cap);
  if (error != std::errc() || end != text.end() || !(cap >= 0 && cap <= kLargestBucketCapMb)) {
    throw bad_input("bucket_cap_mb must be a number of MiB, such as 25 or 0.5, and not '{}'.",
                    printable(text));
  }
  return cap;
}

bool parse_truth(std::string_view key, std::string_view text) {
  const std::vector<std::string> words{"false", "true", "0", "1", "no", "yes", "off", "on"};
  return choose(fmt::format("value of {}", key), text, words) % 2 == 1;
}

}  // namespace

void JobChanges::set(const std::string& setting) {
  const std::vector<std::string> keys{"bucket_cap_mb", "reduce_dtype", "no_sync",
                                      "reshard_after_forward"};
  const std::size_t equals = setting.find('=');
  const std::string& key = keys[choose("--what-if key", trim(setting.substr(0, equals)), keys)];
  if (equals == setting.npos)
    throw bad_input("--what-if takes KEY=VALUE, and {} has no value.", key);
  const std::string_view value = trim(std::string_view(setting).substr(equals + 1));
  if (key == "bucket_cap_mb") {
    bucket_cap_mb = parse_bucket_cap(value);
  } else if (key == "reduce_dtype") {
    reduce_dtype = parse_floating_dtype(value);
  } else {
    (key == "no_sync" ? no_sync : reshard_after_forward) = parse_truth(key, value);
  }
}

std::vector<std::string> JobChanges::settings() const {
  std::vector<std::string> all;
  if (bucket_cap_mb) all.push_back(fmt::format("bucket_cap_mb={:g}", *bucket_cap_mb));
  if (reduce_dtype) all.push_back("reduce_dtype=" + name_of(*reduce_dtype));
  if (no_sync) all.push_back(fmt::format("no_sync={}", *no_sync));
  if (reshard_after_forward)
    all.push_back(fmt::format("reshard_after_forward={}", *reshard_after_forward));
  return all;
}

}  // namespace overlap::traces
