#pragma once

#include "launch/shared_flags.h"
#include "profiler/from_trace.h"
#include "profiler/overlap.h"
#include "workloads/gemm_stack.h"

namespace overlap::launch {

/// The flags of `run`, which `tune` has too.
class OverlapFlags {
 public:
  /// `time_help` says what --max-seconds bounds.
  void declare(Flags& flags, const std::string& time_help);
  /// Fills in `group` and `cases`, with the device's defaults. Refuses a case whose buffers, held
  /// `copies` times, would not fit. 0 checks nothing.
  void plan(Session& session, int copies);

  profiler::OverlapOptions options;
  profiler::Settings settings;
  Group group;
  std::vector<profiler::OverlapCase> cases;

 private:
  void settle_ranks(const Job& job);
  void check_cases(Session& session, int copies) const;
  void add_independent(Session& session, const workloads::GemmShape& shape, DType dtype);
  void add_coupled(Session& session, workloads::GemmShape shape, workloads::Coupling coupling);

  std::vector<workloads::Coupling> couplings_;
  bool loopback_ = false;
  std::optional<double> imbalance_;
  std::string trace_;
  profiler::CaseChoices chosen_;
  GroupFlags groups_;
};

}  // namespace overlap::launch
