#include "backends/device.h"

#include <nvtx3/nvToolsExt.h>

#include <cstdlib>

#include "backends/cuda/communicator.h"
#include "backends/cuda/declared/libraries.h"
#include "backends/cuda/nccl_settings.h"
#include "backends/cuda/nvml.h"
#include "backends/cuda/recorder.h"
#include "backends/declaration.h"
#include "backends/gpus.h"
#include "support/environment.h"
#include "support/text.h"

namespace overlap::cuda {
namespace {

std::string cuda_version(int code) { return fmt::format("{}.{}", code / 1000, code % 1000 / 10); }

std::string obstacle() {
  int driver = 0;
  cudaDriverGetVersion(&driver);
  if (driver == 0) return "no NVIDIA driver is loaded";
  if (const char* blocking = std::getenv("CUDA_LAUNCH_BLOCKING"); blocking && *blocking == '1') {
    return "CUDA_LAUNCH_BLOCKING=1 makes every launch wait, so nothing can overlap; unset it";
  }
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format("the NVIDIA driver supports CUDA {}, and this build needs {}",
                       cuda_version(driver), cuda_version(CUDART_VERSION));
  }
  if (status == cudaErrorNoDevice || (status == cudaSuccess && count == 0)) {
    return "no GPU is visible to this process; see CUDA_VISIBLE_DEVICES and the job's GPU request";
  }
  return status == cudaSuccess ? "" : cudaGetErrorString(status);
}

int visible_gpus() {
  int count = 0;
  check(cudaGetDeviceCount(&count), "to count the GPUs");
  return count;
}

class CudaDevice final : public backends::Device {
 public:
  CudaDevice(Job& job, const backends::DeviceOptions& options) : shared_{job, recorder_} {
    prepare_nccl_environment();
    agree(job, [&] { open(backends::choose_gpu(job, visible_gpus(), options.share_gpu)); });
    sharers_ = backends::count_sharers(job, info_, options.share_gpu);
    if (info_.shared) {
      // NCCL refuses two ranks on a GPU unless it takes them for different hosts.
      setenv("NCCL_HOSTID", fmt::format("overlap-rank-{}", job.rank).c_str(), 1);
      setenv("NCCL_MNNVL_ENABLE", "0", 0);
      if (job.local_size == job.size) {
        setenv("NCCL_SOCKET_IFNAME", "lo", 0);
        setenv("NCCL_IB_DISABLE", "1", 0);
      }
    } else if (job.local_size > 1 && visible_gpus() == 1) {
      info_.placement_doubt =
          "a rank sees only its own GPU, so NCCL may fail with \"invalid device ordinal\", or "
          "avoid NVLink. Use srun "
          "--gpus-per-node, not --gpus-per-task.";
    }
    if (job.size > 1) {
      // A connection is up to 32 channels of 12 MiB, and smaller GPUs have fewer channels.
      info_.comm_bytes = info_.memory_bytes / 64;
      info_.connection_bytes = std::min(384 * kMiB, info_.memory_bytes / 128);
    }
    if (integer_variable("NCCL_LAUNCH_ORDER_IMPLICIT") == 0)
      info_.concurrency_advice =
          "Several communicators were in use at once, which NCCL keeps from deadlock only with "
          "NCCL_LAUNCH_ORDER_IMPLICIT=1 (2.26 or later).";
    if (trim(variable("CUDA_DEVICE_MAX_CONNECTIONS")) == "1")
      info_.one_queue = "CUDA_DEVICE_MAX_CONNECTIONS=1";
    if (job.rank == 0 && !other_nccl_notice().empty()) job.warnings.push_back(other_nccl_notice());
  }

  const backends::DeviceInfo& info() const override { return info_; }
  backends::Condition condition() override { return nvml_->condition(); }
  std::string gemm_method(DType /*dtype*/) const override { return "cuBLASLt"; }

  std::int64_t free_bytes() override { return memory_free() / sharers_; }
  std::int64_t used_bytes() override { return info_.memory_bytes - memory_free(); }

  backends::Memory allocate(std::int64_t bytes) override {
    void* memory = nullptr;
    const cudaError_t status = cudaMalloc(&memory, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();  // or the next launch would report it as its own
      throw run_failure("out of GPU memory: cannot allocate {} with {} free", format_bytes(bytes),
                        format_bytes(memory_free()));
    }
    check(status, "to allocate");
    return {static_cast<std::byte*>(memory), cudaFree};
  }

  backends::Memory allocate_for_calls(std::int64_t bytes,
                                      const backends::Settings& settings) override {
    return settings.text("register_buffers").empty() ? allocate(bytes) : allocate_with_nccl(bytes);
  }

  std::int64_t attention_scratch_bytes(const backends::AttentionCall& call) override {
    try {
      return shared_.attention().scratch_bytes(call);
    } catch (const Error&) {
      return 0;  // prepare_whole gives the reason
    }
  }

