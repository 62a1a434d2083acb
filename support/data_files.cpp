#include "support/data_files.h"

#include <algorithm>

#include "support/files.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap {
namespace {

std::filesystem::path folder_of(const std::string& kind) {
  return install_prefix() / "share" / "overlap" / kind;
}

}  // namespace

std::vector<std::string> shipped_names(const std::string& kind) {
  std::vector<std::string> names;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder_of(kind), ignored))
    names.push_back(entry.path().stem());
  std::sort(names.begin(), names.end());
  return names;
}

std::string read_shipped(const std::string& kind, const std::string& name_or_file,
                         const std::vector<std::string>& other_names) {
  std::vector<std::string> names = shipped_names(kind);
  const bool ours = std::find(names.begin(), names.end(), lowercase(name_or_file)) != names.end();
  std::error_code ignored;
  if (!ours && (name_or_file.find_first_of("./") != std::string::npos ||
                std::filesystem::exists(name_or_file, ignored)))
    return read_file(name_or_file, kMiB);
  names.insert(names.end(), other_names.begin(), other_names.end());
  return read_file(folder_of(kind) / (names[choose(kind, name_or_file, names)] + ".json"), kMiB);
}

Fields::Fields(const Json& json, std::vector<std::string> other_keys)
    : json_(json), known_(std::move(other_keys)) {
  if (!json.is_object())
    throw bad_input("expected an object, not {}", compact_json(json).substr(0, 40));
}

double Fields::number(const std::string& key, std::optional<double> otherwise) {
  known_.push_back(key);
  if (field(json_, key).is_null() && otherwise) return *otherwise;
  const auto value = number_at(json_, key);
  const bool may_be_zero = otherwise == 0.0 || key.ends_with("_s");
  if (!value || *value < 0 || (*value == 0 && !may_be_zero) || *value > kMaxSize)
    throw bad_input("{} must be a positive number", key);
  return *value;
}

int Fields::count(const std::string& key, int otherwise) {
  const double value = number(key, otherwise);
  if (value > 1e6 || value != static_cast<int>(value))
    throw bad_input("{} must be a whole number up to a million", key);
  return static_cast<int>(value);
}

bool Fields::flag(const std::string& key) {
  known_.push_back(key);
  const Json& value = field(json_, key);
  if (!value.is_null() && !value.is_boolean()) throw bad_input("{} must be true or false", key);
  return value == true;
}

void Fields::refuse_others() const {
  for (const auto& [key, value] : json_.items()) {
    if (std::find(known_.begin(), known_.end(), key) == known_.end())
      throw unknown_name("key", key, known_);
  }
}

}  // namespace overlap
