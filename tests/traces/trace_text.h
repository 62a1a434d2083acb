#pragma once

#include <fmt/format.h>

#include <string>
#include <vector>

#include "support/text.h"
#include "traces/analysis/file_analysis.h"
#include "traces/chrome/reader.h"

/// Small traces as text. Times are in microseconds.
namespace overlap::traces::testing {

using Events = std::vector<std::string>;

inline std::string event(std::string_view category, std::string_view name, double ts, double dur,
                         std::string_view args = "", int tid = 1) {
  return fmt::format(
      R"({{"ph":"X","cat":"{}","name":"{}","pid":0,"tid":{},"ts":{},"dur":{},"args":{{{}}}}})",
      category, name, tid, ts, dur, args);
}

inline std::string gemm(double ts, double dur, std::string_view args = "") {
  return event("kernel", "gemm", ts, dur, args, 7);
}

inline std::string nccl(double ts, double dur, std::string_view args = "") {
  return event("kernel", "ncclKernel_AllReduce", ts, dur, args, 20);
}

inline std::string metadata(std::string_view name, int in, int out, int ranks,
                            std::string_view group = "0") {
  return fmt::format(
      R"("Collective name":"{}","In msg nelems":{},"Out msg nelems":{},"Group size":{},)"
      R"("dtype":"Float","Process Group Name":"{}")",
      name, in, out, ranks, group);
}

inline std::string trace_text(const Events& events, std::string_view head = "") {
  return fmt::format("{{{}\"traceEvents\":[\n{}\n]}}", head, join(events, ",\n"));
}

inline ImportedTrace trace_in(std::string_view text, std::size_t batch_bytes = 1 << 18) {
  return read_trace(memory_source(text), {.stream = {.batch_bytes = batch_bytes}});
}

inline FileAnalysis analysed(const Events& events, int rank = 0) {
  const std::string head = fmt::format(R"("distributedInfo":{{"rank":{}}},)", rank);
  FileAnalysis file =
      analyse_trace(fmt::format("rank{}.json", rank), trace_in(trace_text(events, head)));
  file.result.collectives = collective_totals(file.devices);
  return file;
}

}  // namespace overlap::traces::testing
