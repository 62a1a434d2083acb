#include "backends/cuda/gemm.h"

#include <algorithm>
#include <bit>

namespace overlap::cuda {
namespace {

using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;

void check_cublas(cublasStatus_t status, const char* doing) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw run_failure("cuBLASLt failed {}: {}", doing, cublasLtGetStatusString(status));
}

cudaDataType_t cuda_type(DType dtype) {
  if (dtype == DType::fp8) return CUDA_R_8F_E4M3;
  return std::array{CUDA_R_16BF, CUDA_R_16F, CUDA_R_32F, CUDA_R_64F}.at(static_cast<int>(dtype));
}

/// `rows` and `columns` are those of the operand as it is used. cuBLASLt is column-major, so it
/// sees a stored row as a column.
Layout make_layout(const backends::Matrix& matrix, DType dtype, std::int64_t rows,
                   std::int64_t columns, std::int64_t batch) {
  if (matrix.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t raw = nullptr;
  check_cublas(cublasLtMatrixLayoutCreate(&raw, cuda_type(dtype), columns, rows, matrix.leading),
               "to describe a matrix");
  Layout layout(raw);
  if (batch == 1) return layout;
  const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
    check_cublas(cublasLtMatrixLayoutSetAttribute(raw, name, &value, sizeof value),
                 "to describe a batch");
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  return layout;
}

/// The heuristic assumes 256 bytes unless it is told less.
std::uint32_t alignment_of(const backends::Matrix& matrix, DType dtype) {
  const auto bits =
      reinterpret_cast<std::uintptr_t>(matrix.data) | matrix.batch_stride * size_of(dtype) | 256U;
  return 1U << std::countr_zero(bits);
}

/// Row-major c = a b is column-major c' = b' a', so cuBLASLt's first operand is our b.
struct Plan {
  Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> description;
  Layout first, second, result;
  cublasLtMatmulAlgo_t algorithm{};
  std::array<double, 2> wide_scales{};  // alpha, beta
  std::array<float, 2> scales{};
};

void describe(Plan& plan, const backends::GemmCall& call, std::int32_t sm_target) {
  const bool wide = call.dtype == DType::fp64;
  cublasLtMatmulDesc_t raw = nullptr;
  check_cublas(cublasLtMatmulDescCreate(&raw, wide ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
                                        wide ? CUDA_R_64F : CUDA_R_32F),
               "to describe a GEMM");
  plan.description.reset(raw);
  const auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
    check_cublas(cublasLtMatmulDescSetAttribute(raw, name, &value, sizeof value),
                 "to describe a GEMM");
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, call.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  set(CUBLASLT_MATMUL_DESC_TRANSB, call.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (sm_target > 0) set(CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET, sm_target);
  if (call.bias != nullptr) {
    set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, static_cast<const void*>(call.bias));
  }
  if (call.a_scale != nullptr) {
    set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, call.b_scale);
    set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, call.a_scale);
    set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, std::int8_t{1});  // as in trainers' forward passes
  }
  plan.first = make_layout(call.b, call.dtype, call.k, call.n, call.batch);
  plan.second = make_layout(call.a, call.dtype, call.m, call.k, call.batch);
  plan.result = make_layout(call.c, call.c_dtype, call.m, call.n, call.batch);
  plan.wide_scales = {call.alpha, call.accumulate ? 1.0 : 0.0};
  plan.scales = {static_cast<float>(call.alpha), call.accumulate ? 1.0F : 0.0F};
}

void choose_algorithm(Plan& plan, const backends::GemmCall& call, cublasLtHandle_t handle) {
  cublasLtMatmulPreference_t raw = nullptr;
  check_cublas(cublasLtMatmulPreferenceCreate(&raw), "to set preferences");
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference(raw);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
    check_cublas(cublasLtMatmulPreferenceSetAttribute(raw, name, &value, sizeof value),
                 "to set preferences");
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, std::uint64_t{kGemmWorkspaceBytes});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignment_of(call.b, call.dtype));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignment_of(call.a, call.dtype));
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignment_of(call.c, call.c_dtype));
  // As in PyTorch, the bias is held to the alignment given for D.
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
      std::min(alignment_of(call.c, call.c_dtype),
               alignment_of({const_cast<std::byte*>(call.bias)}, call.c_dtype)));
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle, plan.description.get(), plan.first.get(), plan.second.get(), plan.result.get(),
      plan.result.get(), raw, 1, &best, &found);
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) check_cublas(status, "to choose an algorithm");
  if (found == 0 || best.state != CUBLAS_STATUS_SUCCESS) {
    throw run_failure(
        "cuBLASLt has no algorithm for a {}x{}x{} GEMM in {} on this GPU. Try another --dtype or "
        "shape.",
        call.m, call.n, call.k, name_of(call.dtype));
  }
  plan.algorithm = best.algo;
}

}  // namespace

Gemms::Gemms(cudaStream_t stream, int sm_target) : stream_(stream), sm_target_(sm_target) {
  cublasLtHandle_t handle = nullptr;
  check_cublas(cublasLtCreate(&handle), "to start");
  handle_.reset(handle);
  void* workspace = nullptr;
  check(cudaMalloc(&workspace, kGemmWorkspaceBytes), "to allocate cuBLASLt's workspace");
  workspace_.reset(workspace);
}

backends::Prepared Gemms::prepare(const backends::GemmCall& call) {
  auto plan = std::make_shared<Plan>();
  describe(*plan, call, sm_target_);
  choose_algorithm(*plan, call, handle_.get());
  return [this, plan, call] {
    const auto scale = [&](int i) -> const void* {
      if (call.dtype == DType::fp64) return &plan->wide_scales[i];
      return &plan->scales[i];
    };
    check_cublas(cublasLtMatmul(handle_.get(), plan->description.get(), scale(0), call.b.data,
                                plan->first.get(), call.a.data, plan->second.get(), scale(1),
                                call.c.data, plan->result.get(), call.c.data, plan->result.get(),
                                &plan->algorithm, workspace_.get(), kGemmWorkspaceBytes, stream_),
                 "to multiply");
  };
}

}  // namespace overlap::cuda
