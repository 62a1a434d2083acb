#pragma once

#include <climits>
#include <map>
#include <memory>

#include "program/kernel.h"
#include "program/program.h"

/// A workload file: one training step of a user's model, as `overlap_harness.capture` saw it.
/// docs/capture.md describes the file. A time in it is the number of ops that have run so far.
namespace overlap::workloads {

inline constexpr int kNever = INT_MAX;
inline constexpr int kNoCall = -1;

/// One storage, which all its views share.
struct CapturedTensor {
  Role role = Role::activation;
  std::int64_t bytes = 0;
  int freed = kNever;  ///< when nothing but autograd holds it any more
  int first_write = -1, last_write = -1;
};

/// A tensor that a module takes or returns. Two have the same `value` where they are one Python
/// object with the same contents.
struct PassedTensor {
  int tensor = 0;
  std::int64_t value = 0;
};

struct ModuleCall {
  std::string module, module_class;  ///< the first is empty for the model itself
  int parent = kNoCall;
  int first_op = 0, end_op = 0;
  bool has_grad = true;
  std::vector<PassedTensor> inputs, outputs;
  std::vector<int> children;
};

struct CapturedOp {
  std::shared_ptr<const op::Kernel> kernel;
  Pass pass = Pass::forward;
  int call = kNoCall;  ///< the innermost; in backward, the one whose gradient it works on
  std::vector<int> reads, writes;
  int host_calls = 0;
};

/// Autograd's hold on a tensor, from forward until backward.
struct SavedTensor {
  int tensor = 0, call = kNoCall;
  int saved = 0, needed = kNever, freed = kNever;
};

struct CapturedParameter {
  std::string name;
  std::int64_t count = 0, gradient_bytes = 0;
  int tensor = 0;
  std::optional<int> gradient;
};

/// Kernels that the user's PyTorch has timed, each with its `seconds`.
struct PyTorchTimes {
  std::string device;
  std::int64_t memory_bytes = 0;
  double op_s = 0;  ///< what Python and autograd add to an op
  std::vector<std::shared_ptr<const op::Kernel>> kernels;
};

/// Module calls that lie side by side, in order, of which a checkpoint plan recomputes stretches.
using Blocks = std::vector<int>;

struct CapturedStep {
  std::string name, structure, optimizer;
  bool on_gpu = true;
  std::int64_t batch = 1;
  std::optional<std::int64_t> seq_len;
  DType dtype = DType::fp32;  ///< that of most of its arithmetic, as is the next
  bool tf32 = false;
  bool fills_kv_cache = false, in_eval_mode = false;
  std::vector<std::string> unused_parameters;  ///< they need a gradient, and got none
  std::vector<int> branches_on_inputs;         ///< calls

  std::vector<CapturedTensor> tensors;
  std::vector<CapturedParameter> parameters;
  std::vector<ModuleCall> calls;
  std::vector<CapturedOp> ops;
  std::vector<SavedTensor> saved;
  int first_backward = 0, first_update = 0;

  std::optional<PyTorchTimes> benchmark;    ///< of its own kernels
  std::optional<PyTorchTimes> calibration;  ///< of other models'
  /// Ways to cut the model into blocks. The first has its repeated layers whole.
  std::vector<Blocks> chains;
};

/// PyTorch runs other ops on a GPU than on a CPU. A model that was on a GPU has only the first.
struct Workload {
  std::shared_ptr<const CapturedStep> gpu, cpu;
};

inline constexpr std::int64_t kMostWorkloadBytes = std::int64_t{256} << 20;

bool is_workload(const Json& json);
/// Errors name `source` and the entry.
Workload workload_from_json(const Json& json, const std::string& source);

}  // namespace overlap::workloads
