#include "traces/analysis/analyze.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <thread>

#include "support/clock.h"
#include "support/file_kinds.h"
#include "support/input_files.h"
#include "support/text.h"
#include "traces/analysis/file_analysis.h"
#include "traces/analysis/jobs.h"
#include "traces/analysis/matching.h"
#include "traces/chrome/merge.h"
#include "traces/diagnosis/diagnose.h"
#include "traces/nsight/reader.h"

namespace overlap::traces {
namespace {

/// Each reader holds a trace in memory, and login nodes are shared.
constexpr std::size_t kMostReaders = 16;
constexpr std::size_t kMostStrips = 8;
constexpr std::size_t kMostSkipNotices = 10;

struct FileOutcome {
  std::optional<FileAnalysis> analysis;
  std::string problem;
  bool skipped = false;
  bool failed = false;  ///< for want of memory or threads, and not for what is in the file
};

class ReadProgress {
 public:
  ReadProgress(const std::vector<InputFile>& files, const AnalyzeRequest& request)
      : request_(request), files_(files.size()) {
    for (const InputFile& file : files) total_ += stored_size(file.path);
  }

  static std::int64_t stored_size(const std::filesystem::path& path) {
    std::error_code error;
    const auto size = std::filesystem::file_size(path, error);
    return error ? 0 : static_cast<std::int64_t>(size);
  }

  ByteSource counting(ByteSource source) {
    return [this, source = std::move(source)](char* bytes, std::size_t size) {
      const std::size_t count = source(bytes, size);
      const double done = done_ += count;
      std::int64_t due = due_ns_;
      if (request_.progress && now_ns() >= due &&
          due_ns_.compare_exchange_strong(due, now_ns() + 100'000'000)) {
        request_.progress(fmt::format("reading {}: {} of {}", plural(files_, "file"),
                                      format_bytes(done),
                                      format_bytes(std::max<double>(total_, done))));
      }
      return count;
    };
  }

 private:
  const AnalyzeRequest& request_;
  std::int64_t files_;
  std::int64_t total_ = 0;
  std::atomic<std::int64_t> done_ = 0;
  std::atomic<std::int64_t> due_ns_ = 0;
};

/// Empty where it is nothing that we know.
std::string what_else(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::string head = std::filesystem::is_regular_file(path, ignored) ? read_head(path) : "";
  if (is_chrome_trace(head)) return {};
  if (const std::string format = unread_format(head, path); !format.empty()) return format;
  const auto holds = [&](const char* sign) { return head.find(sign) != head.npos; };
  if (our_kind_of_file(head) == OurFile::results)
    return "it is overlap's Results. Use overlap report";
  if (holds("busbw") || holds("\"bus_bw\"")) return "it is nccl-tests' output. Use overlap report";
  return {};
}

FileOutcome analyse_file(const InputFile& file, const AnalyzeRequest& request,
                         ReadProgress& progress) {
  const ReadOptions& options = request.reading;
  const std::string name = lowercase(file.path.filename().string());
  const bool expected = file.named || name.ends_with(".json") || name.ends_with(".json.gz") ||
                        name.find(".trace.") != std::string::npos;
  const bool is_database = is_sqlite_file(file.path);
  try {
    if (ReadProgress::stored_size(file.path) > options.stream.max_bytes) {
      throw bad_input("too large: it is over the limit of {}. Raise --max-size.",
                      format_bytes(options.stream.max_bytes));
    }
    const ImportedTrace trace =
        is_database ? read_nsight_export(file.path, options.kernels)
                    : read_trace(progress.counting(file_source(file.path)), options);
    if (trace.events == 0 && !file.named) throw NotATrace("it holds no events");
    return {analyse_trace(file.path.string(), trace, request.step_pattern)};
  } catch (const std::exception& error) {
    if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr ||
        dynamic_cast<const std::system_error*>(&error) != nullptr)
      return {.problem = as_error(error).what(), .failed = true};
    const bool is_other = dynamic_cast<const NotATrace*>(&error) != nullptr;
    if (const std::string kind = is_other || !is_database ? what_else(file.path) : "";
        !kind.empty())
      return {.problem = NotATrace(kind).what(), .skipped = !file.named};
    if (is_other) return {.problem = error.what(), .skipped = !file.named};
    // Whatever its name, a file that starts well and then breaks is a damaged trace.
    const std::string problem = error.what();
    const bool damaged = problem.starts_with("truncated") || problem.starts_with("corrupt") ||
                         problem.starts_with("bad time");
    return {.problem = problem, .skipped = !expected && !damaged};
  }
}

std::size_t usable_cores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1U, std::thread::hardware_concurrency());
}

