#include <cstdlib>

#include "hangs/analyze.h"
#include "support/error.h"

using namespace overlap;
using namespace overlap::hangs;

/// The input is the dumps of one job, with the word NEXT between them. Whatever they hold, the
/// answer must be short, and name only ranks of the job.
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  JobDumps job;
  std::string_view rest(bytes, size);
  for (int rank = 0; !rest.empty() && rank < 8; ++rank) {
    const std::size_t end = std::min(rest.find("NEXT"), rest.size());
    try {
      job.dumps.push_back(read_dump(rest.substr(0, end), *job.tables));
      job.dumps.back().rank = rank;
      if (job.dumps.back().least_world_size > 1000) return 0;  // which is only slow
    } catch (const Error&) {
      // It then counts as missing.
    }
    rest.remove_prefix(std::min(end + 4, rest.size()));
  }
  const DumpVerdict verdict = analyze_dumps(job);
  if (!verdict.hang) return 0;
  if (verdict.hang->details.size() > 12) std::abort();
  for (const Count rank : verdict.hang->culprits) {
    if (!(rank >= 0 && rank < verdict.dumps->world_size)) std::abort();
  }
  return 0;
}
