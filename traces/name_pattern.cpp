#include "traces/name_pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>
#include <vector>

#include "support/text.h"

namespace overlap::traces {
namespace {

constexpr std::size_t kMatchedNameBytes = 4096;
constexpr std::size_t kMaxPatternBytes = 1024;

std::shared_ptr<pcre2_code> compiled(const std::string& before, const std::string& pattern,
                                     const std::string& after) {
  const std::string text = before + pattern + after;
  int error = 0;
  std::size_t offset = 0;
  std::shared_ptr<pcre2_code> code(
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(),
                    PCRE2_ALT_BSUX | PCRE2_ALLOW_EMPTY_CLASS | PCRE2_DOLLAR_ENDONLY, &error,
                    &offset, nullptr),
      pcre2_code_free);
  if (!code) {
    std::array<PCRE2_UCHAR, 160> cause{};
    pcre2_get_error_message(error, cause.data(), cause.size());
    throw bad_input("--comm-pattern: '{}' is not a regular expression: {}.", printable(pattern),
                    reinterpret_cast<const char*>(cause.data()));
  }
  return code;
}

}  // namespace

NamePattern::NamePattern(const std::string& pattern) {
  if (pattern.empty() || pattern.size() > kMaxPatternBytes)
    throw bad_input("--comm-pattern takes 1 to {} characters.", kMaxPatternBytes);
  if (pattern.starts_with('*'))
    throw bad_input("--comm-pattern takes a regular expression, not a glob. Write .* for *.");
  search_ = compiled("(*LIMIT_MATCH=20000)", pattern, "");
  whole_ = compiled("^(?s:.*)(?:", pattern, ")");
  std::uint32_t references = 0;
  pcre2_pattern_info(search_.get(), PCRE2_INFO_BACKREFMAX, &references);
  if (references > 0)
    throw bad_input("--comm-pattern: '{}' has a back-reference.", printable(pattern));
}

bool NamePattern::is_found_in(std::string_view name) const {
  const auto* text = reinterpret_cast<PCRE2_SPTR>(name.empty() ? "" : name.data());
  const std::size_t size = std::min(name.size(), kMatchedNameBytes);
  const std::shared_ptr<pcre2_match_data> match(pcre2_match_data_create(1, nullptr),
                                                pcre2_match_data_free);
  int status = pcre2_match(search_.get(), text, size, 0, 0, match.get(), nullptr);
  if (status < PCRE2_ERROR_NOMATCH) {
    // Backtracking gives up on patterns such as (\w+_?)+x. One pass is slower on most, and bounded.
    std::vector<int> states(1 << 18);
    status = pcre2_dfa_match(whole_.get(), text, size, 0, PCRE2_DFA_SHORTEST, match.get(), nullptr,
                             states.data(), states.size());
  }
  if (status < PCRE2_ERROR_NOMATCH)
    throw bad_input("--comm-pattern is too intricate for a name of {} characters.", size);
  return status >= 0;
}

}  // namespace overlap::traces
