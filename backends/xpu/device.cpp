#include "backends/device.h"

#include "backends/gpus.h"
#include "backends/xpu/communicator.h"
#include "backends/xpu/declared/devices.h"
#include "backends/xpu/environment.h"
#include "backends/xpu/gemm.h"
#include "backends/xpu/stream.h"
#include "job/host.h"
#include "program/memory_plan.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::xpu {
namespace {

namespace about = sycl::info::device;
namespace about_intel = sycl::ext::intel::info::device;

std::string pci_of(const sycl::device& device) {
  return device.has(sycl::aspect::ext_intel_pci_address)
             ? lowercase(device.get_info<about_intel::pci_address>())
             : "";
}

/// Level Zero's GPUs, since oneCCL takes no others, and of those the cards if there are any.
std::vector<sycl::device> usable_devices() {
  if (cpu_is_named()) offer_cpu_device();
  std::vector<sycl::device> cards, integrated, cpus;
  for (const sycl::device& device : sycl::device::get_devices()) {
    if (device.is_gpu() && device.get_backend() == sycl::backend::ext_oneapi_level_zero)
      (is_integrated(pci_of(device)) ? integrated : cards).push_back(device);
    if (device.is_cpu() && cpu_is_named()) cpus.push_back(device);
  }
  return !cards.empty() ? cards : !integrated.empty() ? integrated : cpus;
}

std::string obstacle() {
  try {
    const std::vector<sycl::device> devices = usable_devices();
    if (devices.empty()) {
      return "SYCL finds no Intel GPU through Level Zero; see the driver, ZE_AFFINITY_MASK and "
             "ONEAPI_DEVICE_SELECTOR, which as opencl:cpu checks results without a GPU";
    }
    if (!devices[0].has(sycl::aspect::fp64))
      return devices[0].get_info<about::name>() + " lacks fp64, which the checks of results need";
  } catch (const sycl::exception& exception) {
    return "SYCL does not start: " + printable(exception.what());
  }
  return ccl_obstacle();
}

sycl::device choose_device(Job& job, bool share, int& index) {
  const std::vector<sycl::device> devices = usable_devices();
  agree(job, [&] {
    if (devices[0].is_gpu()) index = backends::choose_gpu(job, devices.size(), share);
  });
  return devices[index];
}

class XpuDevice final : public backends::Device {
 public:
  XpuDevice(Job& job, const backends::DeviceOptions& options)
      : job_(job),
        device_(choose_device(job, options.share_gpu, info_.index)),
        transfers_(make_queue(device_)),
        recorder_(device_) {
    prepare_ccl_environment(job, device_.is_cpu());
    info_.backend = "xpu";
    info_.name = trim(device_.get_info<about::name>());
    info_.is_host = device_.is_cpu();
    info_.memory_bytes = static_cast<std::int64_t>(device_.get_info<about::global_mem_size>());
    info_.no_fp8 = "oneMKL has no GEMM in fp8";
    info_.comm_library = "oneCCL";
    info_.versions = {
        {"sycl", fmt::format("{}.{}", __LIBSYCL_MAJOR_VERSION, __LIBSYCL_MINOR_VERSION)},
        {"driver", device_.get_info<about::driver_version>()},
        {"onemkl", onemkl_version()},
        {"oneccl", oneccl_version()}};
    info_.libraries = loaded_libraries();
    const double cpus = sum_over_ranks(job, info_.is_host ? 1 : 0);
    if (cpus > 0 && cpus < job.size) {
      throw AgreedError(bad_input(
          "some ranks have a GPU and others the CPU. Give all one ONEAPI_DEVICE_SELECTOR."));
    }
    if (info_.is_host) {
      info_.caveat =
          "the SYCL device is a CPU, so results are checked but its timings say nothing about a "
          "GPU.";
    } else {
      describe_gpu();
      sharers_ = backends::count_sharers(job, info_, options.share_gpu);
    }
  }

  const backends::DeviceInfo& info() const override { return info_; }
  backends::Condition condition() override {
    return {.clock_mhz = info_.is_host ? cpu_clock_mhz() : std::nullopt};
  }
  std::string gemm_method(DType /*dtype*/) const override { return "oneMKL"; }

  std::int64_t free_bytes() override {
    if (info_.is_host) return host_free_bytes() / job_.local_size;
    return (info_.memory_bytes - used_bytes()) / sharers_;
  }

  std::int64_t used_bytes() override {
    if (info_.is_host) return resident_bytes();
    // Some drivers tell the free memory only under ZES_ENABLE_SYSMAN=1.
    if (!device_.has(sycl::aspect::ext_intel_free_memory)) return allocated_bytes_;
    return info_.memory_bytes - device_.get_info<about_intel::free_memory>();
  }

  backends::Memory allocate(std::int64_t bytes) override {
    void* memory = sycl::aligned_alloc_device(kBufferAlignment, bytes, transfers_);
    if (memory == nullptr) {
      throw run_failure(
          "out of device memory: cannot allocate {} with {} free, and at most {} in one piece",
          format_bytes(bytes), format_bytes(free_bytes()),
          format_bytes(device_.get_info<about::max_mem_alloc_size>()));
    }
    allocated_bytes_ += bytes;
    return {static_cast<std::byte*>(memory), [this, bytes](std::byte* start) {
              sycl::free(start, transfers_);
              allocated_bytes_ -= bytes;
            }};
  }

  void transfer(void* to, const void* from, std::int64_t bytes) override {
    transfers_.memcpy(to, from, bytes).wait_and_throw();
  }

  std::unique_ptr<backends::Stream> make_stream(const backends::StreamOptions& options) override {
    return std::make_unique<XpuStream>(job_, device_, recorder_, options);
  }
  std::unique_ptr<backends::Event> make_event() override { return std::make_unique<XpuEvent>(); }
  std::unique_ptr<backends::Gate> make_gate() override {
    return std::make_unique<XpuGate>(device_);
  }
  std::unique_ptr<backends::Communicator> make_communicator(const Group& group,
                                                            const backends::Settings& settings,
                                                            bool /*alone*/) override {
    return make_ccl_communicator(job_, group, settings, transfers_);
  }
  backends::Recorder& recorder() override { return recorder_; }

  // Ranges for Intel's profilers would need their ITT library.
  void push_range(const std::string& /*name*/) override {}
  void pop_range() override {}

 private:
  void describe_gpu() {
    info_.pci = pci_of(device_);
    info_.processors = static_cast<int>(device_.get_info<about::max_compute_units>());
    info_.nearest_cpus = backends::cpus_near(info_.pci);
    // The two stacks of one card have one address, but each its own UUID.
    for (const unsigned char byte : device_.get_info<about_intel::uuid>())
      info_.id += fmt::format("{:02x}", byte);
  }

  Job& job_;
  backends::DeviceInfo info_;
  sycl::device device_;
  sycl::queue transfers_;
  XpuRecorder recorder_;
  std::int64_t sharers_ = 1;
  std::int64_t allocated_bytes_ = 0;
};

}  // namespace
}  // namespace overlap::xpu

extern "C" const overlap::backends::Module* overlap_backend() {
  using namespace overlap;
  static const backends::Module module{
      .obstacle = xpu::obstacle,
      .open = [](Job& job,
                 const backends::DeviceOptions& options) -> std::unique_ptr<backends::Device> {
        return std::make_unique<xpu::XpuDevice>(job, options);
      }};
  return &module;
}
