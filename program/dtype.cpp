#include "program/dtype.h"

#include <array>

#include "support/text.h"

namespace overlap {
namespace {

struct DTypeFacts {
  const char* name;
  const char* nccl_tests;
  const char* pytorch;
  const char* alias;
  std::int64_t size;
  double epsilon;
};

constexpr std::array<DTypeFacts, 11> kDTypes{{
    {"bf16", "bfloat16", "BFloat16", "bfloat", 2, 0x1p-7},
    {"fp16", "half", "Half", "float16", 2, 0x1p-10},
    {"fp32", "float", "Float", "float32", 4, 0x1p-23},
    {"fp64", "double", "Double", "float64", 8, 0x1p-52},
    {"int8", "int8", "Char", "int8", 1, 0},
    {"uint8", "uint8", "Byte", "uint8", 1, 0},
    {"int32", "int32", "Int", "int32", 4, 0},
    {"uint32", "uint32", "UInt32", "uint32", 4, 0},
    {"int64", "int64", "Long", "int64", 8, 0},
    {"uint64", "uint64", "UInt64", "uint64", 8, 0},
    {"fp8", "f8e4m3", "Float8_e4m3fn", "e4m3", 1, 0x1p-3},
}};

const DTypeFacts& facts(DType dtype) { return kDTypes[static_cast<std::size_t>(dtype)]; }

bool is_spelling_of(DType dtype, std::string_view text) {
  std::string name = lowercase(trim(text));
  if (name.starts_with("torch.")) name.erase(0, 6);
  const DTypeFacts& known = facts(dtype);
  return name == known.name || name == known.nccl_tests || name == known.alias ||
         name == lowercase(known.pytorch);
}

std::vector<std::string> reduce_op_names() { return {"sum", "prod", "min", "max", "avg"}; }

}  // namespace

std::int64_t size_of(DType dtype) { return facts(dtype).size; }
double epsilon_of(DType dtype) { return facts(dtype).epsilon; }
std::string name_of(DType dtype) { return facts(dtype).name; }
std::string nccl_tests_name(DType dtype) { return facts(dtype).nccl_tests; }
std::string pytorch_name(DType dtype) { return facts(dtype).pytorch; }

std::vector<DType> all_dtypes() {
  std::vector<DType> all(static_cast<std::size_t>(DType::fp8));
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = static_cast<DType>(i);
  return all;
}

DType parse_dtype(std::string_view text) {
  std::vector<std::string> names;
  for (const DType dtype : all_dtypes()) {
    if (is_spelling_of(dtype, text)) return dtype;
    names.push_back(name_of(dtype));
  }
  if (is_spelling_of(DType::fp8, text))
    throw bad_input("fp8 is only for GEMMs. `run` and `tune` take it as --gemm-dtype fp8.");
  throw unknown_name("dtype", text, names);
}

DType parse_gemm_dtype(std::string_view text) {
  std::vector<std::string> names;
  for (const DType dtype : {DType::bf16, DType::fp16, DType::fp32, DType::fp64, DType::fp8}) {
    if (is_spelling_of(dtype, text)) return dtype;
    names.push_back(name_of(dtype));
  }
  throw unknown_name("GEMM dtype", text, names);
}

DType parse_floating_dtype(std::string_view text) {
  const DType dtype = parse_dtype(text);
  if (!is_floating(dtype)) {
    throw bad_input("only bandwidth takes {}. Choose from: bf16, fp16, fp32, fp64.",
                    name_of(dtype));
  }
  return dtype;
}

std::string name_of(ReduceOp op) { return reduce_op_names()[static_cast<std::size_t>(op)]; }

ReduceOp parse_reduce_op(std::string_view text) {
  return static_cast<ReduceOp>(choose("reduction", text, reduce_op_names()));
}

}  // namespace overlap
