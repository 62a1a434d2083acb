#include "profiler/conditions.h"

#include <unistd.h>

#include <map>
#include <set>

#include "job/host.h"
#include "results/environment.h"

namespace overlap::profiler {
namespace {

Json recorded_settings() {
  std::map<std::string_view, std::string_view> in_order;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (const std::size_t equals = text.find('='); equals != text.npos)
      in_order.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  Json settings = Json::object();
  for (const auto& [name, value] : in_order) results::record_setting(settings, name, value);
  return settings;
}

}  // namespace

Json conditions_under_load(Executable& executable, Repeats repeats) {
  Rig& rig = executable.rig();
  backends::Condition own;
  executable.run_untimed(repeats, [&] { own = rig.device.condition(); });
  const Json mine{{"clock_mhz", or_null(own.clock_mhz)},
                  {"memory_clock_mhz", or_null(own.memory_clock_mhz)},
                  {"throttle_reasons", or_null(own.throttle_reasons)}};
  Json all = Json::object();
  for (const std::string& text : rig.job.gather(compact_json(mine))) {
    const Json theirs = Json::parse(text);
    for (const auto& [key, value] : theirs.items()) all[key].push_back(value);
  }
  return all;
}

Json describe_environment(Job& job, const backends::Device& device,
                          const std::string& mpi_version) {
  const backends::DeviceInfo& info = device.info();
  Json versions = info.versions;
  versions["mpi"] = mpi_version;
  const Json settings = recorded_settings();
  Json mine{{"rank", job.rank},
            {"host", job.host},
            {"pid", getpid()},
            {"name", info.name},
            {"index", info.index},
            {"id", info.id},
            {"pci", info.pci},
            {"processors", info.processors},
            {"memory_bytes", info.memory_bytes},
            {"affinity", affinity()},
            {"nearest_cpus", info.nearest_cpus}};
  // A rank's own versions and settings are kept only where they are not rank 0's.
  for (const auto& [key, own] : {std::pair{"versions", versions}, {"settings", settings}}) {
    if (job.broadcast(compact_json(own), 0) != compact_json(own)) mine[key] = own;
  }
  Json devices = Json::array();
  Json hosts = Json::array();
  Json binding = Json::array();
  std::set<std::string> seen;
  for (const std::string& text : job.gather(compact_json(mine))) {
    devices.push_back(Json::parse(text));
    if (seen.insert(text_at(devices.back(), "host")).second)
      hosts.push_back(devices.back()["host"]);
    binding.push_back(devices.back()["affinity"]);
    devices.back().erase("affinity");
  }
  return {
      {"backend", info.backend},     {"ranks", job.size},    {"hosts", hosts},
      {"devices", devices},          {"binding", binding},   {"versions", versions},
      {"libraries", info.libraries}, {"settings", settings}, {"timings_meaningful", !info.shared}};
}

}  // namespace overlap::profiler
