#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>

#include "traces/gloo_calls.h"
#include "traces/host_calls.h"
#include "traces/names.h"
#include "traces/timeline.h"

namespace overlap::traces {

/// A time must lie within these, so that no sum or difference of two overflows.
inline constexpr std::int64_t kEarliestNs = -1'000'000'000'000'000'000;
inline constexpr std::int64_t kLatestNs = 4'000'000'000'000'000'000;

struct ImportedTrace {
  /// Its spans are all device work, its launches, the calls that wait, and annotations. Other host
  /// calls are only in its rows' slices.
  Timeline timeline;
  std::int64_t events = 0;        ///< of any kind
  std::int64_t kernels = 0;       ///< with a place in time or without
  std::int64_t unplaced = 0;      ///< device work whose times were lost
  std::int64_t whole_graphs = 0;  ///< launches of CUDA graphs whose kernels were not recorded
  /// gloo's, in a job that also uses a GPU. They are not among the spans.
  std::int64_t host_collectives = 0;
  /// Over host and device. Empty where nothing has a place in time.
  std::optional<std::int64_t> first_ns, last_ns;
  /// Categories that we do not know, of events on a device's stream.
  std::set<std::string> foreign_categories;
  /// Ours are on one clock already.
  bool written_by_us = false;
  bool is_chrome = true;
};

/// Makes a Timeline of what any profiler recorded, in whatever order that comes.
class TraceBuilder {
 public:
  explicit TraceBuilder(const KernelClassifier& classifier) : classifier_(classifier) {}

  ImportedTrace trace;
  GlooGroup gloo_group;

  /// The same names give the same row. A stream's `process` is its device.
  std::int32_t row(bool on_device, std::string_view process, std::string_view thread);
  /// `make` is called only for a new `key`.
  template <class Make>
  std::int32_t detail(std::string_view key, Make make) {
    const std::int32_t number = detail_numbers_(key);
    if (number == std::ssize(own_details_)) own_details_.push_back(make());
    return number;
  }

  void note_time(std::int64_t start_ns, std::int64_t end_ns);
  void add_work(RowInterval place, std::string_view name, bool is_copy, std::int32_t detail,
                std::int64_t correlation, std::int64_t external_id = 0);
  void add_runtime_call(RowInterval place, std::string_view name, std::int64_t correlation);
  void add_range(RowInterval place, std::string_view name, bool annotation,
                 std::string_view input_dims = {}, std::string_view input_types = {});
  void add_python_call(RowInterval place, std::string_view name);
  /// An op whose `detail` describes the collective that is launched within it.
  void add_described_call(RowInterval place, std::string_view name, std::int32_t detail);

  ImportedTrace finish() &&;

 private:
  /// What the name of a call on the host says, worked out once.
  struct CallName {
    std::int32_t number = -1;              // among the texts of `host_`
    CallEffect effect = CallEffect::none;  // if it is the runtime's
    bool gloo_runs = false, gloo_issues = false, marks_collective = false;
    bool is_step = false, loads_batch = false, is_gemm = false, ends_gradient = false;
  };

  const CallName& call_named(std::string_view name);
  void keep(RowInterval place, std::string_view name, SpanKind kind);
  void add_gradient(RowInterval place, std::string_view dims, std::string_view types);
  Detail with_origin(const Span& work, std::int32_t number) const;
  void add_cpu_work(std::vector<HostCalls::Launch> tensor_ops);

  const KernelClassifier& classifier_;
  HostCalls host_;
  std::deque<Span> work_;  // a vector would hold two copies as it grows
  std::vector<GlooEvent> gloo_issues_, gloo_runs_;
  bool uses_gpu_ = false;
  std::string key_;
  std::vector<CallName> call_names_;  // by their numbers
  std::int32_t last_row_ = -1;
  // Each Interner numbers the entries of the container after it.
  Interner work_names_;
  std::vector<std::pair<std::int32_t, bool>> named_work_;
  Interner detail_numbers_;
  std::deque<Detail> own_details_;
  Interner row_numbers_;
};

}  // namespace overlap::traces
