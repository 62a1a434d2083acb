#include "backends/gpus.h"

#include <algorithm>

#include "support/files.h"
#include "support/text.h"

namespace overlap::backends {

std::vector<std::filesystem::path> pci_gpus(std::string_view vendor) {
  std::vector<std::filesystem::path> found;
  std::error_code ignored;
  for (const auto& device : std::filesystem::directory_iterator("/sys/bus/pci/devices", ignored)) {
    if (read_system_file(device.path() / "vendor").starts_with(vendor) &&
        read_system_file(device.path() / "class").starts_with("0x03"))
      found.push_back(device.path());
  }
  return found;
}

Knob comm_priority(const char* variable) {
  const auto advice = [variable](const std::string& value, const TunedCall&) {
    return fmt::format("export {}={}", variable, value == "high" ? 1 : 0);
  };
  return {.key = "comm_priority",
          .help = "The communication stream's priority",
          .choices = {"normal", "high"},
          .worth_trying = always({"", "high"}),
          .advice = advice};
}

std::string cpus_near(const std::string& pci) {
  return std::string(trim(read_system_file("/sys/bus/pci/devices/" + pci + "/local_cpulist")));
}

int choose_gpu(const Job& job, int visible, bool share) {
  // With one in sight, the launcher may have given each rank its own.
  if (visible == 1 || job.local_rank < visible || share) return job.local_rank % visible;
  throw bad_input(
      "{} run on this host, which shows only {}. Start one rank per GPU, or pass --share-gpu to "
      "check results without timing.",
      plural(job.local_size, "rank"), plural(visible, "GPU"));
}

std::int64_t count_sharers(Job& job, DeviceInfo& info, bool share) {
  const std::int64_t sharers = std::ranges::count(job.share_on_host(info.id), info.id);
  agree(job, [&] {
    if (sharers == 1 || share) return;
    throw bad_input(
        "{} are on one GPU. Start one rank per GPU, or pass --share-gpu to check results without "
        "timing.",
        plural(sharers, "rank"));
  });
  info.shared = max_over_ranks(job, sharers) > 1;
  return sharers;
}

std::string from_first_of(Job& job, const Group& group, const std::function<std::string()>& make) {
  std::string offer;
  agree(job, [&] {
    if (group.rank == 0) offer = fmt::format("{} {}", group.index, make());
  });
  std::vector<std::string> by_group(group.count);
  for (const std::string& given : job.gather(offer)) {
    if (!given.empty()) by_group.at(std::stoi(given)) = given.substr(given.find(' ') + 1);
  }
  const std::string all = job.broadcast(join(by_group, ""), 0);
  const std::size_t size = all.size() / group.count;
  return all.substr(size * group.index, size);
}

bool same_in_every_group(Job& job, const Group& group, const std::string& own) {
  const auto digest = [&] { return fmt::format("{:016x}", std::hash<std::string>{}(own)); };
  return max_over_ranks(job, from_first_of(job, group, digest) == digest() ? 0 : 1) == 0;
}

}  // namespace overlap::backends
