#pragma once

#include <filesystem>
#include <vector>

#include "reports/formats/sheets.h"

namespace overlap::reports {

/// Throws where this build cannot write workbooks, so that a command can refuse before it works.
void require_workbooks();

/// An .xlsx file, whole or not at all. Text is never a formula. A sheet's name is cut to what Excel
/// allows.
void write_workbook(const std::filesystem::path& path, const std::vector<Sheet>& sheets);

}  // namespace overlap::reports
