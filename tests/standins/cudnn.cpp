// The stand-in for cuDNN. NVIDIA's real front end expands attention into a graph of small
// operations, and this evaluates whatever graph it is given, by the tensors' own sizes and strides.

#include <cudnn.h>
#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <memory>
#include <numeric>
#include <vector>

#include "tests/standins/standin.h"

using namespace standin;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

using Index = std::array<std::int64_t, 4>;
using Name = cudnnBackendAttributeName_t;

struct Descriptor {
  cudnnBackendDescriptorType_t type;
  std::map<Name, std::vector<std::int64_t>> numbers;
  std::map<Name, std::vector<Descriptor>> parts;

  std::int64_t number(Name name) const {
    return numbers.contains(name) ? numbers.at(name).at(0) : 0;
  }
  const Descriptor& part(Name name) const { return parts.at(name).at(0); }
};

Descriptor& own(void* handle) { return *static_cast<Descriptor*>(handle); }

std::size_t size_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  return type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR ||
                 type == CUDNN_TYPE_HANDLE
             ? 8
             : 4;
}

struct Tensor {
  std::int64_t uid;
  Index sizes, strides;
  cudnnDataType_t type;
  bool is_virtual, by_value;

  explicit Tensor(const Descriptor& given)
      : uid(given.number(CUDNN_ATTR_TENSOR_UNIQUE_ID)),
        type(static_cast<cudnnDataType_t>(given.number(CUDNN_ATTR_TENSOR_DATA_TYPE))),
        is_virtual(given.number(CUDNN_ATTR_TENSOR_IS_VIRTUAL) != 0),
        by_value(given.number(CUDNN_ATTR_TENSOR_IS_BY_VALUE) != 0) {
    require(given.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS).size() == 4,
            "attention's tensors have four dimensions");
    std::copy_n(given.numbers.at(CUDNN_ATTR_TENSOR_DIMENSIONS).begin(), 4, sizes.begin());
    std::copy_n(given.numbers.at(CUDNN_ATTR_TENSOR_STRIDES).begin(), 4, strides.begin());
    // A virtual tensor is nowhere in memory, and the front end's strides for it may overlap.
    if (is_virtual) strides = {sizes[1] * sizes[2] * sizes[3], sizes[2] * sizes[3], sizes[3], 1};
  }

  /// A smaller dimension is shared in groups, which covers both broadcasts and grouped queries.
  std::int64_t offset(const Index& index, const Index& within) const {
    std::int64_t at = 0;
    for (int d = 0; d < 4; ++d) at += index[d] * sizes[d] / within[d] * strides[d];
    return at;
  }
  std::int64_t extent() const {
    return offset({sizes[0] - 1, sizes[1] - 1, sizes[2] - 1, sizes[3] - 1}, sizes) + 1;
  }
  Element element() const {
    if (type == CUDNN_DATA_BFLOAT16) return Element::of<overlap::kernels::BFloat16>();
    if (type == CUDNN_DATA_HALF) return Element::of<overlap::kernels::Half>();
    return type == CUDNN_DATA_INT32 ? Element::of<std::int32_t>() : Element::of<float>();
  }
  template <class F>
  void each(F f) const {
    for (Index i{}; i[0] < sizes[0]; ++i[0])
      for (i[1] = 0; i[1] < sizes[1]; ++i[1])
        for (i[2] = 0; i[2] < sizes[2]; ++i[2])
          for (i[3] = 0; i[3] < sizes[3]; ++i[3]) f(i, offset(i, sizes));
  }
};

struct Operation {
  Descriptor given;
  std::vector<Tensor> inputs;
  Tensor output;
};

Operation operation_of(const Descriptor& given) {
  static const std::map<cudnnBackendDescriptorType_t, std::vector<Name>> roles{
      {CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR,
       {CUDNN_ATTR_OPERATION_POINTWISE_YDESC, CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
        CUDNN_ATTR_OPERATION_POINTWISE_BDESC, CUDNN_ATTR_OPERATION_POINTWISE_TDESC}},
      {CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
       {CUDNN_ATTR_OPERATION_MATMUL_CDESC, CUDNN_ATTR_OPERATION_MATMUL_ADESC,
        CUDNN_ATTR_OPERATION_MATMUL_BDESC}},
      {CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR,
       {CUDNN_ATTR_OPERATION_REDUCTION_YDESC, CUDNN_ATTR_OPERATION_REDUCTION_XDESC}},
      {CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR,
       {CUDNN_ATTR_OPERATION_RESHAPE_YDESC, CUDNN_ATTR_OPERATION_RESHAPE_XDESC}}};
  if (!roles.contains(given.type))
    violation("cuDNN's operation " + std::to_string(given.type) + " is unknown");
  const std::vector<Name>& names = roles.at(given.type);
  Operation operation{given, {}, Tensor(given.part(names[0]))};
  for (auto name = names.begin() + 1; name != names.end() && given.parts.contains(*name); ++name)
    operation.inputs.emplace_back(given.part(*name));
  return operation;
}

