#pragma once

#include <memory>
#include <nlohmann/json.hpp>
#include <string_view>
#include <unordered_map>

namespace overlap {

/// A JSON object's members, in the order in which they were written.
///
/// The library's own list searches from its start for every key, copies every value whenever it
/// grows, and doubles its room. This one indexes large objects, moves, and keeps small ones tight.
template <class Key, class Value, class Less, class Allocator>
class JsonMembers : public nlohmann::ordered_map<Key, Value, Less, Allocator> {
  using List = nlohmann::ordered_map<Key, Value, Less, Allocator>;

 public:
  JsonMembers() = default;
  template <class Iterator>
  JsonMembers(Iterator first, Iterator last) : List(first, last) {
    extend_index();
  }
  JsonMembers(const JsonMembers& other) : JsonMembers(other.begin(), other.end()) {}
  JsonMembers(JsonMembers&&) noexcept = default;
  JsonMembers& operator=(JsonMembers&&) noexcept = default;

  auto find(std::string_view key) { return this->begin() + position(key); }
  auto find(std::string_view key) const { return this->begin() + position(key); }

  template <class Given>
  auto emplace(std::string_view key, Given&& value) {
    if (const auto found = find(key); found != this->end()) return std::pair(found, false);
    Value own(std::forward<Given>(value));  // it may be one of the members that are about to move
    if (this->size() == this->capacity()) grow();
    this->emplace_back(Key(key), std::move(own));
    extend_index();
    return std::pair(std::prev(this->end()), true);
  }
  Value& operator[](std::string_view key) { return emplace(key, nullptr).first->second; }

  template <class... What>
  auto erase(What&&... what) {
    index_.reset();
    return List::erase(std::forward<What>(what)...);
  }
  void clear() {
    index_.reset();
    List::clear();
  }

 private:
  static constexpr std::size_t kMostSearched = 64;

  std::size_t position(std::string_view key) const {
    std::size_t at = 0;
    if (index_) {
      if (const auto found = index_->find(Key(key)); found != index_->end()) return found->second;
      at = index_->size();
    }
    while (at < this->size() && this->data()[at].first != key) ++at;
    return at;
  }

  void extend_index() {
    if (this->size() <= kMostSearched) return;
    if (!index_) index_ = std::make_unique<std::unordered_map<Key, std::size_t>>();
    for (std::size_t at = index_->size(); at < this->size(); ++at)
      index_->emplace(this->data()[at].first, at);
  }

  void grow() {
    const std::size_t size = this->size();
    typename List::Container larger;
    larger.reserve(size < 8 ? size + 4 : size < 16 ? size + 1 : size * 3 / 2);
    for (auto& [key, value] : *this) larger.emplace_back(key, std::move(value));
    this->swap(larger);
  }

  /// Of the first members; any after them are searched.
  std::unique_ptr<std::unordered_map<Key, std::size_t>> index_;
};

}  // namespace overlap
