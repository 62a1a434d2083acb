#include "results/document.h"

#include <algorithm>
#include <array>
#include <ctime>

#include "support/text.h"

namespace overlap::results {
namespace {

std::string utc_now() {
  const std::time_t now = std::time(nullptr);
  std::tm utc{};
  std::array<char, 32> text{};
  std::strftime(text.data(), text.size(), "%Y-%m-%dT%H:%M:%SZ", gmtime_r(&now, &utc));
  return text.data();
}

}  // namespace

Json new_document(std::string_view command) {
  return {{"schema", kSchema},        {"method", kMethod},     {"version", OVERLAP_VERSION},
          {"command", command},       {"complete", false},     {"error", nullptr},
          {"started", utc_now()},     {"directory", nullptr},  {"environment", Json::object()},
          {"notices", Json::array()}, {"cases", Json::array()}};
}

Json without_cases(const Json& launch) {
  Json rest = Json::object();
  for (const auto& [key, value] : launch.items()) {
    if (key != "cases") rest[key] = value;
  }
  return rest;
}

std::optional<std::int64_t> start_of(const Json& launch) {
  std::tm parts{};
  if (strptime(text_at(launch, "started").c_str(), "%Y-%m-%dT%H:%M:%S", &parts) == nullptr)
    return {};
  return timegm(&parts);
}

}  // namespace overlap::results
