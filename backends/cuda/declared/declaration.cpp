#include "backends/declaration.h"

#include "backends/cuda/declared/libraries.h"
#include "backends/gpus.h"
#include "support/environment.h"
#include "support/text.h"

namespace overlap::cuda {
namespace {

using backends::always;
using backends::DeviceInfo;
using backends::Knob;
using backends::Tuned;
using Values = std::vector<std::string>;

/// Asks the kernel, not CUDA, so that a GPU with a broken driver is still seen.
bool host_has_nvidia_gpu() {
  std::error_code ignored;
  if (std::filesystem::exists("/dev/nvidiactl", ignored)) return true;
  // Under WSL the GPU is not on the PCI bus.
  if (std::filesystem::exists("/usr/lib/wsl/lib/libcuda.so.1", ignored)) return true;
  return !backends::pci_gpus("0x10de").empty();
}

/// The 28 of "2.28.9".
int nccl_minor(const DeviceInfo& device) {
  return std::stoi(split(device.versions.at("nccl"), '.').at(1));
}

/// NCCL's name for a collective that has algorithms and protocols. Sends and receives have neither.
std::string nccl_function(op::Primitive primitive) {
  using enum op::Primitive;
  if (primitive == all_to_all || primitive == gather || primitive == scatter ||
      primitive == sendrecv)
    return {};
  std::string name = op::name_of(primitive);
  std::erase(name, '_');
  return name;
}

/// Unscoped, the variable would bind every collective of the user's job.
auto scoped_advice(const char* name) {
  return [name](const std::string& value, const Tuned& tuned) {
    if (value.empty()) return fmt::format("unset {}", name);
    if (nccl_minor(tuned.device) >= 24)
      return fmt::format("export {}={}:{}", name, nccl_function(tuned.primitive), lowercase(value));
    return fmt::format("export {}={}   # binds every collective; NCCL 2.24 can confine it to one",
                       name, value);
  };
}

Knob max_ctas() {
  const auto advice = [](const std::string& value, const Tuned&) {
    return value.empty() ? "unset NCCL_MAX_CTAS" : "export NCCL_MAX_CTAS=" + value;
  };
  const auto obstacle = [](const std::string& value, const DeviceInfo&) -> std::string {
    for (const char* name :
         {"NCCL_MAX_CTAS", "NCCL_MIN_CTAS", "NCCL_MIN_NCHANNELS", "NCCL_MIN_NRINGS"}) {
      const bool always_wins = std::string_view(name).ends_with("CTAS");
      if (!is_set(name) || (!always_wins && integer_variable(name) <= std::stoi(value))) continue;
      return fmt::format(
          "{} is set, in the environment or in nccl.conf, and NCCL would follow it and not "
          "--nccl-max-ctas {}.",
          name, value);
    }
    return {};
  };
  return {.key = "nccl_max_ctas",
          .help = "The most CTAs that NCCL may use",
          .most = 64,
          .of_communicator = true,
          .worth_trying = always({"", "4", "8", "16", "32"}),
          .advice = advice,
          .obstacle = obstacle};
}

Knob algorithm() {
  const auto tried = [](const Tuned& tuned) {
    if (nccl_function(tuned.primitive).empty()) return Values{};
    return tuned.primitive == op::Primitive::all_reduce ? Values{"", "Ring", "Tree"}
                                                        : Values{"", "Ring"};
  };
  return {.key = "nccl_algo",
          .help = "NCCL's algorithm",
          .choices = {"auto", "Ring", "Tree", "NVLS", "NVLSTree", "CollnetDirect", "CollnetChain",
                      "PAT"},
          .of_communicator = true,
          .worth_trying = tried,
          .advice = scoped_advice("NCCL_ALGO")};
}

Knob protocol() {
  // Where NCCL does not pick LL128 itself, it can corrupt data.
  const auto tried = [](const Tuned& tuned) {
    return nccl_function(tuned.primitive).empty() ? Values{} : Values{"", "Simple", "LL"};
  };
  return {.key = "nccl_proto",
          .help = "NCCL's protocol",
          .choices = {"auto", "Simple", "LL", "LL128"},
          .of_communicator = true,
          .worth_trying = tried,
          .advice = scoped_advice("NCCL_PROTO")};
}

Knob sm_target() {
  const auto tried = [](const Tuned& tuned) {
    Values values{""};
    for (const int spared : {16, 32}) {
      if (tuned.device.processors > spared)
        values.push_back(std::to_string(tuned.device.processors - spared));
    }
    return values;
  };
  const auto advice = [](const std::string& value, const Tuned& tuned) -> std::string {
    if (value.empty()) return "torch._C._set_sm_carveout_experimental(None)   # in Python";
    return fmt::format(
        "torch.backends.cuda.preferred_blas_library(\"cublaslt\")   # in Python; only it follows "
        "the next\n"
        "torch._C._set_sm_carveout_experimental({})",
        tuned.device.processors - std::stoi(value));
  };
  const auto obstacle = [](const std::string& value, const DeviceInfo& device) {
    return std::stoi(value) <= device.processors
               ? ""
               : fmt::format("--sm-target is {}, but the GPU has {} SMs.", value,
                             device.processors);
  };
  return {.key = "sm_target",
          .help = "The SMs that cuBLASLt should plan for",
          .most = 4096,
          .worth_trying = tried,
          .advice = advice,
          .obstacle = obstacle};
}

// These two take a change to the user's code, so `tune` keeps them as they are given.

Knob graphs() {
  return {.key = "cuda_graph",
          .help = "Launch each stream's work as a CUDA graph",
          .choices = {"off", "on"},
          .bare = true,
          .of_run = true,
          .only_independent = true,
          .worth_trying = always({}),
          .advice = [](const std::string&, const Tuned&) {
            return "# capture the step with torch.cuda.graph";
          }};
}

Knob registration() {
  const auto advice = [](const std::string&, const Tuned&) {
    return "# allocate the buffers from a torch.cuda.MemPool that the process group has registered";
  };
  const auto obstacle = [](const std::string& value, const DeviceInfo& device) {
    const int needed = value == "local" ? 19 : 27;
    return nccl_minor(device) >= needed
               ? ""
               : fmt::format("--register-buffers {} needs NCCL 2.{}, and this is {}.", value,
                             needed, device.versions.at("nccl"));
  };
  return {.key = "register_buffers",
          .help = "Register the buffers with NCCL",
          .choices = {"none", "local", "symmetric"},
          .bare = true,
          .of_communicator = true,
          .worth_trying = always({}),
          .advice = advice,
          .obstacle = obstacle};
}

const bool kCuda = backends::declarations().add(
    "cuda",
    {.hardware = "an NVIDIA GPU",
     .present = host_has_nvidia_gpu,
     .load = []() -> const backends::Module& { return backends::load_module(load_libraries()); },
     .knobs = {backends::comm_priority("TORCH_NCCL_HIGH_PRIORITY"), max_ctas(), algorithm(),
               protocol(), sm_target(), graphs(), registration()}});

}  // namespace
}  // namespace overlap::cuda
