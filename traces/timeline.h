#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

/// What one rank did and when: the one form in which measured, predicted and imported work is held.
namespace overlap::traces {

enum class SpanKind : std::uint8_t {
  // On a device.
  compute,
  communication,
  memory,             ///< a set, or a copy that is not between GPUs
  device_annotation,  ///< a named range over device work; not work itself
  // On the host.
  host_op,
  launch,  ///< the runtime call that started device work
  host_annotation,
  waiting_call,  ///< a runtime call that makes the host or a stream wait
};

/// The part of a training step that launched some work.
enum class StepPhase : std::uint8_t { other, forward, backward, optimizer };
inline constexpr std::array kPhaseNames{"other", "forward", "backward", "optimizer"};

/// c[m,n] = a[m,k] b[k,n]
struct GemmSize {
  std::int64_t m = 0, n = 0, k = 0;
  std::string dtype;  ///< as CollectiveInfo's; empty where it was not recorded
  auto operator<=>(const GemmSize&) const = default;
};

/// A collective call as PyTorch describes it: element counts of this rank's input and output.
struct CollectiveInfo {
  std::string name;   ///< "allreduce", "_allgather_base", ...
  std::string dtype;  ///< "Float", "BFloat16", ...
  std::int64_t in_count = 0;
  std::int64_t out_count = 0;
  int group_size = 0;
  std::string group;
  std::string group_description;  ///< "mesh_tp", the same on ranks whose groups differ
  // By nccl-tests' conventions, where they are known.
  std::optional<std::int64_t> bytes;
  std::optional<double> bus_factor;
  std::string group_ranks;  ///< "[0, 1]"; only written
};

/// The host calls within which imported device work was launched. Any may be empty.
struct Origin {
  std::string op;          ///< the innermost op or annotation
  std::string input_dims;  ///< that op's, where shapes were recorded
  std::string annotation;  ///< the innermost annotation
  std::string call;        ///< PyTorch's mark around a collective, as "nccl:all_reduce"
};

/// What many spans have in common, kept once.
struct Detail {
  std::string module;
  std::optional<double> flops;
  std::optional<std::int64_t> bytes;  ///< read plus written
  std::vector<std::int64_t> grid, block;
  std::optional<CollectiveInfo> collective;
  Origin origin;
  StepPhase phase = StepPhase::other;
  std::optional<GemmSize> gemm;
};

struct Span {
  std::int64_t start_ns = 0;
  std::int64_t end_ns = 0;
  std::int64_t correlation = 0;  ///< ties a launch to its device work; 0 for none
  std::int64_t external_id = 0;  ///< ties a host op to its device work; 0 for none
  std::int32_t name = 0;         ///< in Timeline::names
  std::int32_t row = 0;          ///< in Timeline::rows
  std::int32_t detail = -1;      ///< in Timeline::details, or -1
  SpanKind kind = SpanKind::compute;

  std::int64_t duration_ns() const { return end_ns - start_ns; }
  bool is_device_work() const { return kind <= SpanKind::memory; }
};

enum class FrameKind : std::uint8_t { op, annotation, python, runtime };

/// A call on the host, with the calls that enclose it: one node of the tree of all call stacks.
struct Frame {
  /// In Timeline::names. A Python function's is PyTorch's, as "train.py(88): step", where the line
  /// is that of its `def`. A step's has no number, so that stacks repeat from step to step.
  std::int32_t name = 0;
  std::int32_t parent = -1;  ///< an earlier one of Timeline::frames, or -1
  FrameKind kind = FrameKind::op;
};

/// A time in which a thread's call stack did not change.
struct HostSlice {
  std::int64_t start_ns = 0, end_ns = 0;
  std::int32_t frame = 0;  ///< the innermost call, in Timeline::frames
  std::int32_t calls = 0;  ///< that began in it, those without a frame of their own too
};

/// A stretch of time on one of Timeline::rows.
struct RowInterval {
  std::int32_t row = 0;
  std::int64_t start_ns = 0, end_ns = 0;
};

/// A stream or a host thread.
struct Row {
  std::string name;
  bool on_device = true;
  std::int64_t id = 0;  ///< the stream's or the thread's
  std::string process;  ///< as an imported trace names it; for a stream, that is its device
  /// Of an imported thread: disjoint and in order, with none where no call was open.
  std::vector<HostSlice> slices;
};

/// A recorded wait: the first work on `row` from `correlation` on starts after the last work on
/// `on_row` up to `on_correlation` has ended.
struct StreamWait {
  std::int64_t correlation = 0, on_correlation = 0;
  std::int32_t row = 0;
  std::int32_t on_row = -1;  ///< -1 where `on_correlation` is that work's own
};

/// The moment at which autograd was done with a parameter's gradient, on the host.
struct GradientMark {
  std::int64_t time_ns = 0, bytes = 0;
  std::int32_t row = 0;
};

/// One rank's activity: measured, predicted or imported.
struct Timeline {
  std::optional<int> rank;
  std::optional<int> world_size;
  std::string host;
  std::string backend;
  std::string device_name;
  int device_index = 0;
  std::int64_t base_time_ns = 0;  ///< the Unix time at which span times are zero
  /// A job on gloo with no GPU. Its tensor ops stand as compute, and gloo's calls as communication.
  bool on_cpu = false;

  std::vector<std::string> names;
  std::vector<Row> rows;
  std::vector<Detail> details;
  std::vector<Frame> frames;
  std::vector<Span> spans;
  std::vector<StreamWait> waits;
  std::vector<GradientMark> gradients;  ///< where shapes were recorded

  /// An empty one for a span that has none.
  const Detail& detail_of(const Span& span) const;

  /// The index of `name` in `names`, adding it if it is new.
  std::int32_t intern(std::string_view name);

 private:
  std::unordered_map<std::string, std::int32_t> name_index_;
};

}  // namespace overlap::traces