std::vector<FileOutcome> analyse_files(const std::vector<InputFile>& files,
                                       const AnalyzeRequest& request) {
  std::vector<FileOutcome> outcomes(files.size());
  ReadProgress progress(files, request);
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < files.size(); i = next++) {
      outcomes[i] = analyse_file(files[i], request, progress);
    }
  };
  std::vector<std::jthread> helpers;
  const std::size_t readers = std::min({files.size(), usable_cores(), kMostReaders});
  while (helpers.size() + 1 < readers) helpers.emplace_back(work);
  work();
  helpers.clear();
  return outcomes;
}

JobWaits job_waits(const JobRanks& ranks, const MatchedJob& job) {
  JobWaits result{ranks[0]->world_size, job.matched, job.unmatched, job.groups_known};
  if (job.straggler) result.straggler = ranks[*job.straggler]->rank;
  for (std::size_t i = 0; i < ranks.size(); ++i) {
    const RankWaits& waits = job.ranks[i];
    const auto known = [&](std::int64_t value) {
      return waits.matched > 0 ? std::optional(value) : std::nullopt;
    };
    result.ranks.push_back({ranks[i]->rank, ranks[i]->host, ranks[i]->file, waits.matched,
                            known(waits.waiting_ns), known(waits.transfer_ns),
                            known(waits.times_last), known(waits.caused_ns),
                            known(ranks[i]->clock_offset_ns)});
  }
  return result;
}

/// Lateness spreads, so the rank that comes last need not be at fault. The diagnosis knows better.
/// It also knows what is an artefact of recording.
void apply_findings(Analysis& analysis) {
  for (const Finding& finding : analysis.findings) {
    if (finding.reason == FindingReason::profiler_start) analysis.notices.push_back(finding.text);
  }
  for (JobWaits& job : analysis.jobs) {
    for (const Cause cause : {Cause::stage_imbalance, Cause::straggler}) {
      for (const Finding& finding : analysis.findings) {
        if (finding.cause == cause && finding.file.value_or(job.ranks[0].file) == job.ranks[0].file)
          job.straggler = cause == Cause::straggler ? finding.rank.value_or(Count()) : Count();
      }
    }
  }
}

/// Frameworks write one trace of all their ranks beside those ranks' own.
void drop_merged_copies(std::vector<FileAnalysis>& files, Analysis& analysis) {
  const auto print_of = [](const DeviceTimes& device) {
    return std::tuple(+device.kernels, +device.comm_ns, +device.compute_ns);
  };
  std::set<decltype(print_of({}))> own;
  for (const FileAnalysis& file : files) {
    if (file.result.devices.size() == 1) own.insert(print_of(file.result.devices[0]));
  }
  std::erase_if(files, [&](const FileAnalysis& file) {
    const std::vector<DeviceTimes>& devices = file.result.devices;
    const std::size_t known = std::ranges::count_if(
        devices, [&](auto& device) { return own.contains(print_of(device)); });
    if (devices.size() < 2 || known == 0) return false;
    if (known == devices.size()) {
      analysis.notices.push_back(fmt::format("skipped {}: it is a merged copy of other files here",
                                             printable(file.result.file)));
    } else {
      analysis.warnings.push_back(
          fmt::format("the file {} holds {} that other files here hold too, and these count twice. "
                      "Give either it or them.",
                      printable(file.result.file), plural(known, "device")));
    }
    return known == devices.size();
  });
}

/// A thousand ranks with the same thing to say get one line.
void add_file_warnings(const std::vector<FileAnalysis>& files, Analysis& analysis) {
  std::map<std::string, std::vector<std::string>> files_by_warning;
  const bool all_empty = std::ranges::none_of(
      files, [](const FileAnalysis& file) { return file.nothing_to_analyze.empty(); });
  if (all_empty && !files.empty()) {
    analysis.nothing_to_analyze = files[0].nothing_to_analyze;
    analysis.warnings.push_back(analysis.nothing_to_analyze);
  }
  for (const FileAnalysis& file : files) {
    const std::string name = printable(file.result.file);
    for (const std::string& text : file.warnings) files_by_warning[text].push_back(name);
    if (file.nothing_to_analyze != analysis.nothing_to_analyze)
      files_by_warning[file.nothing_to_analyze].push_back(name);
  }
  for (const auto& [text, names] : files_by_warning) {
    analysis.warnings.push_back(
        names.size() == files.size() ? text : fmt::format("in {}: {}", some_of(names, 2), text));
  }
}

/// A launch's folder has its Results and its page beside the traces.
bool is_ours(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && our_kind_of_file(read_head(path));
}

void merge(const std::vector<FileAnalysis>& files, const AnalyzeRequest& request) {
  std::vector<Recording> recordings;
  for (const FileAnalysis& file : files) {
    if (!file.is_chrome) {
      throw bad_input(
          "--merge joins Chrome traces, and {} is an Nsight Systems export. Open its report in "
          "nsys-ui.",
          printable(file.result.file));
    }
    recordings.push_back(file.recording());
    const Count rank = file.result.rank;  // a device's record has its own number there
    recordings.back().rank = rank.known() ? std::optional(static_cast<int>(rank)) : std::nullopt;
  }
  if (request.progress) request.progress("merging " + plural(files.size(), "file"));
  write_merged_trace(recordings, request.merge_into, request.reading.stream);
}

