#include "launch/report_flags.h"
#include "recording/mixed_files.h"
#include "reports/launches.h"
#include "results/document.h"
#include "results/outputs.h"
#include "support/units.h"

namespace overlap::launch {
namespace {

class Analyze final : public Command {
  void declare(Flags& flags) override {
    flags.texts("PATH", "", "Traces (PyTorch's, ours, Nsight's), Flight Recorder dumps, or folders",
                request_.paths);
    flags.text("--merge", "FILE", "Write one trace of all ranks on one clock (.json or .json.gz)",
               request_.merge_into);
    flags.add(
        "--comm-pattern", "REGEX", "Also count kernels whose name matches as communication",
        [this](const std::string& pattern) { request_.reading.kernels.add_pattern(pattern); },
        Flag::Takes::repeated);
    flags.add("--step-pattern", "REGEX", "The annotation or NVTX range that ends each step",
              [this](const std::string& pattern) { request_.step_pattern.emplace(pattern); });
    flags.real("--untraced-step", "SECONDS",
               "A step's time without the profiler, whose own cost is then left out of all gains",
               request_.untraced_step_s, 1e-6, 1e6);
    flags.integer("--max-size", "Refuse a trace that decompresses to more bytes (default 64G)",
                  request_.reading.stream.max_bytes, 1, kMaxSize);
    flags.add("--comm-scale", "F", "Predict the step if transfers took F times as long",
              [this](const std::string& text) {
                request_.what_if.comm_scale = Flags::parse_real(text, "--comm-scale", 0, 1e6);
              });
    flags.add(
        "--what-if", "KEY=VALUE",
        "Predict the step with another bucket_cap_mb, reduce_dtype, no_sync or "
        "reshard_after_forward",
        [this](const std::string& setting) { request_.what_if.set(setting); },
        Flag::Takes::repeated);
    output_.declare(flags);
  }

  Exit run(const Invocation& invocation) override {
    Console& console = invocation.console;
    results::require_replaceable(request_.merge_into, results::Output::merge);
    output_.files.check();
    request_.progress = [&](std::string_view text) { console.progress(text); };
    std::vector<Json> documents(1, results::new_document("analyze"));
    const traces::Analysis analysis = recording::analyze_files(request_, documents[0]);
    // Scripts index it, also where there was nothing to replay.
    documents[0].emplace(key_of(&traces::Diagnosis::findings), Json::array());
    output_.deliver(console, analysis.notices, analysis.warnings, documents, [&] {
      return reports::report_of(results::Launch(documents[0]), console.options);
    });
    if (console.json) console.answer(documents[0]);
    return analysis.complete ? Exit::done : Exit::bad_input;
  }

  traces::AnalyzeRequest request_;
  OutputFlags output_;
};

const bool kAnalyze =
    add_command<Analyze>("analyze", 30, "Find what slows or hangs a job, from its traces or dumps",
                         "overlap analyze traces/ --comm-scale 0.5 --html job.html");

}  // namespace
}  // namespace overlap::launch
