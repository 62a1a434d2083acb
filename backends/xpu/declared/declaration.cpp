#include "backends/declaration.h"

#include <algorithm>

#include "backends/gpus.h"
#include "backends/xpu/declared/devices.h"
#include "support/files.h"

namespace overlap::xpu {
namespace {

bool host_has_intel_gpu() {
  return std::ranges::any_of(backends::pci_gpus("0x8086"), [](const std::filesystem::path& gpu) {
    return !is_integrated(gpu.filename().string());
  });
}

const backends::Module& load_xpu() {
  const std::filesystem::path module = library_folder() / "liboverlap_xpu.so";
  if (!std::filesystem::exists(module))
    throw bad_input(
        "this build has no xpu back end; in the source, `launch/setup --xpu` makes one");
  return backends::load_module(module);
}

// MPI's hwloc would start OpenCL before it has been told where Intel's runtime for CPUs is.
const bool kOpenClWaits =
    cpu_is_named() && setenv("HWLOC_PLUGINS_BLACKLIST", "hwloc_opencl", /*replace=*/0) == 0;

const bool kXpu = backends::declarations().add(
    "xpu",
    {.hardware = "an Intel GPU",
     .present = host_has_intel_gpu,
     .load = load_xpu,
     .knobs = {backends::comm_priority("TORCH_XCCL_HIGH_PRIORITY")},
     .untried = "oneCCL's own settings, which it reads once in a process. Launch `run` with "
                "CCL_SYCL_COPY_ENGINE=0 and 1, or CCL_WORKER_COUNT=1 and 2, and `compare` the "
                "results."});

}  // namespace
}  // namespace overlap::xpu
