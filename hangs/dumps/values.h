#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// The numbers, texts, lists and dictionaries of a pickle or of JSON, held as plain data.
namespace overlap::hangs {

inline constexpr std::size_t kMostValues = 1 << 25;
inline constexpr std::size_t kDeepestNesting = 64;

class Value;

/// A pickle can refer to a value many times, and from within itself. So nothing here recurses, and
/// reading may take only as many steps as the file's size warrants.
class Values {
 public:
  using Id = std::uint32_t;
  enum class Kind : std::uint8_t { none, number, text, list, dictionary };
  static constexpr Id kNone = 0;

  /// Texts may point into `bytes`, which must outlive this.
  static Values of_pickle(std::string_view bytes);
  static Values of_json(std::string_view bytes);

  Value root() const;
  /// The file ends early. The root then has what came before, and its last member is partial.
  bool is_cut() const { return cut_; }

 private:
  friend class Value;
  friend class PickleParser;
  friend class JsonParser;

  struct Node {
    Kind kind = Kind::none;
    std::uint32_t size = 0;  ///< of a text; for a list, its last link
    union {
      std::int64_t number = 0;  ///< for a list, its first link
      const char* text;
    };
  };
  struct Link {
    Id item = kNone;
    std::uint32_t next = 0;
  };

  explicit Values(std::size_t bytes);
  /// Apart, so that the functions which check a limit stay small enough to be inlined.
  [[noreturn, gnu::noinline]] static void refuse(const char* why);
  Id add(Kind kind, std::int64_t number = 0);
  Id add_real(double number);
  Id add_text(std::string_view text);
  /// A dictionary is a list of keys and values in turn.
  void append(Id list, Id item);
  bool holds_items(Id id) const { return nodes_[id].kind >= Kind::list; }
  void spend(std::size_t steps) const;

  std::vector<Node> nodes_;
  std::vector<Link> links_;
  std::vector<char> texts_;  // JSON's, without their escapes
  Id root_ = kNone;
  bool cut_ = false;
  mutable std::int64_t steps_left_;
};

/// One of them. Asked for what it is not, it gives nothing.
class Value {
 public:
  Value(const Values& all, Values::Id id) : all_(&all), id_(id) {}

  Values::Id id() const { return id_; }
  Values::Kind kind() const { return node().kind; }
  std::string_view text() const;
  /// JSON dumps have some of their numbers as texts.
  std::optional<std::int64_t> number() const;
  Value operator[](std::string_view key) const;

  template <class Use>
  void for_each(Use use) const {
    if (!all_->holds_items(id_)) return;
    for (auto link = node().number; link != 0; link = all_->links_[link].next) {
      all_->spend(1);
      use(Value(*all_, all_->links_[link].item));
    }
  }

  template <class Use>
  void for_each_member(Use use) const {
    if (kind() != Values::Kind::dictionary) return;
    std::optional<Value> key;
    for_each([&](Value item) {
      if (key) use(*key, item);
      key = key ? std::nullopt : std::optional(item);
    });
  }

 private:
  const Values::Node& node() const { return all_->nodes_[id_]; }

  const Values* all_;
  Values::Id id_;
};

}  // namespace overlap::hangs
