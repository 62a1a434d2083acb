#include "traces/host_calls.h"

#include <algorithm>
#include <utility>

#include "traces/names.h"

namespace overlap::traces {
namespace {

/// Deeper calls replace the innermost.
constexpr std::size_t kMaxStackDepth = 256;
/// Further call stacks are cut short. Real traces have thousands.
constexpr std::size_t kMaxFrames = 4'000'000;
/// What one of ATen's ops calls is its own business, and gets no frame unless it takes this long.
/// Such calls are half of a trace.
constexpr std::int64_t kLeastTimeWithinAtenNs = 50'000;

/// Profilers write nearly everything in order already.
template <class Items, class Less>
void sort_unless_sorted(Items& items, Less less) {
  if (!std::is_sorted(items.begin(), items.end(), less)) {
    std::stable_sort(items.begin(), items.end(), less);
  }
}

constexpr auto kOuterFirst = [](const auto& a, const auto& b) {
  return a.start_ns != b.start_ns ? a.start_ns < b.start_ns : a.end_ns > b.end_ns;
};

/// Of lists by FrameKind, which are not all empty. Kinds settle a tie in the order that they nest.
template <class Calls>
Calls& first_to_start(std::array<Calls, 4>& lists) {
  Calls* first = nullptr;
  for (const FrameKind kind :
       {FrameKind::annotation, FrameKind::python, FrameKind::op, FrameKind::runtime}) {
    Calls& list = lists[static_cast<std::size_t>(kind)];
    if (first == nullptr || first->empty() ||
        (!list.empty() && kOuterFirst(list.front(), first->front())))
      first = &list;
  }
  return *first;
}

}  // namespace

/// The open calls of one thread, as time moves on. Calls need not nest: an annotation starts within
/// Python's `__enter__`, and outlives it.
class HostCalls::Stack {
 public:
  struct Level {
    Call call{};
    std::int64_t first_end_ns = INT64_MAX;  // of this call and those around it
    std::int32_t frame = -1;
    bool in_aten_op = false;
    Origin origin;
    // The outermost tensor op. One that communicates or waits, as DTensor's do, pauses meanwhile.
    std::int32_t tensor_op = -1;  // the number of its origin
    std::int64_t tensor_op_start_ns = 0;
  };

  Stack(HostCalls& host, Timeline& timeline, std::int32_t row, std::vector<Launch>& tensor_ops)
      : host_(host), timeline_(timeline), row_(row), tensor_ops_(tensor_ops) {}

  const Level& top() const { return levels_.back(); }

  void advance_to(std::int64_t time_ns) {
    while (levels_.size() > 1 && top().first_end_ns <= time_ns) {
      end_slice_at(top().first_end_ns);
      for (; top().first_end_ns <= now_ns_; levels_.pop_back()) {
        if (top().call.end_ns > now_ns_) still_open_.push_back(top().call);
      }
      for (; !still_open_.empty(); still_open_.pop_back()) push(still_open_.back());
    }
  }

  void enter(const Call& call) {
    advance_to(call.start_ns);
    end_slice_at(call.start_ns);
    if (levels_.size() > kMaxStackDepth) levels_.pop_back();
    push(call);
    ++entered_;
  }

 private:
  void end_slice_at(std::int64_t time_ns) {
    const std::int64_t start_ns = std::exchange(now_ns_, time_ns);
    if (top().frame < 0 || time_ns <= start_ns) return;
    std::vector<HostSlice>& slices = timeline_.rows[row_].slices;
    if (slices.empty() || slices.back().end_ns != start_ns || slices.back().frame != top().frame)
      slices.push_back({start_ns, time_ns, top().frame});
    slices.back().end_ns = time_ns;
    slices.back().calls += std::exchange(entered_, 0);
    if (top().tensor_op < 0) return;
    const bool goes_on = start_ns > top().tensor_op_start_ns && !tensor_ops_.empty() &&
                         tensor_ops_.back().row == row_ && tensor_ops_.back().end_ns == start_ns;
    if (!goes_on) tensor_ops_.push_back({0, start_ns, time_ns, row_, top().tensor_op});
    tensor_ops_.back().end_ns = time_ns;
  }

  void push(const Call& call) {
    const Meaning& meaning = host_.meaning_of(call.name, timeline_);
    const auto kind = static_cast<FrameKind>(call.kind);
    Level level = top();
    level.call = call;
    level.first_end_ns = std::min(level.first_end_ns, call.end_ns);
    if (!level.in_aten_op || call.end_ns - call.start_ns >= kLeastTimeWithinAtenNs)
      level.frame = host_.frame_of({meaning.timeline_name, level.frame, kind}, timeline_);
    level.in_aten_op = level.in_aten_op || meaning.is_aten_op;
    if (call.described) {
      level.origin.described = call.argument;
    } else if (kind <= FrameKind::annotation && !meaning.is_step) {
      add_to_origin(level.origin, call, meaning);
    }
    if (meaning.is_plumbing) level.tensor_op = -1;
    if (timeline_.on_cpu && kind == FrameKind::op && meaning.is_tensor_op && level.tensor_op < 0) {
      level.tensor_op = host_.number_of(level.origin);
      level.tensor_op_start_ns = call.start_ns;
    }
    levels_.push_back(level);
  }

