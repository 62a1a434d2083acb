#include "launch/measuring_command.h"
#include "launch/overlap_flags.h"
#include "profiler/tune/tuner.h"

namespace overlap::launch {
namespace {

class Tune final : public MeasuringCommand {
  void declare_own(Flags& flags) override {
    flags_.options.stopping.seconds = 60;
    flags_.declare(flags, "The search's time budget for each case (60)");
  }

  void plan(Session& session) override {
    flags_.plan(session, 2);  // the winner and the default, side by side
  }

  Exit measure(Session& session) override {
    for (const OverlapCase& item : flags_.cases) {
      session.start_case(item.label(), &item - flags_.cases.data(), flags_.cases.size());
      const std::vector<Json> tried = profiler::tune(
          session.job, *session.device, flags_.group, flags_.settings,
          [&](const auto& settings) { return item.program(settings); }, flags_.options,
          [&](const std::string& text) { session.progress(text); });
      const Json subject = results::subject_keys(item.subject(flags_.settings, *session.device));
      for (const Json& figures : tried) {
        Json result = subject;
        result.update(figures);
        session.add_case(std::move(result));
        session.note_wrong(figures["wrong"]);
      }
    }
    return Exit::done;
  }

  OverlapFlags flags_;
};

const bool kTune =
    add_command<Tune>("tune", 3, "Search the settings for the least time together",
                      "mpirun -n 8 overlap tune -c all_gather_into_tensor --comms-numel 2^28");

}  // namespace
}  // namespace overlap::launch