double pointwise(const Descriptor& how, const Index& index, double x, double b, double t) {
  switch (how.number(CUDNN_ATTR_POINTWISE_MODE)) {
    case CUDNN_POINTWISE_IDENTITY:
      return x;
    case CUDNN_POINTWISE_ADD:
      return x + b;
    case CUDNN_POINTWISE_SUB:
      return x - b;
    case CUDNN_POINTWISE_MUL:
      return x * b;
    case CUDNN_POINTWISE_DIV:
      return x / b;
    case CUDNN_POINTWISE_EXP:
      return std::exp(x);
    case CUDNN_POINTWISE_LOG:
      return std::log(x);
    case CUDNN_POINTWISE_GEN_INDEX:
      return static_cast<double>(index.at(how.number(CUDNN_ATTR_POINTWISE_AXIS)));
    case CUDNN_POINTWISE_CMP_GE:
      return fault("no_causal_mask") || x >= b ? 1 : 0;
    case CUDNN_POINTWISE_BINARY_SELECT:
      return t != 0 ? x : b;
    default:
      violation("cuDNN's pointwise mode " + std::to_string(how.number(CUDNN_ATTR_POINTWISE_MODE)) +
                " is unknown");
  }
}

using Values = std::map<std::int64_t, std::vector<double>>;

std::vector<double> evaluate(const Operation& op, const Values& values) {
  const Tensor& y = op.output;
  const Tensor& x = op.inputs[0];
  const std::vector<double>& first = values.at(x.uid);
  std::vector<double> result(y.extent());
  if (op.given.type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR) {
    require(y.sizes == Index{x.sizes[0], x.sizes[1], x.sizes[3], x.sizes[2]},
            "a reshape that is no transposition");
    y.each([&](const Index& i, std::int64_t at) {
      result[at] = first[x.offset({i[0], i[1], i[3], i[2]}, x.sizes)];
    });
  } else if (op.given.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR) {
    const bool most =
        op.given.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC).number(CUDNN_ATTR_REDUCTION_OPERATOR) ==
        CUDNN_REDUCE_TENSOR_MAX;
    if (most) result.assign(result.size(), -INFINITY);
    x.each([&](const Index& i, std::int64_t at) {
      double& total = result[y.offset(i, x.sizes)];
      total = most ? std::max(total, first[at]) : total + first[at];
    });
  } else if (op.given.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) {
    const Tensor& b = op.inputs[1];
    const std::vector<double>& second = values.at(b.uid);
    require(x.sizes[3] == b.sizes[2] && x.sizes[2] == y.sizes[2] && b.sizes[3] == y.sizes[3],
            "cuDNN's matrices do not fit");
    y.each([&](const Index& i, std::int64_t at) {
      const double* row = &first[x.offset({i[0], i[1], i[2], 0}, y.sizes)];
      const double* column = &second[b.offset({i[0], i[1], 0, i[3]}, y.sizes)];
      for (std::int64_t k = 0; k < x.sizes[3]; ++k)
        result[at] += row[k * x.strides[3]] * column[k * b.strides[2]];
    });
  } else {
    const Descriptor& how = op.given.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    y.each([&](const Index& i, std::int64_t at) {
      const auto input = [&](std::size_t n) {
        return n < op.inputs.size() ? values.at(op.inputs[n].uid)[op.inputs[n].offset(i, y.sizes)]
                                    : 0;
      };
      result[at] = pointwise(how, i, input(0), input(1), input(2));
    });
  }
  return result;
}

std::vector<double> read(const Tensor& tensor, const void* data) {
  std::vector<double> all(tensor.extent());
  const Element element = tensor.element();
  tensor.each([&](const Index&, std::int64_t at) { all[at] = element.read(data, at); });
  return all;
}

void run_graph(std::vector<Operation> left, Values values,
               const std::map<std::int64_t, void*>& places) {
  std::map<std::int64_t, bool> produced;
  for (const Operation& op : left) produced[op.output.uid] = true;
  for (const Operation& op : left) {
    for (const Tensor& input : op.inputs) {
      if (!produced[input.uid] && !values.contains(input.uid))
        values[input.uid] = read(input, places.at(input.uid));
    }
  }
  while (!left.empty()) {
    const auto ready = std::find_if(left.begin(), left.end(), [&](const Operation& op) {
      return std::all_of(op.inputs.begin(), op.inputs.end(),
                         [&](auto& input) { return values.contains(input.uid); });
    });
    require(ready != left.end(), "cuDNN's graph has a cycle");
    const Tensor& y = ready->output;
    const std::vector<double>& result = values[y.uid] = evaluate(*ready, values);
    if (!y.is_virtual)
      y.each([&](const Index&, std::int64_t at) {
        y.element().write(places.at(y.uid), at, result[at]);
      });
    left.erase(ready);
  }
}

