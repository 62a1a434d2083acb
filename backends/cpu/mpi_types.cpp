#include "backends/cpu/mpi_types.h"

#include <array>

#include "backends/cpu/reductions.h"
#include "support/error.h"

namespace overlap::cpu {
namespace {

template <DType Type, ReduceOp Op>
MPI_Op half_op() {
  MPI_Op op = MPI_OP_NULL;
  const auto apply = [](void* from, void* into, int* count, MPI_Datatype*) {
    reduce_halves(Type, Op, from, into, *count);
  };
  check_mpi(MPI_Op_create(apply, /*commute=*/1, &op));
  return op;
}

template <DType Type>
MPI_Op half_op(std::size_t index) {
  static const std::array ops{half_op<Type, ReduceOp::sum>(), half_op<Type, ReduceOp::prod>(),
                              half_op<Type, ReduceOp::min>(), half_op<Type, ReduceOp::max>()};
  return ops[index];
}

}  // namespace

MPI_Datatype mpi_type(DType dtype) {
  const std::array types{MPI_UINT16_T, MPI_UINT16_T, MPI_FLOAT,    MPI_DOUBLE,  MPI_INT8_T,
                         MPI_UINT8_T,  MPI_INT32_T,  MPI_UINT32_T, MPI_INT64_T, MPI_UINT64_T};
  return types[static_cast<std::size_t>(dtype)];
}

MPI_Op mpi_op(DType dtype, ReduceOp op) {
  const auto index = static_cast<std::size_t>(op == ReduceOp::avg ? ReduceOp::sum : op);
  if (dtype == DType::bf16) return half_op<DType::bf16>(index);
  if (dtype == DType::fp16) return half_op<DType::fp16>(index);
  return std::array{MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX}[index];
}

void throw_mpi_failure(int status) {
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw run_failure("MPI failed: {}", text.data());
}

}  // namespace overlap::cpu
