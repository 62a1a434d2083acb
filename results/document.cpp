#include "results/document.h"

#include <array>
#include <ctime>

#include <filesystem>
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
  Json document = encode(Header{.schema = kSchema,
                                .method = kMethod,
                                .version = OVERLAP_VERSION,
                                .command = std::string(command),
                                .started = utc_now()});
  document.update({{"environment", Json::object()}, {"cases", Json::array()}});
  return document;
}

void add_case(Json& document, Json result) { document["cases"].push_back(std::move(result)); }

Json without_cases(const Json& launch) {
  Json rest = Json::object();
  for (const auto& [key, value] : launch.items()) {
    if (key != "cases") rest[key] = value;
  }
  return rest;
}

Launch::Launch(const Json& whole)
    : Header(read<Header>(whole)), document(&whole), cases(&field(whole, "cases")) {
  if (!environment) environment.emplace();
  std::tm parts{};
  if (strptime(started.c_str(), "%Y-%m-%dT%H:%M:%S", &parts) != nullptr) start = timegm(&parts);
}

std::string Launch::folder() const {
  const std::filesystem::path path = file();
  return path.filename() == "results.json" ? (path.parent_path() / "").string()
                                           : std::string(directory);
}

std::vector<Launch> read_launches(const std::vector<Json>& documents) {
  return {documents.begin(), documents.end()};
}

}  // namespace overlap::results
