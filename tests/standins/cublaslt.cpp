// The stand-in for cuBLASLt: column-major arithmetic, written from the header's own description.

#include <cublasLt.h>

#include <array>
#include <cstring>
#include <map>
#include <vector>

#include "tests/standins/standin.h"

using namespace standin;

namespace {

using overlap::kernels::BFloat16;
using overlap::kernels::Half;

/// Attribute values by name. Each must be given with its exact size.
struct Attributes {
  std::map<int, std::int64_t> values;

  cublasStatus_t set(const std::map<int, std::size_t>& sizes, int name, const void* value,
                     std::size_t bytes) {
    require(sizes.contains(name), "a cuBLASLt attribute that the stand-in does not know");
    if (bytes != sizes.at(name)) return CUBLAS_STATUS_INVALID_VALUE;
    std::memcpy(&(values[name] = 0), value, bytes);
    return CUBLAS_STATUS_SUCCESS;
  }

  std::int64_t get(int name, std::int64_t otherwise) const {
    return values.contains(name) ? values.at(name) : otherwise;
  }
};

struct Layout : Attributes {
  cudaDataType type;
  std::int64_t rows, columns, leading;

  std::int64_t batch() const { return get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1); }
  std::int64_t stride() const { return get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 0); }
  Element element() const {
    if (type == CUDA_R_16BF) return Element::of<BFloat16>();
    if (type == CUDA_R_16F) return Element::of<Half>();
    if (type == CUDA_R_8F_E4M3) return Element::of<overlap::kernels::Float8>();
    return type == CUDA_R_32F ? Element::of<float>() : Element::of<double>();
  }
  std::size_t bytes() const {
    return ((batch() - 1) * stride() + (columns - 1) * leading + rows) * element().bytes;
  }

  /// One matrix of the batch, as consecutive columns, or with `by_rows` as consecutive rows.
  std::vector<double> unpack(const void* data, std::int64_t item, bool by_rows) const {
    std::vector<double> all(rows * columns);
    const auto read = element().read;
    const std::int64_t first = item * stride();
    for (std::int64_t j = 0; j < columns; ++j) {
      for (std::int64_t i = 0; i < rows; ++i)
        all[by_rows ? i * columns + j : j * rows + i] = read(data, first + j * leading + i);
    }
    return all;
  }
};

struct Description : Attributes {
  cublasComputeType_t compute;
  cudaDataType_t scale;
};

template <class Own, class Handle>
Own& as(Handle handle) {
  return *reinterpret_cast<Own*>(handle);
}

template <class Own, class Handle>
cublasStatus_t create(Handle* handle, Own value) {
  *handle = reinterpret_cast<Handle>(new Own(std::move(value)));
  return CUBLAS_STATUS_SUCCESS;
}

