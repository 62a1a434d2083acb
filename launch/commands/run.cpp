#include "launch/measuring_command.h"
#include "launch/overlap_flags.h"
#include "support/text.h"

namespace overlap::launch {
namespace {

class Run final : public MeasuringCommand {
  void declare_own(Flags& flags) override {
    flags_.declare(flags, "Past 20 rounds, stop a case after this long (3)");
  }

  void plan(Session& session) override { flags_.plan(session, 1); }

  Exit measure(Session& session) override {
    profiler::Rig rig(session.job, *session.device, flags_.group, flags_.settings);
    for (const OverlapCase& item : flags_.cases) {
      session.start_case(item.label(), &item - flags_.cases.data(), flags_.cases.size());
      profiler::Executable executable(rig, item.program(flags_.settings));
      profiler::OverlapResult result = profiler::measure_overlap(
          executable, item.subject(flags_.settings, *session.device), flags_.options,
          [&](int rounds) { session.progress(plural(rounds, "round")); });

      for (const std::string& notice : result.notices) session.notice(notice);
      result.figures["traces"] =
          result.trace ? Json(session.write_traces(result.trace->timeline, item.collective->name))
                       : Json::array();
      session.add_case(std::move(result.figures));
      session.note_wrong(result.wrong);
    }
    return Exit::done;
  }

  OverlapFlags flags_;
};

const bool kRun =
    add_command<Run>("run", 1, "Measure how much of a collective hides behind GEMMs",
                     "mpirun -n 8 overlap run -c all_reduce,all_gather --comms-numel 2^24,2^28");

}  // namespace
}  // namespace overlap::launch
