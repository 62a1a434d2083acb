#include "hangs/dumps/dump_files.h"

#include <malloc.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <set>
#include <thread>

#include "support/error.h"
#include "support/file_kinds.h"
#include "support/text.h"
#include "support/text_stream.h"
#include "support/units.h"

namespace overlap::hangs {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kLargestDump = kGiB;
constexpr std::size_t kMostDumpReaders = 8;
constexpr std::string_view kDigits = "0123456789";

/// Up to about `most` bytes, decompressed. A gzip file that was cut gives what comes before.
std::string bytes_of(const fs::path& path, std::size_t most) {
  std::string bytes;
  std::size_t whole = 0;
  try {
    TextStream stream(file_source(path), kLargestDump);
    while (whole < most && stream.append_to(bytes, std::min<std::size_t>(most, 64 * kKiB)))
      whole = bytes.size();
  } catch (const Error& error) {
    if (!std::string_view(error.what()).starts_with("truncated")) throw;
    bytes.resize(whole);
  }
  return bytes;
}

bool is_dump(const InputFile& file) {
  std::string head;
  try {
    head = bytes_of(file.path, 16 * kKiB);
  } catch (const Error&) {
    return false;
  }
  const auto holds = [&](std::string_view sign) { return head.find(sign) != head.npos; };
  if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5)
    return file.named || holds("pg_config") || holds("pg_status") || holds("profiling_name");
  if (!trim(head).starts_with('{') || is_chrome_trace(head) || our_kind_of_file(head)) return false;
  return holds("\"profiling_name\"") || holds("\"pg_config\"") || holds("\"pg_status\"") ||
         holds("\"comm_lib_version\"") || holds("\"nccl_comm_state\"");
}

fs::path without_numbers(const fs::path& path) {
  std::string name = path.filename();
  std::erase_if(name, [](char c) { return kDigits.find(c) != kDigits.npos; });
  return path.parent_path() / name;
}

/// The number after "rank", or else the last number.
std::optional<int> rank_in_name(const std::string& name) {
  const std::string text = lowercase(name);
  std::size_t start = text.npos;
  if (const std::size_t word = text.rfind("rank"); word != text.npos)
    start = text.find_first_of(kDigits, word);
  if (const std::size_t last = text.find_last_of(kDigits); start == text.npos && last != text.npos)
    start = text.find_last_not_of(kDigits, last) + 1;
  int rank = 0;
  if (start == text.npos ||
      std::from_chars(text.data() + start, text.data() + text.size(), rank).ec != std::errc())
    return std::nullopt;
  return rank;
}

Dump read_dump_file(const fs::path& path, SharedTables& tables) {
  Dump dump = read_dump(bytes_of(path, SIZE_MAX), tables);
  dump.file = path;
  if (dump.rank < 0) {
    dump.rank = rank_in_name(path.filename())
                    .value_or(rank_in_name(path.parent_path().filename()).value_or(-1));
  }
  if (dump.rank < 0 || dump.rank >= kMostRanks) {
    throw bad_input(
        "a dump does not say whose it is, so its name must end in its rank, as in rank_3");
  }
  if (struct stat status{}; stat(path.c_str(), &status) == 0) {
    dump.written_ns =
        std::clamp<std::int64_t>(status.st_mtim.tv_sec, 0, UINT32_MAX) * 1'000'000'000 +
        status.st_mtim.tv_nsec;
  }
  return dump;
}

