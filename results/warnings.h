#pragma once

#include <span>

#include "results/document.h"

/// What weakens any answer that rests on some launches.
namespace overlap::results {

struct Warning {
  std::string
      label;  ///< WARNING for one that a launch recorded; the others follow from its figures
  std::string text;
};

/// One for each thing to say, however many launches have it. It names their files where there is
/// more than one, or a log.
std::vector<Warning> warnings_about(std::span<const Launch> launches);

/// Adds it to the document's warnings and notices, unless it is there.
void add_warning(Json& document, const std::string& text);

}  // namespace overlap::results
