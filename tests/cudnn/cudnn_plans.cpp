// The real cuDNN validates, plans and compiles our attention graphs, for GPUs that are only
// described to it. Nothing is executed. It needs cuDNN 9.11 or later.

#include <fmt/format.h>

#include <catch2/catch.hpp>

#include "backends/cuda/cudnn/attention_graph.h"
#include "backends/cuda/declared/libraries.h"
#include "backends/lowering/lowering.h"
#include "support/json.h"
#include "support/units.h"
#include "workloads/training_step.h"

using namespace overlap;

namespace {

struct Gpu {
  std::string name;
  int major, sms, shared_memory_bytes;
};

int described_major = 0;

std::shared_ptr<cuda::fe::DeviceProperties> properties_of(const Gpu& gpu) {
  const std::string text = compact_json({{"deviceName", gpu.name},
                                         {"deviceVer", 100 * gpu.major},
                                         {"multiProcessorCount", gpu.sms},
                                         {"maxSharedMemoryPerBlockOptin", gpu.shared_memory_bytes},
                                         {"maxSharedMemoryPerBlock", 48 * kKiB},
                                         {"reservedSharedMemoryPerBlock", kKiB},
                                         {"warpSize", 32},
                                         {"maxRegistersPerSM", 65536},
                                         {"regsPerBlock", 65536},
                                         {"maxCtasPerSM", 32},
                                         {"maxThreadsPerBlock", 1024},
                                         {"maxThreadsPerSM", 2048},
                                         {"maxBlockSize", {1024, 1024, 64}},
                                         {"maxGridSize", {INT32_MAX, 65535, 65535}},
                                         {"totalGlobalMem", 80 * kGiB},
                                         {"l2CacheSize", 50 * kMiB},
                                         {"smClockRateKHz", 1'980'000},
                                         {"memClockRateKHz", 2'619'000},
                                         {"supportCoopLaunch", 1},
                                         {"pciDeviceId", 0},
                                         {"isTccDriver", 0},
                                         {"cudaDeviceId", 0},
                                         {"driverVer", CUDART_VERSION}});
  auto properties = std::make_shared<cuda::fe::DeviceProperties>();
  REQUIRE(properties->deserialize({text.begin(), text.end()}).is_good());
  return properties;
}

struct Job {
  std::string model;
  DType dtype;
  std::int64_t seq_len, batch;
  int cp;
};

Program one_layer_of(const Job& job) {
  workloads::Training training{
      .model = workloads::resized(workloads::find_model(job.model, nullptr), {.layers = 1}),
      .dtype = job.dtype,
      .seq_len = job.seq_len,
      .batch = job.batch,
      .layout = {.cp = job.cp},
      .ranks = job.cp,
      .attention_block = workloads::attention_block(false),
      .fused_attention = true};
  return workloads::training_step(training);
}

}  // namespace

// The front end asks the runtime which GPU it has.
cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {};
  properties->major = described_major;
  return cudaSuccess;
}

TEST_CASE("cuDNN compiles each model's attention, and its workspace fits in what is reserved") {
  const Gpu gpu = GENERATE(Gpu{"A100", 8, 108, 163 * kKiB}, Gpu{"H100", 9, 132, 227 * kKiB},
                           Gpu{"B200", 10, 148, 227 * kKiB});
  const Job job = GENERATE(
      Job{"gpt2", DType::fp16, 1024, 8, 1}, Job{"llama-3-8b", DType::bf16, 4096, 1, 1},
      Job{"llama-3-8b", DType::bf16, 8192, 1, 2}, Job{"deepseek-v3", DType::bf16, 4096, 1, 1});
  CAPTURE(gpu.name, job.model, job.seq_len, job.cp);
  cuda::load_nvrtc(static_cast<int>(cudnnGetCudartVersion() / 1000));
  described_major = gpu.major;
  const Program plain = one_layer_of(job);
  Program reserved = plain;
  std::vector<std::int64_t> workspaces;
  backends::reserve_attention_scratch(reserved, [&](const backends::AttentionCall& call) {
    cuda::fe::graph::Graph graph;
    graph.set_device_properties(properties_of(gpu)).set_sm_version(10 * gpu.major);
    cuda::describe(graph, call);
    cuda::fe::error_t status = graph.build({cuda::fe::HeurMode_t::A});
    const bool backward = call.d_out.data != nullptr;
    // The step then runs the lowered form, with a warning.
    const bool known_refusal = backward && gpu.major == 8 && call.shape.head_dim > 128;
    INFO(status.get_message());
    CHECK((status.is_good() || known_refusal));
    workspaces.push_back(status.is_good() ? graph.get_workspace_size() : 0);
    fmt::print("{} {} at {}, cp {}, {}: {}\n", gpu.name, job.model, job.seq_len, job.cp,
               backward ? "backward" : "forward",
               status.is_good() ? format_bytes(workspaces.back())
                                : cuda::first_reason(status.get_message()));
    return workspaces.back();
  });
  REQUIRE(std::ssize(workspaces) == 2 * job.cp);

  auto workspace = workspaces.begin();
  for (const Op& op : reserved.ops) {
    const auto check = [&](const auto& work) {
      if constexpr (requires { work.log_sums; }) {
        const auto room = [&](const Program& program) {
          return program.buffers[work.scores.buffer].bytes() -
                 work.scores.offset * size_of(work.scores.dtype);
        };
        CHECK(room(reserved) >= *workspace);
        // `estimate` has no GPU to ask, and counts what the Program has of itself.
        if (gpu.major >= 9) CHECK(room(plain) >= *workspace);
        ++workspace;
      }
    };
    std::visit(check, op.work);
  }
}