std::string next_command(const AnalyzeRequest& request, const Analysis& analysis) {
  const bool one_job = request.paths.size() == 1 && analysis.replays.size() == 1;
  const double ranks =
      analysis.window->group_size.or_else(analysis.replays[0].world_size.or_else(2));
  return fmt::format("mpirun -n {:.0f} overlap tune --from-trace {}", std::max(ranks, 2.0),
                     shell_word(one_job ? request.paths[0] : analysis.window->file));
}

}  // namespace

Analysis analyze(const AnalyzeRequest& request) {
  std::vector<InputFile> inputs = find_input_files(request.paths);
  // A pattern such as *.json.gz also matches the last merge.
  std::erase_if(inputs, [&](const InputFile& input) {
    std::error_code ignored;
    return std::filesystem::equivalent(input.path, request.merge_into, ignored);
  });
  std::vector<FileOutcome> outcomes = analyse_files(inputs, request);
  std::vector<FileAnalysis> files;
  Analysis analysis;
  std::vector<std::string>& notices = analysis.notices;
  std::vector<std::string> traces;
  std::size_t skipped = 0;
  const bool any_trace = !std::ranges::all_of(outcomes, &FileOutcome::skipped);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string name = inputs[i].path.string();
    FileOutcome& outcome = outcomes[i];
    if (outcome.failed) throw run_failure("cannot read {}: {}", printable(name), outcome.problem);
    if (!outcome.skipped) traces.push_back(name);
    if (outcome.analysis) {
      files.push_back(std::move(*outcome.analysis));
    } else if (!outcome.skipped) {
      analysis.refused.push_back({name, outcome.problem});
      notices.push_back(fmt::format("refused {}: {}", printable(name), outcome.problem));
    } else if (!(any_trace && is_ours(inputs[i].path)) && ++skipped <= kMostSkipNotices) {
      notices.push_back(fmt::format("skipped {}: {}", printable(name), outcome.problem));
    }
  }
  if (skipped > kMostSkipNotices) {
    notices.push_back(
        fmt::format("skipped {} more that are not traces", skipped - kMostSkipNotices));
  }
  if (traces.empty()) notices.push_back("found no trace in " + printable(some_of(request.paths)));
  std::stable_sort(files.begin(), files.end(), [](auto& a, auto& b) {
    return a.result.rank.or_else(INFINITY) < b.result.rank.or_else(INFINITY);
  });
  if (!analysis.refused.empty() && !files.empty()) {
    analysis.warnings.push_back(fmt::format("this leaves out {} that could not be read, {} {}.",
                                            plural(analysis.refused.size(), "file"),
                                            analysis.refused.size() == 1 ? "which is" : "such as",
                                            printable(analysis.refused[0].file)));
  }
  drop_merged_copies(files, analysis);
  add_file_warnings(files, analysis);

  const Recording* straggler = nullptr;
  const std::vector<JobRanks> jobs = group_into_jobs(files, analysis.warnings);
  for (const JobRanks& job : jobs) {
    if (job.size() == 1) continue;
    const MatchedJob matched = match_collectives(job);
    if (matched.straggler && straggler == nullptr) straggler = job[*matched.straggler];
    if (!job[0]->is_device) analysis.jobs.push_back(job_waits(job, matched));
  }
  if (analysis.nothing_to_analyze.empty()) {
    static_cast<Diagnosis&>(analysis) =
        diagnose(jobs, request.what_if, analysis.warnings, request.untraced_step_s);
  }
  apply_findings(analysis);
  notices.insert(notices.end(), analysis.warnings.begin(), analysis.warnings.end());
  if (analysis.window) analysis.next_command = next_command(request, analysis);
  if (!request.merge_into.empty() && !files.empty()) {
    merge(files, request);
    analysis.merged = request.merge_into;
  }
  analysis.complete = analysis.refused.empty() && !files.empty();
  std::size_t strips = 0;
  for (FileAnalysis& file : files) {
    Nullable<TimelineSample>& strip = file.result.timeline;
    if (strip && ++strips > kMostStrips && &file.recording() != straggler) strip.reset();
    if (strip) strip->clock_offset_ns = file.recording().clock_offset_ns;
    file.result.collectives = collective_totals(file.devices);
    analysis.cases.push_back(std::move(file.result));
  }
  // Some ranks got their numbers only with their jobs.
  std::ranges::stable_sort(analysis.cases, {},
                           [](auto& rank) { return rank.rank.or_else(INFINITY); });
  analysis.overall = overall_of(analysis.cases);
  return analysis;
}

}  // namespace overlap::traces