/// The real one opens NVRTC by its name. Here, as with a toolkit that is off the loader's path,
/// that works only once it has been loaded.
bool nvrtc_is_loaded() {
  const std::string name = "libnvrtc.so." + std::to_string(CUDART_VERSION / 1000);
  return !fault("no_nvrtc") && dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD) != nullptr;
}

}  // namespace

size_t cudnnGetVersion() { return CUDNN_VERSION; }
const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "CUDNN_STATUS_NOT_SUPPORTED"; }
size_t cudnnGetCudartVersion() { return CUDART_VERSION; }

void cudnnGetLastErrorString(char* message, size_t max_size) {
  // As the real one's, it names the cause only after a long preamble.
  const std::string text =
      std::string(220, '.') + "Reason: libnvrtc could not be opened\nReason: a later engine's";
  std::snprintf(message, max_size, "%s", nvrtc_is_loaded() ? "" : text.c_str());
}

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  require_open_gate("starting cuDNN");
  *handle = new cudnnContext;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* streamId) {
  *streamId = handle->stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t* descriptor) {
  *descriptor = reinterpret_cast<cudnnBackendDescriptor_t>(new Descriptor{descriptorType});
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete &own(descriptor);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor, Name attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t elementCount, const void* arrayOfElements) {
  Descriptor& target = own(descriptor);
  for (std::int64_t i = 0; i < elementCount; ++i) {
    if (attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
      target.parts[attributeName].push_back(own(static_cast<void* const*>(arrayOfElements)[i]));
    } else {
      const std::size_t bytes = size_of(attributeType);
      std::memcpy(&target.numbers[attributeName].emplace_back(),
                  static_cast<const char*>(arrayOfElements) + i * bytes, bytes);
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  Descriptor& target = own(descriptor);
  if (target.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR && !fault("no_attention_engine") &&
      nvrtc_is_loaded()) {
    const Descriptor engine{CUDNN_BACKEND_ENGINE_DESCRIPTOR,
                            {{CUDNN_ATTR_ENGINE_GLOBAL_INDEX, {0}}},
                            {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH,
                              {target.part(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH)}}}};
    target.parts[CUDNN_ATTR_ENGINEHEUR_RESULTS] = {
        {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
         {{CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, {256}},
          {CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED, {0}}},
         {{CUDNN_ATTR_ENGINECFG_ENGINE, {engine}}}}};
  }
  if (target.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
    require_open_gate("compiling cuDNN's kernel");
    standin::log("cuDNN compiled a plan");
    target.numbers[CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE] = {fault("large_workspace") ? 32 << 20
                                                                                         : 256};
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor, Name attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t* elementCount,
                                       void* arrayOfElements) {
  Descriptor& source = own(descriptor);
  const bool parts = attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
  const std::int64_t count =
      parts ? std::ssize(source.parts[attributeName]) : std::ssize(source.numbers[attributeName]);
  if (elementCount != nullptr) *elementCount = count;
  for (std::int64_t i = 0; i < std::min(count, requestedElementCount); ++i) {
    if (parts) {
      own(static_cast<void**>(arrayOfElements)[i]) = source.parts[attributeName][i];
    } else {
      std::memcpy(static_cast<char*>(arrayOfElements) + i * size_of(attributeType),
                  &source.numbers[attributeName][i], size_of(attributeType));
    }
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  const Descriptor& plan = own(executionPlan);
  const Descriptor& pack = own(variantPack);
  const auto pointer = overlap::kernels::bits_as<void*, std::int64_t>;
  require_device_memory(pointer(pack.number(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)),
                        plan.number(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE), "cuDNN's workspace");
  std::map<std::int64_t, void*> places;
  for (std::size_t i = 0;
       const std::int64_t uid : pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS))
    places[uid] = pointer(pack.numbers.at(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)[i++]);

  std::vector<Operation> operations;
  Values by_value;
  const Descriptor& graph = plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
                                .part(CUDNN_ATTR_ENGINECFG_ENGINE)
                                .part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
  for (const Descriptor& given : graph.parts.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    std::vector<Tensor> tensors = operations.emplace_back(operation_of(given)).inputs;
    tensors.push_back(operations.back().output);
    for (const Tensor& tensor : tensors) {
      if (tensor.is_virtual) continue;
      const void* data = places.at(tensor.uid);
      if (tensor.by_value) {
        by_value[tensor.uid] = read(tensor, data);
        continue;
      }
      require(reinterpret_cast<std::uintptr_t>(data) % 16 == 0,
              "cuDNN's tensors are aligned to 16 bytes");
      require_device_memory(data, tensor.extent() * tensor.element().bytes,
                            "one of cuDNN's tensors");
    }
  }
  load_lazily("attention " + std::to_string(reinterpret_cast<std::uintptr_t>(executionPlan)));
  enqueue(handle->stream, {Work::Kind::driver_kernel, "cudnn_generated_sdpa",
                           [=] { run_graph(operations, by_value, places); }});
  return CUDNN_STATUS_SUCCESS;
}
