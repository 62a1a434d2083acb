#pragma once

#include <memory>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace overlap::traces {

/// A user's regular expression, in ECMAScript's syntax. A leading `(?i)` ignores case.
class NamePattern {
 public:
  explicit NamePattern(const std::string& pattern);

  /// Never takes exponential time.
  bool is_found_in(std::string_view name) const;

 private:
  std::shared_ptr<pcre2_real_code_8> search_, whole_;
};

}  // namespace overlap::traces
