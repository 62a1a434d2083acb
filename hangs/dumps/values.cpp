#include "hangs/dumps/values.h"

#include <charconv>
#include <cmath>

#include "support/error.h"

namespace overlap::hangs {

Values::Values(std::size_t bytes)
    : nodes_(1), links_(1), steps_left_(64 * static_cast<std::int64_t>(bytes) + 4096) {
  nodes_.reserve(std::min(bytes / 6, kMostValues));
  links_.reserve(std::min(bytes / 2, kMostValues));
}

Value Values::root() const { return {*this, root_}; }

void Values::refuse(const char* why) { throw bad_input("too large: {}", why); }

Values::Id Values::add(Kind kind, std::int64_t number) {
  if (nodes_.size() >= kMostValues) refuse("it holds more than 2^25 values");
  Node& node = nodes_.emplace_back();
  node.kind = kind;
  node.number = number;
  return nodes_.size() - 1;
}

Values::Id Values::add_real(double number) {
  return std::abs(number) < 9e18 ? add(Kind::number, static_cast<std::int64_t>(number)) : kNone;
}

Values::Id Values::add_text(std::string_view text) {
  const Id id = add(Kind::text);
  nodes_[id].text = text.data();
  nodes_[id].size = text.size();
  return id;
}

void Values::append(Id list, Id item) {
  if (links_.size() >= 2 * kMostValues) refuse("its lists hold more than 2^26 items");
  Node& node = nodes_[list];
  if (node.size == 0) {
    node.number = std::ssize(links_);
  } else {
    links_[node.size].next = links_.size();
  }
  node.size = links_.size();
  links_.push_back({item});
}

void Values::spend(std::size_t steps) const {
  steps_left_ -= static_cast<std::int64_t>(steps);
  if (steps_left_ < 0) refuse("its references repeat its contents more than 64 times over");
}

std::string_view Value::text() const {
  if (kind() != Values::Kind::text) return {};
  all_->spend(node().size / 16);
  return {node().text, node().size};
}

std::optional<std::int64_t> Value::number() const {
  if (kind() == Values::Kind::number) return node().number;
  const std::string_view digits = text();
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  return error == std::errc() && end == digits.end() ? std::optional(number) : std::nullopt;
}

Value Value::operator[](std::string_view key) const {
  Value found(*all_, Values::kNone);
  for_each_member([&](Value name, Value value) {
    if (name.text() == key) found = value;
  });
  return found;
}

}  // namespace overlap::hangs