/// A rank may have been dumped twice, or in both forms. The latest and fullest counts.
void keep_one_for_each_recorder(JobDumps& job) {
  const auto recorder = [](const Dump& dump) {
    return std::pair(dump.rank, std::ranges::all_of(dump.calls,
                                                    [&](const Call& call) {
                                                      return dump.groups[call.group].on_host;
                                                    }) &&
                                    !dump.calls.empty());
  };
  const auto worth = [](const Dump& dump) {
    const bool any = !dump.calls.empty();
    return std::tuple(!dump.is_cut, any ? dump.calls.back().issued_ns : 0,
                      any && !dump.calls.back().what->line.empty(), dump.calls.size(),
                      std::ranges::count_if(dump.calls, &Call::is_open));
  };
  std::map<std::pair<int, bool>, Dump> kept;
  std::set<int> repeated;
  for (Dump& dump : job.dumps) {
    const auto [place, is_new] = kept.try_emplace(recorder(dump));
    Dump& other = place->second;
    if (!is_new && fs::path(dump.file).parent_path() != fs::path(other.file).parent_path()) {
      throw bad_input("{} and {} are both of rank {}. Give the dumps of one hang at a time.",
                      printable(other.file), printable(dump.file), dump.rank);
    }
    if (!dump.calls.empty() && !other.calls.empty() &&
        dump.calls.back().issued_ns != other.calls.back().issued_ns)
      repeated.insert(dump.rank);
    if (is_new || worth(dump) > worth(other)) other = std::move(dump);
  }
  job.dumps.clear();
  for (auto& [key, dump] : kept) {
    // A file that was cut before it named a back end is no second recorder.
    if (dump.is_cut && kept.contains({key.first, true}) && dump.groups.empty()) continue;
    job.dumps.push_back(std::move(dump));
  }
  if (!repeated.empty()) {
    job.warnings.push_back(fmt::format("there are several dumps of {}. The latest ones were used.",
                                       plural(std::ssize(repeated), "rank")));
  }
}

}  // namespace

DumpFiles find_dumps(const std::vector<std::string>& paths) {
  DumpFiles found;
  std::vector<InputFile> rest;
  std::set<fs::path> patterns;
  for (const InputFile& file : find_input_files(paths)) {
    std::error_code ignored;
    if (!fs::is_regular_file(file.path, ignored)) {
      found.others.push_back(file);
    } else if (file.path.string().ends_with(kNoteSuffix)) {
      found.notes.push_back(file.path);
    } else if (is_dump(file)) {
      found.dumps.push_back(file.path);
      patterns.insert(without_numbers(file.path));
    } else if (!file.path.string().ends_with(".sigterm.txt")) {
      rest.push_back(file);
    }
  }
  for (const InputFile& file : rest) {
    if (patterns.contains(without_numbers(file.path)) && !is_chrome_trace(read_head(file.path))) {
      found.dumps.push_back(file.path);
    } else {
      found.others.push_back(file);
    }
  }
  return found;
}

JobDumps read_dumps(const DumpFiles& files) {
  // Each dump needs the same few megabytes. Getting them from the kernel anew takes a fifth longer.
  mallopt(M_MMAP_THRESHOLD, 16 * kMiB);
  mallopt(M_TRIM_THRESHOLD, 32 * kMiB);
  mallopt(M_TOP_PAD, 8 * kMiB);
  JobDumps job;
  std::vector<Dump> dumps(files.dumps.size());
  std::vector<std::optional<Error>> errors(dumps.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < dumps.size(); i = next++) {
      try {
        dumps[i] = read_dump_file(files.dumps[i], *job.tables);
      } catch (const std::exception& error) {
        errors[i] = as_error(error);
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    const std::size_t cores = std::thread::hardware_concurrency();
    while (helpers.size() + 1 < std::min({dumps.size(), cores, kMostDumpReaders}))
      helpers.emplace_back(work);
    work();
  }
  for (std::size_t i = 0; i < dumps.size(); ++i) {
    if (!errors[i]) {
      job.dumps.push_back(std::move(dumps[i]));
    } else if (errors[i]->status() == Exit::bad_input) {
      job.refused.push_back({files.dumps[i], errors[i]->what()});
    } else {
      throw run_failure("cannot read {}: {}", printable(files.dumps[i].string()),
                        errors[i]->what());
    }
  }
  keep_one_for_each_recorder(job);
  for (const fs::path& file : files.notes) {
    try {
      job.notes.push_back(read_rank_note(file, *job.tables));
    } catch (const Error& error) {
      job.refused.push_back({file, error.what()});
    }
  }
  return job;
}

}  // namespace overlap::hangs
