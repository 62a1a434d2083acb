#include <ctime>

#include "job/host.h"
#include "profiler/doctor/doctor.h"
#include "support/clock.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::profiler {
namespace {

int count_hosts(Job& job) {
  return static_cast<int>(sum_over_ranks(job, job.local_rank == 0 ? 1 : 0));
}

/// The share of a twentieth of a second for which this thread had a core.
double core_share() {
  const std::clock_t cpu_before = std::clock();
  const std::int64_t start_ns = now_ns();
  while (seconds_since(start_ns) < 0.05) {
  }
  return static_cast<double>(std::clock() - cpu_before) / CLOCKS_PER_SEC / seconds_since(start_ns);
}

}  // namespace

Check judge(Job& job, std::string name, const std::string& complaint, std::string praise) {
  const std::string own =
      complaint.empty() ? "" : fmt::format("rank {} ({}): {}", job.rank, job.host, complaint);
  const std::string first = first_text(job, own);
  if (first.empty()) return {std::move(name), Check::Status::pass, std::move(praise)};
  const auto others = static_cast<int>(sum_over_ranks(job, complaint.empty() ? 0 : 1)) - 1;
  return {std::move(name), Check::Status::fail,
          first + (others > 0 ? fmt::format(" ({} too.)", plural(others, "other rank")) : "")};
}

Check check_launcher(Job& job, const std::string& launcher) {
  if (job.size == 1)
    return {"launcher", Check::Status::skip,
            "one rank; start several with mpirun, srun --mpi=pmix or --ranks to check it"};
  const int hosts = count_hosts(job);
  const auto most = static_cast<int>(max_over_ranks(job, job.local_size));
  return {"launcher", Check::Status::pass,
          fmt::format("{} connected {} on {}{}", launcher, plural(job.size, "rank"),
                      plural(hosts, "host"), most * hosts == job.size ? "" : ", unevenly")};
}

Check check_gpu_binding(Job& job, const backends::DeviceInfo& device, bool sharing_allowed) {
  const char* name = "one GPU per rank";
  if (device.is_host) return {name, Check::Status::skip, "the back end is the CPU"};
  const std::string doubt = first_text(job, device.placement_doubt);
  if (!device.shared)
    return {name, Check::Status::pass,
            fmt::format("each rank has a GPU of its own; rank 0 has GPU {}, {}{}", device.index,
                        device.name, doubt.empty() ? "" : ". But " + doubt)};
  if (sharing_allowed)
    return {name, Check::Status::skip, "ranks share a GPU, as --share-gpu allows"};
  return {name, Check::Status::fail,
          fmt::format("some of the {} are on one GPU. Start one rank per GPU, and let each see all "
                      "of its host's: srun --gpus-per-node, not --gpus-per-task.",
                      plural(job.size, "rank"))};
}

Check check_numa_binding(Job& job, const backends::DeviceInfo& device) {
  const char* name = "NUMA binding";
  const std::string own = affinity();
  if (max_over_ranks(job, device.nearest_cpus.empty() ? 0 : 1) == 0) {
    return {name, Check::Status::skip,
            fmt::format("{}; rank 0 runs on CPUs {}",
                        device.is_host ? "there is no GPU to be near"
                                       : "the system does not say which CPUs are near the GPUs",
                        own)};
  }
  std::string complaint;
  if (!device.nearest_cpus.empty() && common_cpus(own, device.nearest_cpus) == 0) {
    complaint = fmt::format(
        "it runs on CPUs {}, but its GPU is near {}. Use mpirun --bind-to none or srun "
        "--cpu-bind=none, or bind each rank beside its GPU.",
        own, device.nearest_cpus);
  }
  return judge(job, name, complaint, "every rank can run on CPUs near its GPU");
}

Check check_versions(Job& job, const backends::DeviceInfo& device, const std::string& mpi_version) {
  std::vector<std::string> parts{mpi_version};
  for (const auto& [library, version] : device.versions)
    parts.push_back(fmt::format("{} {}", library, version));
  const std::vector<std::string> first = split(job.broadcast(join(parts, "\n"), 0), '\n');
  std::string complaint;
  for (std::size_t i = 0; i < std::min(parts.size(), first.size()); ++i) {
    if (parts[i] != first[i])
      complaint = fmt::format("it has {}, and rank 0 has {}. Load the same modules on every host.",
                              parts[i], first[i]);
  }
  return judge(job, "library versions", complaint, join(parts, ", "));
}

Check check_settings(Job& job, const backends::DeviceInfo& device) {
  return judge(
      job, "settings",
      device.one_queue.empty()
          ? ""
          : device.one_queue +
                " puts all streams in one queue, which can silently "
                "remove overlap. Unset it, unless your framework needs it to order its kernels.",
      "none that is known to defeat overlap");
}

Check check_cpu_time(Job& job, const backends::DeviceInfo& device) {
  const int cores = share_of_cores(job);
  const int hosts = count_hosts(job);
  double best = 0;
  for (int trial = 0; trial < 4; ++trial) {
    job.barrier();
    best = std::max(best, core_share());
  }
  std::string complaint;
  if (cores == 0) {
    complaint = fmt::format(
        "more ranks than cores run on CPUs {}. Start fewer, or raise srun's --cpus-per-task.",
        affinity());
  } else if (best < 0.75) {
    complaint = fmt::format(
        "it had a core for only {} of the time. Stop what else runs there, or lift the job's CPU "
        "quota.",
        format_share(best));
  } else if (!device.is_host && hosts > 1 && cores < 2) {
    complaint = fmt::format(
        "it has one core, which it must share with {}'s network thread. Use mpirun --bind-to "
        "none, or srun --cpus-per-task=4.",
        device.comm_library);
  }
  return judge(job, "CPU time", complaint, "every rank gets a core when it asks");
}

}  // namespace overlap::profiler