  void transfer(void* to, const void* from, std::int64_t bytes) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, transfers_->get()), "to copy");
    transfers_->synchronize();
  }

  std::unique_ptr<backends::Stream> make_stream(const backends::StreamOptions& options) override {
    return std::make_unique<CudaStream>(shared_, options);
  }
  std::unique_ptr<backends::Event> make_event() override { return std::make_unique<CudaEvent>(); }
  std::unique_ptr<backends::Gate> make_gate() override {
    return std::make_unique<CudaGate>(
        shared_.job.timeout_s, [this](const Group& group) -> StartLine* {
          if (group.size == 1 || info_.shared) return nullptr;
          return &start_lines_.try_emplace({group.size, group.index}, shared_, group).first->second;
        });
  }
  std::unique_ptr<backends::Communicator> make_communicator(const Group& group,
                                                            const backends::Settings& settings,
                                                            bool /*alone*/) override {
    return std::make_unique<NcclCommunicator>(shared_, group, settings);
  }
  backends::Recorder& recorder() override { return recorder_; }

  void push_range(const std::string& name) override { nvtxRangePushA(name.c_str()); }
  void pop_range() override { nvtxRangePop(); }

 private:
  void open(int index) {
    check(cudaSetDevice(index), "to open the GPU");
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, index), "to describe the GPU");
    std::array<char, 32> pci{};
    check(cudaDeviceGetPCIBusId(pci.data(), pci.size(), index), "to locate the GPU");
    nvml_.emplace(pci.data());
    transfers_.emplace(shared_, backends::StreamOptions{});
    int runtime = 0;
    int driver = 0;
    cudaRuntimeGetVersion(&runtime);
    cudaDriverGetVersion(&driver);
    info_ = {.backend = "cuda",
             .name = properties.name,
             .index = index,
             .pci = lowercase(pci.data()),
             .processors = properties.multiProcessorCount,
             .memory_bytes = static_cast<std::int64_t>(properties.totalGlobalMem),
             .workspace_bytes = {kGemmWorkspaceBytes, kGemmWorkspaceBytes, kGemmWorkspaceBytes,
                                 kGemmWorkspaceBytes},
             .nearest_cpus = backends::cpus_near(lowercase(pci.data())),
             .compute_capability = 10 * properties.major + properties.minor,
             .comm_library = "NCCL",
             .versions = {{"cuda", cuda_version(runtime)},
                          {"cuda_driver", cuda_version(driver)},
                          {"driver", nvml_->driver_version()},
                          {"cublaslt", std::to_string(cublasLtGetVersion())},
                          {"cupti", cupti_version()},
                          {"nccl", nccl_version()}},
             .fused_attention = "cuDNN"};
    if (info_.compute_capability < 89)
      info_.no_fp8 = fmt::format("it needs a GPU of compute capability 8.9, and this one has {}.{}",
                                 properties.major, properties.minor);
    load_attention();
    info_.libraries = loaded_libraries();
    for (const char byte : properties.uuid.bytes)
      info_.id += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  }

  /// Only steps need it, so its absence is told only to them.
  void load_attention() {
    try {
      const std::filesystem::path module = load_attention_libraries(CUDART_VERSION / 1000);
      const auto version = reinterpret_cast<decltype(&overlap_cudnn_version)>(
          backends::load_symbol(module, "overlap_cudnn_version"));
      shared_.make_attention =
          reinterpret_cast<MakeAttention*>(backends::load_symbol(module, "overlap_make_attention"));
      int cuda_major = 0;
      info_.versions["cudnn"] = std::to_string(version(&cuda_major));
      load_nvrtc(cuda_major);
    } catch (const Error& error) {
      shared_.why_no_attention = error.what();
      info_.versions.try_emplace("cudnn", "none");
    }
  }

  static std::int64_t memory_free() {
    std::size_t free = 0;
    std::size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "to read the free memory");
    return static_cast<std::int64_t>(free);
  }

  CudaRecorder recorder_;
  Shared shared_;
  backends::DeviceInfo info_;
  std::int64_t sharers_ = 1;
  std::optional<Nvml> nvml_;
  std::optional<CudaStream> transfers_;
  std::map<std::pair<int, int>, StartLine> start_lines_;  // by the size and the index of the group
};

}  // namespace
}  // namespace overlap::cuda

extern "C" const overlap::backends::Module* overlap_backend() {
  using namespace overlap;
  static const backends::Module module{
      .obstacle = cuda::obstacle,
      .open = [](Job& job,
                 const backends::DeviceOptions& options) -> std::unique_ptr<backends::Device> {
        return std::make_unique<cuda::CudaDevice>(job, options);
      }};
  return &module;
}