template <class Own, class Handle>
cublasStatus_t destroy(Handle handle) {
  delete &as<Own>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

struct Product {
  Description description;
  Layout a, b, d;

  bool transposed(cublasLtMatmulDescAttributes_t which) const {
    return description.get(which, CUBLAS_OP_N) == CUBLAS_OP_T;
  }
  std::int64_t depth() const {
    return transposed(CUBLASLT_MATMUL_DESC_TRANSA) ? a.rows : a.columns;
  }

  /// Only A transposed and B not, with rows of a multiple of 16 bytes, on compute capability 8.9.
  bool valid_for_fp8() const {
    return transposed(CUBLASLT_MATMUL_DESC_TRANSA) && !transposed(CUBLASLT_MATMUL_DESC_TRANSB) &&
           a.leading % 16 == 0 && b.leading % 16 == 0 && d.leading % 8 == 0 &&
           d.type == CUDA_R_16BF && !fault("a100");
  }

  /// The factor that one of the scale pointers gives. It is read on the device, as the GEMM runs.
  const float* scale_at(cublasLtMatmulDescAttributes_t which) const {
    const auto* scale = overlap::kernels::bits_as<const float*>(description.get(which, 0));
    if (scale == nullptr) return nullptr;
    require(a.type == CUDA_R_8F_E4M3, "cuBLASLt takes scales only for fp8");
    require(reinterpret_cast<std::uintptr_t>(scale) % 16 == 0, "a scale that is not aligned");
    require_device_memory(scale, sizeof *scale, "cuBLASLt's scale");
    return fault("ignored_scales") ? nullptr : scale;
  }

  bool valid() const {
    const bool tb = transposed(CUBLASLT_MATMUL_DESC_TRANSB);
    const bool wide = a.type == CUDA_R_64F;
    return a.rows * a.columns == d.rows * depth() && (tb ? b.columns : b.rows) == depth() &&
           (tb ? b.rows : b.columns) == d.columns && a.leading >= a.rows && b.leading >= b.rows &&
           d.leading >= d.rows && a.batch() == d.batch() && b.batch() == d.batch() &&
           a.type == b.type &&
           (a.type == CUDA_R_8F_E4M3 ? valid_for_fp8()
                                     : d.type == a.type || (!wide && d.type == CUDA_R_32F)) &&
           description.compute == (wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F) &&
           description.scale == (wide ? CUDA_R_64F : CUDA_R_32F);
  }

  void run(double alpha, const void* a_data, const void* b_data, double beta, void* d_data,
           const void* bias) const {
    const Element out = d.element();
    const std::int64_t k = depth();
    for (std::int64_t item = 0; item < d.batch(); ++item) {
      const auto left = a.unpack(a_data, item, !transposed(CUBLASLT_MATMUL_DESC_TRANSA));
      const auto right = b.unpack(b_data, item, transposed(CUBLASLT_MATMUL_DESC_TRANSB));
      for (std::int64_t j = 0; j < d.columns; ++j) {
        for (std::int64_t i = 0; i < d.rows; ++i) {
          double sum = 0;
          for (std::int64_t l = 0; l < k; ++l) sum += left[i * k + l] * right[j * k + l];
          const std::int64_t at = item * d.stride() + j * d.leading + i;
          out.write(d_data, at,
                    alpha * sum + (beta != 0 ? beta * out.read(d_data, at) : 0) +
                        (bias ? out.read(bias, i) : 0));
        }
      }
    }
  }
};

/// What an algorithm from the heuristic relies on.
struct Algorithm {
  std::uint64_t mark;
  std::uint64_t workspace_bytes;
  std::array<std::uint64_t, 3> alignment;
};

constexpr std::uint64_t kFromHeuristic = 0x600d;

}  // namespace

size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
const char* cublasLtGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_INVALID_VALUE
             ? "an unsupported value or parameter was passed to the function"
             : "an error of the stand-in";
}

