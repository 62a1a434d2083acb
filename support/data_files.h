#pragma once

#include <string>
#include <vector>

#include "support/json.h"

/// The files that describe hardware, trainers and model families. `kind` is their folder.
namespace overlap {

/// Of those that come with the program.
std::vector<std::string> shipped_names(const std::string& kind);

/// The text of one of those, or of a user's file. `other_names` are offered for a misspelt name.
std::string read_shipped(const std::string& kind, const std::string& name_or_file,
                         const std::vector<std::string>& other_names = {});

/// Reads an object's numbers, and refuses a key that nothing asked for: a misspelt one would
/// otherwise silently leave its default.
class Fields {
 public:
  Fields(const Json& json, std::vector<std::string> other_keys);

  /// Without a default it is required. Zero is allowed only where the default is zero or a time.
  double number(const std::string& key, std::optional<double> otherwise = {});
  int count(const std::string& key, int otherwise);
  bool flag(const std::string& key);
  void refuse_others() const;

 private:
  const Json& json_;
  std::vector<std::string> known_;
};

}  // namespace overlap
