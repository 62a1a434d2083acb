#include "job/host.h"

#include <hwloc.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <filesystem>
#include <memory>

#include "support/files.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap {
namespace {

using Bitmap = std::unique_ptr<hwloc_bitmap_s, decltype(&hwloc_bitmap_free)>;

Bitmap parse_cpus(const std::string& list) {
  Bitmap set(hwloc_bitmap_alloc(), hwloc_bitmap_free);
  hwloc_bitmap_list_sscanf(set.get(), list.c_str());
  return set;
}

/// The rest of the `skip`+1st line that starts with `key`, in a file of /proc or /sys.
std::string system_value(const std::filesystem::path& file, std::string_view key, int skip = 0) {
  for (const std::string& line : split(read_system_file(file), '\n')) {
    if (!line.starts_with(key) || skip-- > 0) continue;
    const auto start = line.find_first_not_of(" \t:", key.size());
    return start == std::string::npos ? "" : line.substr(start);
  }
  return {};
}

std::int64_t leading_number(const std::string& text) {
  return std::strtoll(text.c_str(), nullptr, 10);
}

/// Slurm and containers limit memory here. Any group above the process's own may hold the limit.
std::int64_t control_group_room() {
  std::int64_t room = INT64_MAX;
  for (const std::string& line : split(read_system_file("/proc/self/cgroup"), '\n')) {
    const auto fields = split(line, ':');
    if (fields.size() < 3 || !(fields[1].empty() || fields[1] == "memory")) continue;
    const bool unified = fields[1].empty();
    for (std::filesystem::path group = fields[2];; group = group.parent_path()) {
      const auto folder =
          (unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory") / group.relative_path();
      const auto read = [&](const char* name) {
        return leading_number(read_system_file(folder / name));
      };
      if (const std::int64_t limit = read(unified ? "memory.max" : "memory.limit_in_bytes");
          limit > 0) {
        const std::int64_t cache = leading_number(system_value(
            folder / "memory.stat", unified ? "inactive_file " : "total_inactive_file "));
        const std::int64_t used = read(unified ? "memory.current" : "memory.usage_in_bytes");
        room = std::min(room, limit - std::max<std::int64_t>(used - cache, 0));
      }
      if (!group.has_relative_path()) break;
    }
  }
  return std::max<std::int64_t>(room, 0);
}

}  // namespace

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  gethostname(name.data(), HOST_NAME_MAX);
  return name.data();
}

std::string affinity() { return system_value("/proc/self/status", "Cpus_allowed_list"); }

int count_cpus(const std::string& list) { return hwloc_bitmap_weight(parse_cpus(list).get()); }

int common_cpus(const std::string& first, const std::string& second) {
  const Bitmap both = parse_cpus(first);
  hwloc_bitmap_and(both.get(), both.get(), parse_cpus(second).get());
  return hwloc_bitmap_weight(both.get());
}

int share_of_cores(Job& job) {
  const std::string mine = affinity();
  const std::vector<std::string> all = job.share_on_host(mine);
  const auto shares = [&](const std::string& other) { return common_cpus(mine, other) > 0; };
  return count_cpus(mine) / std::max<int>(std::count_if(all.begin(), all.end(), shares), 1);
}

std::string cpu_name() {
  const auto value = [](const char* key) { return system_value("/proc/cpuinfo", key); };
  if (std::string name = value("model name"); !name.empty()) return name;
  // Linux names an Arm processor only by numbers.
  return fmt::format("Arm CPU (implementer {}, part {})", value("CPU implementer"),
                     value("CPU part"));
}

std::optional<double> cpu_clock_mhz() {
  const int cpu = sched_getcpu();
  const double mhz = std::strtod(system_value("/proc/cpuinfo", "cpu MHz", cpu).c_str(), nullptr);
  if (mhz > 0) return mhz;
  // On Arm, cpuinfo has no clock.
  const std::int64_t khz = leading_number(
      read_system_file(fmt::format("/sys/devices/system/cpu/cpu{}/cpufreq/scaling_cur_freq", cpu)));
  return khz > 0 ? std::optional(khz / 1e3) : std::nullopt;
}

std::int64_t host_memory_bytes() {
  return leading_number(system_value("/proc/meminfo", "MemTotal")) * kKiB;
}

std::int64_t host_free_bytes() {
  return std::min(leading_number(system_value("/proc/meminfo", "MemAvailable")) * kKiB,
                  control_group_room());
}

std::int64_t resident_bytes() {
  return leading_number(system_value("/proc/self/status", "VmRSS")) * kKiB;
}

}  // namespace overlap