  static void add_to_origin(Origin& origin, const Call& call, const Meaning& meaning) {
    // Recomputation is a forward pass within the backward one.
    if (origin.phase != StepPhase::backward && meaning.phase != StepPhase::other)
      origin.phase = meaning.phase;
    if (meaning.marks_collective) origin.call = call.name;
    if (meaning.is_plumbing) return;
    origin.op = call.name;
    origin.input_dims = call.argument;
    if (static_cast<FrameKind>(call.kind) == FrameKind::annotation) origin.annotation = call.name;
  }

  HostCalls& host_;
  Timeline& timeline_;
  std::int32_t row_;
  std::vector<Launch>& tensor_ops_;
  std::vector<Level> levels_{1};  // outermost first, after one that stands for no call
  std::vector<Call> still_open_;
  std::int64_t now_ns_ = 0;
  std::int32_t entered_ = 0;  // calls since the last slice
};

HostCalls::Thread& HostCalls::thread(std::int32_t row) {
  if (row >= std::ssize(threads_)) threads_.resize(row + 1);
  return threads_[row];
}

void HostCalls::add_call(RowInterval place, std::int32_t name, FrameKind kind,
                         std::string_view input_dims) {
  if (place.end_ns == place.start_ns) return;
  thread(place.row).calls[static_cast<std::size_t>(kind)].push_back(
      {place.start_ns, place.end_ns, name, input_dims.empty() ? -1 : texts_(input_dims), false,
       static_cast<std::uint32_t>(kind)});
}

void HostCalls::add_described_call(RowInterval place, std::string_view name,
                                   std::int32_t description) {
  thread(place.row).calls[static_cast<std::size_t>(FrameKind::op)].push_back(
      {place.start_ns, place.end_ns, texts_(name), description, true,
       static_cast<std::uint32_t>(FrameKind::op)});
}

void HostCalls::add_launch(const Launch& launch) { thread(launch.row).launches.push_back(launch); }

const HostCalls::Meaning& HostCalls::meaning_of(std::int32_t name, Timeline& timeline) {
  if (name >= std::ssize(meanings_)) meanings_.resize(name + 1);
  if (meanings_[name].timeline_name < 0) {
    const std::string_view text = texts_[name];
    const bool is_step = is_step_name(text);
    meanings_[name] = {timeline.intern(is_step ? text.substr(0, text.find_first_of("# ")) : text),
                       phase_named_in(text),
                       is_step,
                       is_communication_plumbing(text),
                       text.starts_with("nccl:"),
                       is_tensor_op(text),
                       text.starts_with("aten::")};
  }
  return meanings_[name];
}

std::int32_t HostCalls::frame_of(Frame frame, Timeline& timeline) {
  const std::uint64_t key = static_cast<std::uint64_t>(frame.parent + 1) << 34 |
                            static_cast<std::uint64_t>(frame.name) << 2 |
                            static_cast<std::uint64_t>(frame.kind);
  if (const auto found = frame_numbers_.find(key); found != frame_numbers_.end())
    return found->second;
  if (timeline.frames.size() == kMaxFrames) return frame.parent;
  timeline.frames.push_back(frame);
  return frame_numbers_[key] = static_cast<std::int32_t>(timeline.frames.size() - 1);
}

std::int32_t HostCalls::number_of(const Origin& origin) {
  const auto [entry, added] = origin_numbers_.try_emplace(origin, origins_.size());
  if (added) origins_.push_back(origin);
  return entry->second;
}

std::vector<HostCalls::Launch> HostCalls::resolve(Timeline& timeline) {
  std::vector<Launch> tensor_ops;
  for (std::int32_t row = 0; !threads_.empty(); threads_.pop_front(), ++row) {
    auto& calls = threads_.front().calls;
    std::deque<Launch>& launches = threads_.front().launches;
    sort_unless_sorted(launches, [](auto& a, auto& b) { return a.start_ns < b.start_ns; });
    std::size_t count = 0;
    for (std::deque<Call>& of_kind : calls) {
      sort_unless_sorted(of_kind, kOuterFirst);
      count += of_kind.size();
    }
    timeline.rows[row].slices.reserve(2 * count);
    Stack stack(*this, timeline, row, tensor_ops);
    const auto run_until = [&](std::int64_t time_ns) {
      for (; count > 0; --count) {
        std::deque<Call>& next = first_to_start(calls);
        if (next.front().start_ns > time_ns) break;
        stack.enter(next.front());
        next.pop_front();
      }
      stack.advance_to(time_ns);
    };
    for (; !launches.empty(); launches.pop_front()) {
      run_until(launches.front().start_ns);
      launches_.emplace_back(launches.front()).origin = number_of(stack.top().origin);
    }
    run_until(INT64_MAX);
  }
  sort_unless_sorted(launches_, [](auto& a, auto& b) { return a.correlation < b.correlation; });
  return tensor_ops;
}

const HostCalls::Launch* HostCalls::find_launch(std::int64_t correlation) const {
  const auto found =
      std::partition_point(launches_.begin(), launches_.end(),
                           [&](const Launch& launch) { return launch.correlation < correlation; });
  return found != launches_.end() && found->correlation == correlation ? &*found : nullptr;
}

}  // namespace overlap::traces
