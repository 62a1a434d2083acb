#include "launch/command.h"
#include "hangs/records.h"
#include "launch/endings.h"
#include "recording/recording.h"
#include "recording/user_job.h"
#include "reports/files.h"

namespace overlap::launch {
namespace {

class Record final : public Command {
  void declare(Flags& flags) override {
    recording::HookSettings& settings = request_.settings;
    flags.texts("COMMAND", "", "What starts the job, after --", request_.command);
    flags.integer("--skip", "Steps of warm-up before tracing (5)", settings.skip, 0, INT32_MAX);
    flags.integer("--steps", "Traced steps (5)", settings.steps, 1, 1000);
    flags.toggle("--measure-overlap", "Then time steps with their collectives in turn, and without",
                 settings.measure_overlap);
    flags.integer("--rounds", "With --measure-overlap: steps of each kind (12)", settings.rounds, 1,
                  10'000);
    flags.toggle("--stop", "End the job once it is recorded", request_.stop);
    flags.add("--when-slower", "PERCENT", "Trace again when the steps have become this much slower",
              [this](const std::string& text) {
                const std::string number = text.substr(0, text.find_last_not_of('%') + 1);
                request_.when_slower = Flags::parse_real(number, "--when-slower", 1, 1e6) / 100;
              });
    flags.text("--base-dir", "DIR", "Where the recording makes its folder (overlap-runs)",
               request_.base_dir);
  }

  bool shares_output() const override { return true; }

  Exit run(const Invocation& invocation) override {
    Console& console = invocation.console;
    // Under a launcher, each copy of this program has a job of its own to speak for.
    const bool answers = !std::exchange(console.muted, false);
    request_.notice = [&](std::string_view text) { console.notice(text); };
    request_.write_pages = reports::write_launch_pages;
    const recording::FinishedRecording finished = recording::record(request_);
    try {
      const results::Launch launch(finished.document);
      if (!launch.error.empty()) console.notice(launch.error);
      const bool has_hung = read<hangs::HangAnalysis>(finished.document).hang.has_value();
      if (answers && (console.json || !launch.cases->empty() || has_hung))
        console.answer(finished.document);
    } catch (const Error& error) {
      console.notice(error.what());
    }
    obey_held_signal();
    return static_cast<Exit>(recording::end_as_job_did(finished.wait_status));
  }

  recording::RecordRequest request_;
};

const bool kRecord =
    add_command<Record>("record", 0, "Diagnose your own PyTorch job, with no change to its code",
                        "overlap record --measure-overlap -- torchrun --nproc-per-node 8 train.py");

}  // namespace
}  // namespace overlap::launch
