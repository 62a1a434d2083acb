#include "backends/device.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "backends/cpu/communicator.h"
#include "backends/cpu/gemm.h"
#include "backends/cpu/loops.h"
#include "backends/cpu/stream.h"
#include "job/host.h"

namespace overlap::cpu {
namespace {

/// With several ranks and cores to spare, one is left for the communication thread.
int default_threads(const Job& job, int cores) {
  return std::max(1, job.size > 1 && cores > 2 ? cores - 1 : cores);
}

class CpuDevice final : public backends::Device {
 public:
  CpuDevice(Job& job, const backends::DeviceOptions& options)
      : CpuDevice(job, options.threads, share_of_cores(job)) {}

  CpuDevice(Job& job, int threads, int cores)
      : shared_{job, threads > 0 ? threads : default_threads(job, cores)},
        info_{.backend = "cpu",
              .name = cpu_name(),
              .is_host = true,
              .processors = shared_.threads,
              .memory_bytes = host_memory_bytes(),
              .workspace_bytes = {kGemmWorkspaceBytes, kGemmWorkspaceBytes, kGemmPanelBytes, 0},
              .caveat = shared_.threads > cores ? "there are more ranks and threads than cores, so "
                                                  "times mostly show their turns at a core."
                                                : "",
              .comm_library = "MPI",
              .versions = {{"onednn", onednn_version()},
                           {"openblas", openblas_version()},
                           {"instructions", loops().instructions}}} {}

  const backends::DeviceInfo& info() const override { return info_; }
  backends::Condition condition() override { return {.clock_mhz = cpu_clock_mhz()}; }
  std::string gemm_method(DType dtype) const override { return cpu::gemm_method(dtype); }

  std::int64_t free_bytes() override { return host_free_bytes() / shared_.job.local_size; }
  std::int64_t used_bytes() override { return resident_bytes(); }

  backends::Memory allocate(std::int64_t bytes) override {
    // A huge page must be aligned, so a large buffer that is not gets small pages at its ends.
    constexpr std::int64_t huge_page = 2 * kMiB;
    const std::int64_t slack = bytes >= huge_page ? huge_page : 0, mapped = bytes + slack;
    void* memory =
        mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
      throw run_failure("out of memory: cannot reserve {}", format_bytes(bytes));
    std::byte* start = static_cast<std::byte*>(memory);
    if (slack > 0) start += -reinterpret_cast<std::uintptr_t>(memory) % huge_page;
    madvise(start, bytes, MADV_HUGEPAGE);
    return {start, [memory, mapped](std::byte* /*start*/) { munmap(memory, mapped); }};
  }

  void transfer(void* to, const void* from, std::int64_t bytes) override {
    std::memcpy(to, from, bytes);
  }

  std::unique_ptr<backends::Stream> make_stream(const backends::StreamOptions& options) override {
    return std::make_unique<CpuStream>(shared_, options);
  }
  std::unique_ptr<backends::Event> make_event() override { return std::make_unique<CpuEvent>(); }
  std::unique_ptr<backends::Gate> make_gate() override { return std::make_unique<CpuGate>(); }
  std::unique_ptr<backends::Communicator> make_communicator(const Group& group,
                                                            const backends::Settings& settings,
                                                            bool alone) override {
    const std::string name = settings.text("wait");
    const Wait wait = alone || name == "blocking" ? Wait::blocking
                      : name == "spin"            ? Wait::spin
                      : name == "yield"           ? Wait::yield
                                                  : Wait::adaptive;
    return make_mpi_communicator(shared_, group, wait);
  }

  backends::Recorder& recorder() override { return shared_.recorder; }

  // No profiler of CPUs listens for ranges.
  void push_range(const std::string& /*name*/) override {}
  void pop_range() override {}

 private:
  Shared shared_;
  backends::DeviceInfo info_;
};

}  // namespace
}  // namespace overlap::cpu

extern "C" const overlap::backends::Module* overlap_backend() {
  using namespace overlap;
  static const backends::Module module{
      .obstacle = [] { return std::string(); },
      .open = [](Job& job,
                 const backends::DeviceOptions& options) -> std::unique_ptr<backends::Device> {
        return std::make_unique<cpu::CpuDevice>(job, options);
      }};
  return &module;
}