cublasStatus_t cublasLtCreate(cublasLtHandle_t* lightHandle) {
  return create(lightHandle, current_device());
}
cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) { return destroy<int>(lightHandle); }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* matLayout, cudaDataType type,
                                          uint64_t rows, uint64_t cols, int64_t ld) {
  if (fault("wrong_leading_dimension")) ++ld;
  return create(
      matLayout,
      Layout{{}, type, static_cast<std::int64_t>(rows), static_cast<std::int64_t>(cols), ld});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  return destroy<Layout>(matLayout);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                                cublasLtMatrixLayoutAttribute_t attr,
                                                const void* buf, size_t sizeInBytes) {
  return as<Layout>(matLayout).set(
      {{CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 4}, {CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, 8}},
      attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* matmulDesc,
                                        cublasComputeType_t computeType, cudaDataType_t scaleType) {
  return create(matmulDesc, Description{{}, computeType, scaleType});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  return destroy<Description>(matmulDesc);
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                                              cublasLtMatmulDescAttributes_t attr, const void* buf,
                                              size_t sizeInBytes) {
  return as<Description>(matmulDesc)
      .set({{CUBLASLT_MATMUL_DESC_TRANSA, 4},
            {CUBLASLT_MATMUL_DESC_TRANSB, 4},
            {CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, 4},
            {CUBLASLT_MATMUL_DESC_EPILOGUE, 4},
            {CUBLASLT_MATMUL_DESC_FAST_ACCUM, 1},
            {CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, 8},
            {CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, 8},
            {CUBLASLT_MATMUL_DESC_BIAS_POINTER, 8}},
           attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* pref) {
  return create(pref, Attributes{});
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  return destroy<Attributes>(pref);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                                    cublasLtMatmulPreferenceAttributes_t attr,
                                                    const void* buf, size_t sizeInBytes) {
  return as<Attributes>(pref).set({{CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 8},
                                   {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 4},
                                   {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 4},
                                   {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, 4},
                                   {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 4}},
                                  attr, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*lightHandle*/, cublasLtMatmulDesc_t operationDesc,
    cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc, cublasLtMatrixLayout_t /*Cdesc*/,
    cublasLtMatrixLayout_t Ddesc, cublasLtMatmulPreference_t preference, int /*requestedAlgoCount*/,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[], int* returnAlgoCount) {
  if (!Product{as<Description>(operationDesc), as<Layout>(Adesc), as<Layout>(Bdesc),
               as<Layout>(Ddesc)}
           .valid())
    return CUBLAS_STATUS_INVALID_VALUE;
  *returnAlgoCount = fault("no_algorithm") ? 0 : 1;
  const auto wish = [&](int name, int otherwise) {
    return static_cast<std::uint64_t>(as<Attributes>(preference).get(name, otherwise));
  };
  const Algorithm algorithm{kFromHeuristic,
                            wish(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, 0),
                            {wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, 256),
                             wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, 256),
                             wish(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, 256)}};
  heuristicResultsArray[0] = {.workspaceSize = algorithm.workspace_bytes,
                              .state = CUBLAS_STATUS_SUCCESS};
  std::memcpy(&heuristicResultsArray[0].algo, &algorithm, sizeof algorithm);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*lightHandle*/, cublasLtMatmulDesc_t computeDesc,
                              const void* alpha, const void* A, cublasLtMatrixLayout_t Adesc,
                              const void* B, cublasLtMatrixLayout_t Bdesc, const void* beta,
                              const void* C, cublasLtMatrixLayout_t Cdesc, void* D,
                              cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, size_t workspaceSizeInBytes, cudaStream_t stream) {
  const Product product{as<Description>(computeDesc), as<Layout>(Adesc), as<Layout>(Bdesc),
                        as<Layout>(Ddesc)};
  if (!product.valid()) return CUBLAS_STATUS_INVALID_VALUE;
  require(C == D && Cdesc == Ddesc, "the stand-in multiplies only in place");
  require(algo != nullptr, "without an algorithm, cuBLASLt searches while the clock runs");
  Algorithm algorithm{};
  std::memcpy(&algorithm, algo, sizeof algorithm);
  require(algorithm.mark == kFromHeuristic, "an algorithm that the heuristic did not give");
  require(workspaceSizeInBytes >= algorithm.workspace_bytes,
          "less workspace than the heuristic was promised");
  const auto aligned = [](const void* data, std::uint64_t bytes) {
    return reinterpret_cast<std::uintptr_t>(data) % bytes == 0;
  };
  require(aligned(A, algorithm.alignment[0]) && aligned(B, algorithm.alignment[1]) &&
              aligned(D, algorithm.alignment[2]) && aligned(workspace, 256),
          "less alignment than the heuristic was promised");
  require_device_memory(workspace, workspaceSizeInBytes, "cuBLASLt's workspace");
  require_device_memory(A, product.a.bytes(), "cuBLASLt's A");
  require_device_memory(B, product.b.bytes(), "cuBLASLt's B");
  require_device_memory(D, product.d.bytes(), "cuBLASLt's D");
  const void* bias = nullptr;
  if (product.description.get(CUBLASLT_MATMUL_DESC_EPILOGUE, 0) == CUBLASLT_EPILOGUE_BIAS) {
    bias = overlap::kernels::bits_as<const void*>(
        product.description.get(CUBLASLT_MATMUL_DESC_BIAS_POINTER, 0));
    require_device_memory(bias, product.d.rows * product.d.element().bytes, "cuBLASLt's bias");
  }
  const std::string name = "standin_gemm_" + std::to_string(product.d.rows) + "x" +
                           std::to_string(product.d.columns) + "x" +
                           std::to_string(product.depth());
  load_lazily(name);
  const auto scale = product.description.scale == CUDA_R_64F ? read_as<double> : read_as<float>;
  const float* a_scale = product.scale_at(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER);
  const float* b_scale = product.scale_at(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER);
  enqueue(stream, {Work::Kind::runtime_kernel, name, [=, a = scale(alpha, 0), b = scale(beta, 0)] {
                     product.run(a * (a_scale ? *a_scale : 1) * (b_scale ? *b_scale : 1), A, B, b,
                                 D, bias);
                   }});
  return CUBLAS_STATUS_SUCCESS;
}
