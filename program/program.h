#pragma once

#include <functional>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "program/basic_ops.h"
#include "program/captured_op.h"
#include "program/model_ops.h"
#include "program/optimizer_ops.h"
#include "program/routing_ops.h"

/// A Program is one rank's work as data: buffers, and ops on streams.
namespace overlap {

using Work = std::variant<
    op::Fill, op::Check, op::Copy, op::Gemm, op::CheckLinear, op::Communicate, op::External,
    op::Embed, op::AddPositions, op::EmbedBackward, op::Norm, op::NormBackward, op::ColumnSum,
    op::Activate, op::ActivateBackward, op::DropAndAdd, op::RotaryTable, op::Rotary, op::Attention,
    op::AttentionBackward, op::CrossEntropy, op::Total, op::Tick, op::Update, op::Pointwise,
    op::SummariseLogits, op::Rearrange, op::Dispatch, op::Combine, op::Quantize, op::Captured>;

/// What an op counts as, on whichever stream it runs. Each side is also timed alone.
enum class Side : std::uint8_t { compute, comm };

/// Every Program's first two streams.
inline constexpr int kMainStream = 0, kCommStream = 1;

struct NamedStream {
  std::string name;
  Side side = Side::compute;  ///< what it mostly runs, which decides its threads and its priority
};

/// The ranks of the job that take part in a call with this one.
struct ProcessGroup {
  std::string name;
  std::vector<int> ranks;  ///< empty for the group that the launch itself is given
  std::string axis;  ///< the kind of parallelism that it serves, as "tp"; several may share one
};

enum class Pass : std::uint8_t { forward, backward, recompute, optimizer };

struct Op {
  Work work;
  Side side = Side::compute;
  Pass pass = Pass::forward;
  std::string module;  ///< a dotted path, as in PyTorch
  int sublayer = -1;   ///< its place in a model's chain of sublayers, if it has one
  int stream = side == Side::compute ? kMainStream : kCommStream;
  /// A stream whose earlier ops it waits for, though it needs none of their data.
  std::optional<int> behind;
  int schedule_entry = -1;  ///< the entry of its rank's pipeline schedule that it belongs to

  std::string name() const;
  /// Without the views that are not set.
  std::vector<Access> accesses() const;
  void replace_views(const std::function<View(const View&)>& replacement);
  /// The same for two ops exactly where they do the same work, on whatever data.
  std::string signature() const;
  /// In matrix products only.
  double flops() const;
  /// Read plus written.
  std::int64_t bytes() const;
  /// Null unless the op talks to other ranks.
  const op::Communicate* communication() const;
};

/// What a buffer is for.
enum class Role : std::uint8_t {
  data,
  parameter,
  gradient,
  optimizer_state,
  activation,
  workspace,
};

struct Buffer {
  std::string name;
  DType dtype = DType::fp32;
  std::int64_t count = 0;
  Role role = Role::data;
  /// It lives from its first use to its last, and not as long as the Program.
  bool transient = role == Role::activation;
  std::int64_t bytes() const { return count * size_of(dtype); }
};

/// One rank's work, as plain data. Ops are in issue order.
struct Program {
  int rank = 0;  ///< in the job; it matters only where ranks' Programs differ
  std::vector<NamedStream> streams{{"compute"}, {"communication", Side::comm}};
  /// Ranks' Programs may differ, but all list the same kinds of group, in the same order.
  std::vector<ProcessGroup> groups{{"all"}};
  std::vector<Buffer> buffers;
  std::vector<Op> setup;    ///< gives the buffers their first values; never timed
  std::vector<Op> refresh;  ///< makes an iteration's inputs; never timed
  std::vector<Op> ops;      ///< one iteration
  std::vector<Op> checks;   ///< count what is wrong after `setup` and any number of iterations
  bool has_arena = true;    ///< otherwise PyTorch allocates each buffer as it is needed

  double flops() const;
  /// The whole of the buffer called `name`.
  View view(const std::string& name) const;
};

class ProgramBuilder {
 public:
  // Where the next ops go.
  Side side = Side::compute;
  std::optional<int> stream;  ///< where not set, the side's own
  std::optional<int> behind;
  Pass pass = Pass::forward;
  std::string module;
  int sublayer = -1;
  int schedule_entry = -1;

  int add_stream(NamedStream named);
  int add_group(ProcessGroup group);
  View buffer(std::string name, DType dtype, std::int64_t count, Role role = Role::data);
  void add(Work work) { program_.ops.push_back(placed(std::move(work))); }
  /// A later call wins where views overlap.
  void initialise(View view, Pattern pattern) { prepare(op::Fill{view, pattern}); }
  void prepare(Work work) { program_.setup.push_back(placed(std::move(work))); }
  void refresh(Work work) { program_.refresh.push_back(placed(std::move(work))); }
  void expect(View view, Pattern pattern) { check(op::Check{view, pattern}); }
  void check(Work work) { program_.checks.push_back(placed(std::move(work))); }

  Program& program() { return program_; }
  Program finish() { return std::move(program_); }

 private:
  Op placed(Work work) const;

  Program program_;
};

}  // namespace overlap
