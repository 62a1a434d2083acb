#include "traces/analysis/analyze.h"

#include "launch/command.h"
#include "results/document.h"
#include "results/outputs.h"
#include "support/units.h"

namespace overlap::launch {
namespace {

class Analyze final : public Command {
  void declare(Flags& flags) override {
    flags.texts("PATH", "", "PyTorch profiler traces or ours, or folders of them", request_.paths);
    flags.text("--merge", "FILE", "Write one trace of all ranks on one clock (.json or .json.gz)",
               request_.merge_into);
    flags.add(
        "--comm-pattern", "REGEX", "Also count kernels whose name matches as communication",
        [this](const std::string& pattern) { request_.reading.kernels.add_pattern(pattern); },
        Flag::Takes::repeated);
    flags.integer("--max-size", "Refuse a trace that unpacks to more bytes (default 64G)",
                  request_.reading.stream.max_bytes, 1, kMaxSize);
  }

  Exit run(const Invocation& invocation) override {
    Console& console = invocation.console;
    results::require_replaceable(request_.merge_into, results::Output::merge);
    request_.progress = [&](std::string_view text) { console.progress(text); };
    Json document = results::new_document("analyze");
    const traces::Analysis analysis = traces::analyze(request_);
    results::put(document, analysis);
    for (const std::string& notice : analysis.notices) console.notice(notice);
    console.answer(document);
    return analysis.complete ? Exit::done : Exit::bad_input;
  }

  traces::AnalyzeRequest request_;
};

const bool kAnalyze =
    add_command<Analyze>("analyze", 30, "Find the overlap in a training job's traces",
                         "overlap analyze traces/ --merge all-ranks.json.gz");

}  // namespace
}  // namespace overlap::launch
