#include <cstdlib>
#include <string>

#include "traces/analysis/file_analysis.h"
#include "traces/analysis/matching.h"
#include "traces/chrome/reader.h"
#include "traces/diagnosis/diagnose.h"

using namespace overlap;
using namespace overlap::traces;

namespace {

/// What a way of reading makes of the text. Every refusal is alike.
std::string outcome(std::string_view text, const StreamOptions& stream) {
  try {
    FileAnalysis one = analyse_trace("", read_trace(memory_source(text), {stream}));
    FileAnalysis other = one;
    const JobRanks job{one.devices.data(), other.devices.data()};
    match_collectives(job);
    std::vector<std::string> notices;
    if (one.result.has_work()) diagnose({job}, {.comm_scale = 2}, notices);
    return compact_json(encode(one.result));
  } catch (const Error&) {
    return "refused";
  }
}

}  // namespace

/// Batches, wherever they are cut, must give what event-by-event reading gives.
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  const std::string_view text(bytes, size);
  if (outcome(text, {.max_bytes = kMiB, .batch_bytes = 16 + size % 700}) !=
      outcome(text, {.max_bytes = kMiB, .batch_bytes = 4096, .mend_all = true})) {
    std::abort();
  }
  return 0;
}
