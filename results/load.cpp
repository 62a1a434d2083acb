#include "results/load.h"

#include <algorithm>
#include <set>

#include "results/document.h"
#include "results/environment.h"
#include "results/folding.h"
#include "results/gate/comparison.h"
#include "results/gate/health.h"
#include "results/identity.h"
#include "results/keys.h"
#include "results/logs/failures.h"
#include "results/logs/log_words.h"
#include "results/logs/nccl_tests_run.h"
#include "results/logs/twins.h"
#include "support/encoding.h"
#include "support/error.h"
#include "support/file_kinds.h"
#include "support/input_files.h"
#include "support/text.h"
#include "support/text_stream.h"

namespace overlap::results {
namespace {

/// The part of a Header that says how a launch ended.
struct Ending {
  bool complete = false;
  std::string error, source;
  std::optional<std::string> format;
  std::vector<std::string> notices;
  OVERLAP_KEYS(complete, error, source, format, notices)
};

bool mentions(std::string_view text, std::string_view words) {
  return text.find(words) != text.npos;
}

/// What is wrong with a case, or nothing.
std::string damage_in_case(const Json& result, const CaseKind& kind) {
  if (!result.is_object()) return "is not an object";
  for (const auto& [key, value] : result.items()) {
    const bool figure = key.ends_with("_s") || key.ends_with("_ns") || key.ends_with("_GBps") ||
                        key.ends_with("bytes") || key == "wrong";
    if (figure && (value.is_string() || value.is_boolean()))
      return "has no number for " + printable(key);
  }
  if (kind.times.empty()) return {};
  for (const std::string& time : kind.times) {
    const Json& value = field(result, time);
    if (value.is_structured() || number_at(result, time).value_or(0) < 0)
      return "has an impossible " + time;
  }
  return result.contains(kind.times[0]) ? "" : "lacks " + kind.times[0];
}

void check_document(const Json& document, const std::string& source) {
  const auto damaged = [&](const std::string& how) {
    return bad_input("{} is damaged: {}.", printable(source), how);
  };
  const std::int64_t schema =
      number_at(document, keys::kSchema) ? whole_at(document, keys::kSchema).value_or(0) : 0;
  if (schema < 1) throw damaged("its schema is not a version number");
  if (schema > kSchema) {
    throw bad_input("{} has schema {}, and this overlap reads up to {}. Use a newer overlap.",
                    printable(source), schema, kSchema);
  }
  if (text_at(document, keys::kCommand).empty()) throw damaged("it names no command");
  if (!field(document, keys::kComplete).is_boolean())
    throw damaged("it does not say whether it is complete");
  if (!field(document, keys::kEnvironment).is_object()) throw damaged("it has no environment");
  const Json& cases = field(document, keys::kCases);
  if (!cases.is_array()) throw damaged("it has no list of cases");
  const CaseKind& kind = kind_of(document);
  for (std::size_t i = 0; i < cases.size(); ++i) {
    const std::string damage = damage_in_case(cases[i], kind);
    if (!damage.empty()) throw damaged(fmt::format("case {} {}", i + 1, damage));
  }
}

/// Most verdicts are made anew from the figures. These cannot be, so each must be a word that we
/// know: any other might be a later release's word for a fault.
void check_stored_verdicts(const Json& document) {
  if (const auto check = kind_of(document).check_verdicts) check(document);
  const auto groups = read<Groups>(field(document, keys::kGroups));
  if (groups.count > 1 && !groups.of_rank && groups.layout != "consecutive" &&
      groups.layout != "strided") {
    throw bad_input(
        "cannot tell which ranks were in one group in {}: their layout is '{}'. If a newer overlap "
        "wrote it, use that one.",
        printable(text_at(document, keys::kSource)), printable(shortened(groups.layout, 40)));
  }
}

std::vector<Json> launches_of_report(Json report, const std::string& source) {
  std::vector<Json> launches;
  for (const Json& launch : field(report, keys::kLaunches)) {
    launches.push_back(launch.is_object() ? launch : Json::object());
    launches.back()[keys::kCases] = Json::array();
  }
  for (Json& result : report[keys::kCases]) {
    const double number = number_at(result, keys::kLaunch).value_or(-1);
    if (number < 0 || number >= launches.size())
      throw bad_input("{} is damaged: a case belongs to no launch.", printable(source));
    result.erase(keys::kLaunch);
    launches[static_cast<std::size_t>(number)][keys::kCases].push_back(std::move(result));
  }
  for (Json& launch : launches) {
    check_document(launch, source);
    withhold_secrets(launch);
    add_verdicts(launch);
    launch[keys::kReport] = source;
  }
  return launches;
}

/// What a file is and what to do with it, where its start shows that it holds no launch.
std::string other_kind(std::string_view head, const std::filesystem::path& path) {
  if (std::string format = unread_format(head, path); !format.empty()) return format;
  return is_chrome_trace(head) ? "it is a trace. Use overlap analyze" : "";
}

/// "slurm-#.out" for slurm-4711.out.
std::string name_pattern(const std::filesystem::path& path) {
  std::string pattern;
  for (const char c : path.filename().string()) {
    const bool digit = c >= '0' && c <= '9';
    if (!digit || !pattern.ends_with('#')) pattern += digit ? '#' : c;
  }
  return pattern;
}

/// Of the files that hold no run, takes out those that show a failure and are named like the logs
/// that do. For a failure that we know, it is enough that a log beside it has the same ending.
/// Passing over them would let a gate pass on the launches that survived.
std::vector<Json> take_dead_launches(std::vector<std::filesystem::path>& others,
                                     const std::vector<Json>& launches) {
  std::set<std::string> log_names, endings;
  const auto ending_of = [](const auto& path) { return path.parent_path() / path.extension(); };
  for (const Json& launch : launches) {
    if (!launch.contains(keys::kFormat)) continue;
    const std::filesystem::path source = text_at(launch, keys::kSource);
    log_names.insert(name_pattern(source));
    endings.insert(ending_of(source));
  }
  std::vector<Json> dead;
  std::erase_if(others, [&](const std::filesystem::path& path) {
    const bool named_alike = log_names.contains(name_pattern(path));
    if (!named_alike && !endings.contains(ending_of(path))) return false;
    const std::string text = read_head(path);
    const std::string failure = trim(text).empty() ? "its log is empty" : failure_in(text);
    const bool known = trim(text).empty() ? path.extension() == ".log" || path.extension() == ".out"
                                          : !failure.ends_with("an error");
    if (failure.empty() || !(named_alike || known)) return false;
    Json& launch = dead.emplace_back(nccl_tests_document(
        {.started = date_in(path.string()), .failure = failure}, path.string(), {}));
    launch.update({{keys::kSource, path.string()}, {keys::kFormat, "text"}});
    if (const std::string host = unreachable_host_in(text); !host.empty())
      launch[key_of(&Header::unreachable_host)] = host;
    return true;
  });
  return dead;
}

/// None for a file in a folder that is something else. One that the user named is refused.
std::vector<Json> launches_in(const InputFile& file, GivenCollective collective) {
  const std::string source = file.path.string();
  const auto is_other = [&](std::string_view head) {
    const std::string kind = other_kind(head, file.path);
    if (!kind.empty() && file.named)
      throw bad_input("cannot read {}: {}.", printable(source), kind);
    return !kind.empty() ||
           (!file.named && mentions(head.substr(0, 16), std::string_view("\0", 1)));
  };
  // This spares reading gigabytes of traces and binaries. A pipe can be read only once.
  std::error_code ignored;
  if (std::filesystem::is_regular_file(file.path, ignored)) {
    const std::string head = read_head(file.path);
    // Our Markdown repeats the words of a log's failure.
    if (is_other(head) || (!file.named && our_kind_of_file(head) == OurFile::markdown)) return {};
  }
  std::string text = read_text(file.path, kMaxResultsBytes);
  if (is_other(text)) return {};
  std::vector<Json> launches = parse_results(std::move(text), source, collective);
  if (launches.empty() && file.named)
    throw bad_input("{} holds neither overlap's Results nor nccl-tests' output.",
                    printable(source));
  return launches;
}

bool is_page_or_table(const std::filesystem::path& path) {
  const std::string ending = path.extension();
  return ending == ".html" || ending == ".csv" || ending == ".xlsx" || ending == ".svg";
}

/// Says which files were passed over. A log that shows a failure may be all that is left of a
/// launch.
void note_other_files(const std::vector<std::filesystem::path>& others, Loaded& loaded) {
  std::vector<std::string> skipped, failed;
  std::string first_failure;
  for (const std::filesystem::path& path : others) {
    const std::string ending = lowercase(path.extension().string());
    const bool is_log = ending == ".log" || ending == ".out" || ending == ".err";
    const std::string failure = is_log ? failure_in(read_head(path)) : "";
    // A recording keeps its traces and dumps in folders beside its Results.
    std::error_code ignored;
    if (failure.empty() && exists(path.parent_path().parent_path() / "results.json", ignored))
      continue;
    (failure.empty() ? skipped : failed).push_back(printable(path.string()));
    if (first_failure.empty()) first_failure = failure;
  }
  if (!skipped.empty())
    loaded.notices.push_back("skipped, as no launch's results: " + some_of(skipped));
  if (failed.empty()) return;
  loaded.warnings.push_back(fmt::format(
      "no run could be read in {}, so a launch that failed may be missing here. In {}, {}.",
      some_of(failed, 3), failed.size() == 1 ? "it" : "the first", first_failure));
  loaded.notices.push_back(loaded.warnings.back());
}

}  // namespace

std::vector<Json> parse_results(std::string text, const std::string& source,
                                GivenCollective collective) {
  text = valid_utf8(decoded_text(std::move(text)));
  const bool is_json = trim(text).starts_with('{');
  bool theirs = holds_nccl_tests_json(text) && !mentions(text, "\"schema\"");
  const bool ours = is_json && mentions(text, "\"schema\"") &&
                    (mentions(text, "\"command\"") || mentions(text, "\"cases\""));
  std::vector<Json> launches;
  if (ours || (!theirs && std::filesystem::path(source).filename() == "results.json")) {
    Json document = parse_json(text, source);
    check_document(document, source);
    if (kind_of(document).type == typeid(Header))
      return launches_of_report(std::move(document), source);
    withhold_secrets(document);
    add_verdicts(document);
    document[keys::kSource] = source;
    launches.push_back(std::move(document));
    return launches;
  }
  std::vector<NcclTestsRun> runs;
  try {
    if (!theirs || !is_json) runs = parse_nccl_tests_text(text);
  } catch (const Error& error) {
    throw bad_input("{}: {}.", printable(source), error.what());
  }
  theirs = theirs && runs.empty();
  if (theirs) runs = parse_nccl_tests_json(text, source);
  std::string().swap(text);                     // its memory is better spent on the cases
  std::map<std::string, std::size_t> headings;  // they may hold secrets, so only a number is kept
  for (NcclTestsRun& run : runs) {
    const std::string heading = runs.size() > 1 ? run.heading : "";
    if (run.started.empty())
      run.started = date_in(std::filesystem::path(source).filename().string());
    if (run.started.empty()) run.started = date_in(source);
    Json& launch = launches.emplace_back(nccl_tests_document(std::move(run), source, collective));
    launch[keys::kSource] = source;
    launch[keys::kFormat] = theirs ? "json" : "text";
    if (!heading.empty())
      launch[key_of(&Header::heading)] =
          headings.try_emplace(heading, headings.size()).first->second;
  }
  return launches;
}

Loaded load_results(const std::vector<std::string>& paths, std::string_view collective,
                    bool fold_history) {
  Loaded loaded;
  HistoryFolder history;
  std::vector<std::filesystem::path> others;
  const std::vector<InputFile> files = find_input_files(paths);
  for (const InputFile& file : files) {
    if (!file.named && is_page_or_table(file.path)) continue;
    std::vector<Json> launches = launches_in(file, {collective, files.size() > 1});
    // A saved report or comparison would count its launches again.
    if (!file.named) {
      std::erase_if(launches, [&](const Json& launch) {
        return launch.contains(keys::kReport) || kind_of(launch).type == typeid(ComparedCase);
      });
    }
    if (launches.empty() && !our_kind_of_file(read_head(file.path))) others.push_back(file.path);
    for (Json& launch : launches) {
      check_stored_verdicts(launch);
      loaded.launches.push_back(std::move(launch));
      if (fold_history) history.after_adding(loaded.launches);
    }
  }
  if (history.folded() > 0) {
    loaded.notices.push_back(
        fmt::format("of the {} oldest launches, the tables and charts use only the largest size",
                    history.folded()));
  }
  if (loaded.launches.empty()) {
    const std::filesystem::path first = files.empty() ? "" : files[0].path;
    const std::string kind = other_kind(read_head(first), first);
    throw bad_input(
        "found no results or nccl-tests logs in {}.{}", printable(some_of(paths)),
        kind.empty() ? "" : fmt::format(" As for {}: {}.", printable(first.string()), kind));
  }
  const std::vector<Json> dead = take_dead_launches(others, loaded.launches);
  loaded.launches.insert(loaded.launches.begin(), dead.begin(), dead.end());
  note_other_files(others, loaded);
  drop_logs_of_known_runs(loaded);
  for (const Json& document : loaded.launches) {
    const auto launch = read<Ending>(document);
    if (!launch.complete)
      loaded.notices.push_back(
          printable(fmt::format("{} holds a run that did not complete{}", launch.source,
                                launch.error.empty() ? "" : ": " + launch.error)));
    for (const std::string& notice : launch.format ? launch.notices : std::vector<std::string>())
      loaded.notices.push_back(printable(fmt::format("in {}: {}", launch.source, notice)));
  }
  return loaded;
}

}  // namespace overlap::results
