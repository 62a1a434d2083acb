#include <nlohmann/json.hpp>

#include "hangs/dumps/values.h"
#include "support/error.h"

namespace overlap::hangs {

/// Takes the events of nlohmann's parser.
class JsonParser {
 public:
  explicit JsonParser(std::string_view bytes) : bytes_(bytes), values_(bytes.size()) {
    values_.texts_.reserve(bytes.size());  // so that none of them moves
  }

  Values parse() {
    nlohmann::json::sax_parse(bytes_, this);
    return std::move(values_);
  }

  bool null() { return put(Values::kNone); }
  bool boolean(bool value) { return number_integer(value ? 1 : 0); }
  bool number_integer(std::int64_t value) { return put(values_.add(Values::Kind::number, value)); }
  bool number_unsigned(std::uint64_t value) {
    return number_integer(static_cast<std::int64_t>(value));
  }
  bool number_float(double value, const std::string& /*text*/) {
    return put(values_.add_real(value));
  }
  bool string(const std::string& text) {
    std::vector<char>& all = values_.texts_;
    all.insert(all.end(), text.begin(), text.end());
    return put(values_.add_text({all.data() + all.size() - text.size(), text.size()}));
  }
  bool key(const std::string& text) { return string(text); }
  bool binary(const nlohmann::json::binary_t& /*bytes*/) { return null(); }
  bool start_object(std::size_t /*size*/) { return open(Values::Kind::dictionary); }
  bool start_array(std::size_t /*size*/) { return open(Values::Kind::list); }
  bool end_object() { return end_array(); }
  bool end_array() {
    open_.pop_back();
    return true;
  }
  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const std::exception& /*error*/) {
    if (position <= bytes_.size()) throw bad_input("corrupt JSON at byte {}", position);
    values_.cut_ = true;
    return false;
  }

 private:
  bool put(Values::Id id) {
    if (open_.empty()) {
      values_.root_ = id;
    } else {
      values_.append(open_.back(), id);
    }
    return true;
  }

  bool open(Values::Kind kind) {
    if (open_.size() >= kDeepestNesting)
      throw bad_input("it nests deeper than {} levels", kDeepestNesting);
    const Values::Id id = values_.add(kind);
    put(id);
    open_.push_back(id);
    return true;
  }

  std::string_view bytes_;
  Values values_;
  std::vector<Values::Id> open_;
};

Values Values::of_json(std::string_view bytes) { return JsonParser(bytes).parse(); }

}  // namespace overlap::hangs
