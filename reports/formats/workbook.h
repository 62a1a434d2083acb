#pragma once

#include <filesystem>
#include <vector>

#include "reports/formats/sheets.h"

namespace overlap::reports {

/// An .xlsx file, whole or not at all. Text is never a formula. A sheet's name is cut to what Excel
/// allows.
void write_workbook(const std::filesystem::path& path, const std::vector<Sheet>& sheets);

}  // namespace overlap::reports
