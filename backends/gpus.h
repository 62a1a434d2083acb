#pragma once

#include <filesystem>

#include "backends/device.h"

/// What is the same for every maker's GPUs.
namespace overlap::backends {

/// The sysfs folders of a PCI vendor's GPUs, whether or not they have a driver.
std::vector<std::filesystem::path> pci_gpus(std::string_view vendor);

/// The communication stream's priority, which this variable sets for PyTorch.
Knob comm_priority(const char* variable);

/// As DeviceInfo::nearest_cpus.
std::string cpus_near(const std::string& pci);

/// Which of the GPUs in its sight this rank takes.
int choose_gpu(const Job& job, int visible, bool share);

/// How many ranks have this rank's GPU. Several are refused, or with `share` noted in `info`.
/// Every rank calls it.
std::int64_t count_sharers(Job& job, DeviceInfo& info, bool share);

/// What `make` gives on the group's first rank, which must be of one size in all groups. Every
/// rank of the job calls it.
std::string from_first_of(Job& job, const Group& group, const std::function<std::string()>& make);

/// Whether, in each group, all ranks have the same text. Every rank of the job calls it.
bool same_in_every_group(Job& job, const Group& group, const std::string& own);

}  // namespace overlap::backends
