#include "backends/tuning.h"

#include <algorithm>

namespace overlap::backends {

std::string Settings::text(const std::string& key) const {
  const auto found = changed.find(key);
  return found == changed.end() ? "" : found->second;
}

int Settings::number(const std::string& key) const {
  return changed.contains(key) ? std::stoi(text(key)) : 0;
}

std::string Knob::flag() const {
  std::string name = "--" + key;
  std::replace(name.begin(), name.end(), '_', '-');
  return name;
}

void Knob::set(Settings& settings, const std::string& value) const {
  settings.changed[key] = value;
  if (value.empty() || value == (choices.empty() ? std::to_string(usual) : choices[0]))
    settings.changed.erase(key);
}

Json Knob::value_in(const Settings& settings) const {
  if (settings.changed.contains(key))
    return choices.empty() ? Json(settings.number(key)) : Json(settings.text(key));
  if (choices.empty()) return usual == 0 ? Json() : Json(usual);
  return choices[0] == "auto" || choices[0] == "default" ? Json() : Json(choices[0]);
}

}  // namespace overlap::backends
