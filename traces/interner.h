#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <unordered_map>

namespace overlap::traces {

/// Numbers distinct strings from 0, in the order in which they first come.
class Interner {
 public:
  Interner() = default;
  Interner(const Interner&) = delete;
  Interner& operator=(const Interner&) = delete;

  std::int32_t operator()(std::string_view text) {
    if (last_ < 0 || texts_[last_] != text) {
      auto found = numbers_.find(text);
      if (found == numbers_.end()) {
        found = numbers_.emplace(texts_.emplace_back(text), numbers_.size()).first;
      }
      last_ = found->second;
    }
    return last_;
  }

  const std::string& operator[](std::int32_t number) const { return texts_[number]; }

 private:
  std::deque<std::string> texts_;
  std::unordered_map<std::string_view, std::int32_t> numbers_;  // views of `texts_`
  std::int32_t last_ = -1;
};

}  // namespace overlap::traces
