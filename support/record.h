#pragma once

#include <tuple>
#include <vector>

#include "support/figure.h"
#include "support/json.h"

/// Makes a struct a record: a JSON object whose keys are these members' names. `encode` and `read`
/// convert it. A std::optional that is empty is left out. A std::tie of the members would take
/// seconds to compile in every file that merely includes a record.
#define OVERLAP_KEYS(...)                                      \
  static const std::vector<std::string>& keys() {              \
    static const auto all = overlap::split_keys(#__VA_ARGS__); \
    return all;                                                \
  }                                                            \
  template <class Use>                                         \
  void with_members(Use use_all) {                             \
    use_all(__VA_ARGS__);                                      \
  }                                                            \
  template <class Use>                                         \
  void with_members(Use use_all) const {                       \
    use_all(__VA_ARGS__);                                      \
  }

/// An enum that JSON holds by its members' names. A name that it lacks reads as its member
/// `unknown` or `other`. Without either, reading throws: no word is taken for another.
#define OVERLAP_ENUM(Name, ...)                                \
  enum class Name { __VA_ARGS__ };                             \
  inline const std::vector<std::string>& names_of(Name) {      \
    static const auto all = overlap::split_keys(#__VA_ARGS__); \
    return all;                                                \
  }                                                            \
  inline std::string name_of(Name value) { return names_of(value)[static_cast<int>(value)]; }

namespace overlap {

/// A record's bases, whose keys stand beside its own. A part that is all blank is left out.
template <class... All>
struct Parts : All... {
  using PartList = std::tuple<All*...>;
};

/// Null where it is empty.
struct Text : std::string {
  using std::string::string;
  Text(std::string text) : std::string(std::move(text)) {}
};

/// Likewise.
template <class T>
struct Nullable : std::optional<T> {
  using std::optional<T>::optional;
};

std::vector<std::string> split_keys(std::string_view list);
Json encode_figure(Unit unit, long double value);
long double decode_figure(Unit unit, const Json& json);
void add_part(Json& object, Json part);
std::size_t decode_word(const std::vector<std::string>& names, const Json& json);

template <class T, template <class...> class Template>
inline constexpr bool kIsA = false;
template <template <class...> class Template, class... Arguments>
inline constexpr bool kIsA<Template<Arguments...>, Template> = true;

template <Unit unit>
constexpr Unit unit_of(Figure<unit> /*figure*/) {
  return unit;
}

/// Calls `f(key, member)` for each of a record's own members.
template <class T, class F>
void for_each_member(T& record, F f) {
  auto key = T::keys().begin();
  record.with_members([&](auto&... member) { (f(*key++, member), ...); });
}

template <class T>
Json encode(const T& value) {
  if constexpr (requires { T::keys(); }) {
    Json object = Json::object();
    if constexpr (requires { typename T::PartList; }) {
      std::apply([&]<class... Part>(Part*...) { (add_part(object, encode<Part>(value)), ...); },
                 typename T::PartList());
    }
    for_each_member(value, [&]<class Member>(const std::string& key, const Member& member) {
      if constexpr (kIsA<Member, std::optional>) {
        if (!member) return;
      }
      object[key] = encode(member);
    });
    return object;
  } else if constexpr (requires { unit_of(value); }) {
    return encode_figure(unit_of(value), value.value);
  } else if constexpr (kIsA<T, Range>) {
    return value.known() ? Json::array({encode(value.low), encode(value.high)}) : Json();
  } else if constexpr (kIsA<T, std::vector>) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(encode(item));
    return list;
  } else if constexpr (kIsA<T, std::optional> || kIsA<T, Nullable>) {
    return value ? encode(*value) : Json();
  } else if constexpr (std::is_same_v<T, Text>) {
    return value.empty() ? Json() : Json(static_cast<const std::string&>(value));
  } else if constexpr (std::is_enum_v<T>) {
    return name_of(value);
  } else {
    return value;
  }
}

/// What is missing, or of another type, is not known. Keys that the record lacks are passed over.
template <class T>
void decode(const Json& json, T& value) {
  if constexpr (requires { T::keys(); }) {
    if constexpr (requires { typename T::PartList; }) {
      std::apply([&]<class... Part>(Part*...) { (decode<Part>(json, value), ...); },
                 typename T::PartList());
    }
    for_each_member(
        value, [&](const std::string& key, auto& member) { decode(field(json, key), member); });
  } else if constexpr (std::is_same_v<T, Json>) {
    value = json;
  } else if constexpr (requires { unit_of(value); }) {
    value.value = decode_figure(unit_of(value), json);
  } else if constexpr (kIsA<T, Range>) {
    if (!json.is_array() || json.size() != 2) return;
    decode(json[0], value.low);
    decode(json[1], value.high);
  } else if constexpr (kIsA<T, std::vector>) {
    value.assign(json.is_array() ? json.size() : 0, {});
    for (std::size_t i = 0; i < value.size(); ++i) decode(json[i], value[i]);
  } else if constexpr (kIsA<T, std::optional> || kIsA<T, Nullable>) {
    if (std::is_same_v<typename T::value_type, bool> ? json.is_boolean() : !json.is_null())
      decode(json, value.emplace());
  } else if constexpr (std::is_base_of_v<std::string, T>) {
    if (json.is_string()) value = json.get<std::string>();
  } else if constexpr (std::is_same_v<T, bool>) {
    value = json == true;
  } else if (!json.is_null()) {
    value = static_cast<T>(decode_word(names_of(value), json));
  }
}

template <class T>
T read(const Json& json) {
  T value{};
  decode(json, value);
  return value;
}

/// The key of a member, for code that works on cases of any kind.
template <class T, class Member>
std::string key_of(Member T::*wanted) {
  const T record{};
  std::string found;
  for_each_member(record, [&](const std::string& key, const auto& member) {
    if (static_cast<const void*>(&member) == &(record.*wanted)) found = key;
  });
  return found;
}

template <class... Members>
std::vector<std::string> keys_of(Members... members) {
  return {key_of(members)...};
}

}  // namespace overlap
