#include "support/file_kinds.h"

#include <algorithm>
#include <array>
#include <fstream>

#include "support/text.h"

namespace overlap {
namespace {

constexpr std::string_view kSqliteMagic = "SQLite format 3";
constexpr std::string_view kRecordInstead =
    "Record the job with torch.profiler, and save it with export_chrome_trace";

bool holds_any(std::string_view text, std::initializer_list<std::string_view> signs) {
  return std::any_of(signs.begin(), signs.end(),
                     [&](std::string_view sign) { return text.find(sign) != text.npos; });
}

std::string not_read(std::string_view what, std::string_view instead = kRecordInstead) {
  return fmt::format("it is {}, which overlap does not read. {}", what, instead);
}

std::string from_xla(std::string_view form) {
  return not_read(fmt::format("an XLA {} (JAX or TensorFlow)", form),
                  "Open it in XProf, or measure its collectives and sizes with overlap run");
}

std::string from_rocprof(std::string_view form) {
  return not_read(fmt::format("rocprof's {}", form),
                  fmt::format("{}; that works on ROCm too", kRecordInstead));
}

std::string archive_format(std::string_view head) {
  constexpr std::array<std::pair<std::string_view, const char*>, 6> archives{
      {{"\x1f\x8b", "gzip twice"},
       {"PK\x03\x04", "zip"},
       {"\x28\xb5\x2f\xfd", "zstd"},
       {"\x04\x22\x4d\x18", "lz4"},
       {"BZh", "bzip2"},
       {"\xfd\x37zXZ", "xz"}}};
  for (const auto& [magic, name] : archives) {
    if (head.starts_with(magic))
      return fmt::format("it is compressed with {}. Decompress it first; gzip is read as it is",
                         name);
  }
  if (head.size() > 262 && head.substr(257).starts_with("ustar") && is_binary(head))
    return "it is a tar archive. Unpack it first, and give the folder";
  return {};
}

std::string binary_format(std::string_view head, const std::filesystem::path& path) {
  const std::string name = lowercase(path.filename().string());
  if (head.starts_with(kSqliteMagic)) {
    if (holds_any(head, {"rocpd_"})) return from_rocprof("database");
    if (!holds_any(head, {"CUPTI_ACTIVITY_KIND", "StringIds"}))
      return not_read("an SQLite database");
    return name.ends_with(".gz") ? "it is a compressed Nsight Systems export. Decompress it first"
                                 : "it is an Nsight Systems export. Use overlap analyze";
  }
  if (holds_any(name, {".nsys-rep", ".qdrep", ".qdstrm"})) {
    return not_read(
        "an Nsight Systems report",
        fmt::format("Give overlap analyze what this writes: nsys export --type sqlite {}",
                    printable(shell_word(path.string()))));
  }
  if (holds_any(name, {".ncu-rep"})) return not_read("an Nsight Compute report");
  if (holds_any(name, {".pftrace", ".perfetto-trace"}))
    return not_read("a Perfetto trace, as rocprofv3 writes");
  if (holds_any(name, {".tfevents."})) return not_read("a TensorBoard event file");
  if (holds_any(name, {"xplane.pb"}) ||
      (head.starts_with('\n') && holds_any(head.substr(0, 64), {"/host:", "/device:"})))
    return from_xla("xplane profile");
  if (head.size() > 1 && head[0] == '\x80' && head[1] >= 2 && head[1] <= 5)
    return holds_any(head, {"pg_config"}) ? "it is a Flight Recorder dump. Use overlap analyze"
                                          : not_read("a Python pickle, such as a memory snapshot");
  return {};
}

}  // namespace

bool is_chrome_trace(std::string_view head) {
  head = trim(head);
  if (head.starts_with('['))
    return trim(head.substr(1)).starts_with('{') && holds_any(head, {"\"ph\""});
  // A large job's groups may come before the events, and fill the head.
  return head.starts_with('{') &&
         holds_any(head, {"\"traceEvents\"", "\"deviceProperties\"", "\"distributedInfo\""});
}

bool is_sqlite_file(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  std::string head(kSqliteMagic.size(), ' ');
  std::ifstream(path, std::ios::binary).read(head.data(), std::ssize(head));
  return head == kSqliteMagic;
}

bool is_merged_trace(std::string_view head) {
  return is_chrome_trace(head) &&
         holds_any(head.substr(0, 256), {fmt::format("\"{}\"", kMergedKey)});
}

std::optional<OurFile> our_kind_of_file(std::string_view head) {
  const std::string_view line = head.substr(0, head.find('\n'));
  if (line == "<!doctype html>" && holds_any(head, {"<title>overlap ", "<title>Overlap in "}))
    return OurFile::page;
  if (line.starts_with("<svg ") && holds_any(line, {R"(class="chart")"})) return OurFile::chart;
  if (line.starts_with("PK") && holds_any(head, {"xl/worksheets", "[Content_Types].xml"}))
    return OurFile::workbook;
  // Warnings come before the headline.
  if ((line.starts_with("## ") || line.starts_with("**")) &&
      holds_any(head, {"\n\noverlap ", "\n\nOverlap in "}))
    return OurFile::markdown;
  if (is_merged_trace(head)) return OurFile::merged_trace;
  if (is_chrome_trace(head) && holds_any(head.substr(0, 256), {R"("producer": "overlap")"}))
    return OurFile::trace;
  if (trim(head).starts_with('{') && holds_any(head, {"\"schema\""}) &&
      holds_any(head, {"\"command\""}))
    return OurFile::results;
  if (holds_any(line, {",case,launch_command,"}) || line.starts_with("collective,bytes,"))
    return OurFile::csv;
  return std::nullopt;
}

bool is_binary(std::string_view head) {
  head = head.substr(0, 1024);
  const auto controls = std::count_if(head.begin(), head.end(), [](unsigned char c) {
    return c < '\a' || (c > '\r' && c < '\x1b');
  });
  return controls * 32 > std::ssize(head);
}

std::string other_profiler(std::string_view events) {
  if (holds_any(events, {"\"/device:GPU", "\"/device:TPU", "\"/host:CPU", "\"hlo_op\""}))
    return from_xla("trace");
  if (holds_any(events, {"\"BeginNs\"", "\"KernelName\"", "\"CPU HIP API\"", "\"CPU HSA API\""}))
    return from_rocprof("trace");
  return {};
}

std::string unread_format(std::string_view head, const std::filesystem::path& name) {
  if (std::string archive = archive_format(head); !archive.empty()) return archive;
  const std::string_view start = trim(head.substr(0, 4096));
  if (is_chrome_trace(head))
    return holds_any(start, {"\"schemaVersion\""}) ? "" : other_profiler(head);
  if (start.starts_with('{') && holds_any(start, {"\"rocprofiler-sdk-tool\""}))
    return from_rocprof("JSON");
  if (start.starts_with('{') && holds_any(start, {"\"start_ts\""}) &&
      holds_any(start, {"\"nodes\""}))
    return not_read("a PyTorch execution trace, without times");
  const std::string_view line = start.substr(0, start.find('\n'));
  if (start.starts_with('{')) return {};
  if (holds_any(line, {","}) &&
      holds_any(line, {"KernelName", "Kernel_Name", "TotalDurationNs", "Correlation_Id"}))
    return from_rocprof("CSV");
  return binary_format(head, name);
}

}  // namespace overlap
