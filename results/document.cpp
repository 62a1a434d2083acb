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

std::optional<std::int64_t> start_of(const Json& launch) {
  std::tm parts{};
  if (strptime(text_at(launch, "started").c_str(), "%Y-%m-%dT%H:%M:%S", &parts) == nullptr)
    return {};
  return timegm(&parts);
}

bool is_recorded_setting(std::string_view name) {
  constexpr std::array settings{"NCCL_", "TORCH_NCCL_", "RCCL_", "CUDA_", "OMPI_MCA_"};
  constexpr std::array launchers_own{
      "OMPI_MCA_orte_",         "OMPI_MCA_ess",       "OMPI_MCA_pmix",     "OMPI_MCA_initial_wdir",
      "OMPI_MCA_shmem_RUNTIME", "OMPI_MCA_num_procs", "OMPI_MCA_cpu_type", "OMPI_MCA_schizo"};
  constexpr std::array secrets{"token", "secret", "passw", "credential", "_key", "licen"};
  const std::string lower = lowercase(name);
  const auto starts = [&](const char* prefix) { return name.starts_with(prefix); };
  const auto holds = [&](const char* word) { return lower.find(word) != std::string::npos; };
  return std::any_of(settings.begin(), settings.end(), starts) &&
         std::none_of(launchers_own.begin(), launchers_own.end(), starts) &&
         std::none_of(secrets.begin(), secrets.end(), holds);
}

}  // namespace overlap::results
