#include "traces/diagnosis/wording.h"

#include <fmt/format.h>

#include <cctype>

#include "support/encoding.h"
#include "support/units.h"

namespace overlap::traces {

std::string in_place(const Location& where) {
  if (where.name == kNoRecordedCall) return {};
  std::string line = where.source;
  if (!where.function.empty() && where.function != where.name)
    line = where.function + " at " + line;
  return fmt::format(" in `{}`{}", shortened(where.name, 80),
                     line.empty() ? "" : " (" + line + ")");
}

std::string mostly_in(const CodePlace& place) {
  const std::string words = in_place(place.where);
  if (words.empty() || place.share > 0.6) return words;
  return fmt::format(", with {} of that time{}", format_share(place.share), words);
}

const char* host_activity(FindingReason reason) {
  switch (reason) {
    case FindingReason::input:
      return "input";
    case FindingReason::allocator:
      return "the memory allocator";
    case FindingReason::garbage_collection:
      return "Python's garbage collection";
    case FindingReason::optimizer:
      return "the optimizer's work on the CPU";
    case FindingReason::launches:
    case FindingReason::synchronisation:
      return "the CPU to launch work";
    case FindingReason::cpu_work:
    case FindingReason::host:
      return "code on the CPU";
    default:
      return "code on the CPU that the trace does not name";
  }
}

std::string capitalised(std::string text) {
  if (!text.empty()) text[0] = static_cast<char>(std::toupper(static_cast<unsigned char>(text[0])));
  return text;
}

void add_sentence(Text& text, const std::string& more) {
  if (!more.empty()) text += (text.empty() ? "" : " ") + more;
}

}  // namespace overlap::traces
