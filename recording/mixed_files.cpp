#include "recording/mixed_files.h"

#include <algorithm>
#include <set>

#include "hangs/analyze.h"
#include "recording/rank_log.h"
#include "recording/step_history.h"
#include "recording/step_times.h"
#include "results/document.h"
#include "support/file_kinds.h"
#include "support/text.h"
#include "support/text_stream.h"

namespace overlap::recording {
namespace {

bool is_recording(const std::filesystem::path& folder) {
  std::error_code ignored;
  return std::filesystem::is_directory(watch_folder(folder), ignored);
}

/// Those that are given, or that stand directly in a folder that is.
std::set<std::filesystem::path> recordings_in(const std::vector<std::string>& paths) {
  std::set<std::filesystem::path> found;
  std::error_code ignored;
  for (const std::string& path : paths) {
    if (is_recording(path)) found.insert(path);
    for (const auto& entry : std::filesystem::directory_iterator(path, ignored)) {
      if (is_recording(entry.path())) found.insert(entry.path());
    }
  }
  return found;
}

/// A recording's traces of slow steps belong to its slowdowns.
bool is_for_traces(const InputFile& file) {
  const std::filesystem::path folder = file.path.parent_path();
  if (file.named) return true;
  if (folder.filename().string().starts_with(kSlowTracesPrefix) &&
      is_recording(folder.parent_path()))
    return false;
  return is_sqlite_file(file.path) || is_chrome_trace(read_head(file.path));
}

void add_warning(traces::Analysis& analysis, const std::string& text) {
  analysis.warnings.push_back(text);
  analysis.notices.push_back(text);
}

hangs::HangAnalysis analyze_dump_files(const hangs::DumpFiles& files, traces::Analysis& analysis) {
  hangs::JobDumps dumps = hangs::read_dumps(files);
  for (const auto& [file, error] : dumps.refused) {
    analysis.refused.push_back({file, error});
    analysis.notices.push_back(fmt::format("refused {}: {}", printable(file), printable(error)));
    analysis.complete = false;
  }
  if (dumps.dumps.empty() && dumps.notes.empty()) return {};
  const hangs::DumpVerdict verdict = hangs::analyze_dumps(dumps);
  for (const std::string& text : verdict.warnings) add_warning(analysis, text);
  return verdict;
}

}  // namespace

traces::Analysis analyze_files(traces::AnalyzeRequest request, Json& document) {
  const hangs::DumpFiles files = hangs::find_dumps(request.paths);
  const std::set<std::filesystem::path> recordings = recordings_in(request.paths);
  if (recordings.size() == 1 && request.paths.size() == 1 && !request.untraced_step_s)
    request.untraced_step_s = untraced_step_on_gpu(read_rank_logs(*recordings.begin()));
  std::vector<std::string> traces;
  bool has_slow_traces = false;
  if (!files.empty() || !recordings.empty()) {
    for (const InputFile& file : files.others) {
      if (is_for_traces(file)) {
        traces.push_back(file.path);
      } else {
        has_slow_traces |= file.path.string().ends_with(".json.gz");
      }
    }
  }
  if (!files.empty() || (has_slow_traces && !traces.empty())) request.paths = traces;
  traces::Analysis analysis;
  analysis.complete = true;
  if (!request.paths.empty()) analysis = traces::analyze(request);

  hangs::HangAnalysis hang;
  try {
    if (!files.empty() && request.progress)
      request.progress("reading " + plural(std::ssize(files.dumps), "dump"));
    if (!files.empty()) hang = analyze_dump_files(files, analysis);
  } catch (const Error& error) {
    if (analysis.cases.empty()) throw;
    add_warning(analysis, fmt::format("the dumps were left out: {}", error.what()));
  }
  results::put(document, analysis);
  if (hang.dumps || (files.empty() && recordings.size() == 1)) results::put(document, hang);
  if (recordings.size() == 1)
    results::put(document, read_step_history(*recordings.begin(), kLeastSlowdown));
  return analysis;
}

}  // namespace overlap::recording
