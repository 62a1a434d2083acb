#include "reports/formats/workbook.h"

#include "support/error.h"

#ifdef OVERLAP_XLSX

#include <sys/mman.h>
#include <unistd.h>
#include <xlsxwriter.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <memory>
#include <set>

#include "support/encoding.h"
#include "support/text.h"
#include "support/text_stream.h"
#include "support/units.h"
#include "support/whole_file.h"

namespace overlap::reports {
namespace {

void check_xlsx(lxw_error status) {
  if (status != LXW_NO_ERROR)
    throw run_failure("cannot make the workbook: {}", lxw_strerror(status));
}

std::string sheet_name(std::string_view wanted, std::set<std::string>& taken) {
  std::string base = shortened(printable(valid_utf8(wanted)), 27);
  std::replace_if(
      base.begin(), base.end(), [](char c) { return std::strchr("[]:*?/\\'", c) != nullptr; }, '_');
  std::string name = base;
  for (int copy = 2; name.empty() || !taken.insert(lowercase(name)).second; ++copy)
    name = fmt::format("{} {}", base, copy);
  return name;
}

/// Returns the cell's width in characters.
std::size_t write_cell(lxw_worksheet* sheet, lxw_row_t row, lxw_col_t column, const Json& cell,
                       lxw_format* format) {
  if (cell.is_boolean()) {
    check_xlsx(worksheet_write_boolean(sheet, row, column, cell.get<bool>() ? 1 : 0, format));
  } else if (cell.is_number()) {
    const auto number = cell.get<double>();
    if (std::isfinite(number))
      check_xlsx(worksheet_write_number(sheet, row, column, number, format));
  } else if (!cell.is_null()) {
    const std::string text = shortened(
        printable(valid_utf8(cell.is_string() ? cell.get<std::string>() : compact_json(cell))),
        16'000);
    check_xlsx(worksheet_write_string(sheet, row, column, text.c_str(), format));
    return text.size();
  }
  return 11;
}

void write_sheet(lxw_worksheet* out, const Sheet& sheet, lxw_format* bold) {
  std::vector<std::size_t> widths;
  lxw_row_t row = 0;
  const auto write_row = [&](const auto& cells, lxw_format* format) {
    widths.resize(std::max(widths.size(), cells.size()));
    for (std::size_t i = 0; i < cells.size(); ++i)
      widths[i] = std::max(widths[i], write_cell(out, row, i, cells[i], format));
    ++row;
  };
  if (!sheet.headings.empty()) {
    write_row(sheet.headings, bold);
    worksheet_freeze_panes(out, 1, 0);
  }
  sheet.for_each_row([&](const std::vector<Json>& cells) { write_row(cells, nullptr); });
  for (std::size_t i = 0; i < widths.size(); ++i) {
    check_xlsx(worksheet_set_column(out, i, i, std::min<double>(widths[i] + 2, 60), nullptr));
  }
}

}  // namespace

void require_workbooks() {}

void write_workbook(const std::filesystem::path& path, const std::vector<Sheet>& sheets) {
  // The library writes only to a name, so it gets that of a file in memory.
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> scratch(
      fdopen(memfd_create("workbook", MFD_CLOEXEC), "r"), std::fclose);
  if (!scratch) throw run_failure("cannot make the workbook: {}", std::strerror(errno));
  const std::string name = fmt::format("/proc/self/fd/{}", fileno(scratch.get()));
  lxw_workbook_options options{};
  for (const Sheet& sheet : sheets) {
    if (sheet.rows >= LXW_ROW_MAX)
      throw bad_input("the sheet '{}' has more than Excel's {} rows. Use --csv.",
                      printable(sheet.name), LXW_ROW_MAX);
    // Each row is then written at once, and its texts are not shared with other rows.
    if (sheet.rows > 4096) options.constant_memory = LXW_TRUE;
  }
  std::unique_ptr<lxw_workbook, void (*)(lxw_workbook*)> book(
      workbook_new_opt(name.c_str(), &options), lxw_workbook_free);
  if (!book) throw std::bad_alloc();
  lxw_format* bold = workbook_add_format(book.get());
  format_set_bold(bold);
  std::set<std::string> taken;
  for (const Sheet& sheet : sheets) {
    lxw_worksheet* out = workbook_add_worksheet(book.get(), sheet_name(sheet.name, taken).c_str());
    if (out == nullptr) throw run_failure("cannot make the sheet '{}'", printable(sheet.name));
    write_sheet(out, sheet, bold);
  }
  check_xlsx(workbook_close(book.release()));
  WholeFile file(path);
  std::string block(64 * kKiB, '\0');
  for (const ByteSource made = file_source(name);
       const std::size_t size = made(block.data(), block.size());)
    file.write({block.data(), size});
  file.commit();
}

}  // namespace overlap::reports

#else

namespace overlap::reports {

void require_workbooks() {
  throw bad_input(
      "--xlsx needs libxlsxwriter, and this overlap was built without it. Install it and build "
      "again, or use --csv.");
}

void write_workbook(const std::filesystem::path& /*path*/, const std::vector<Sheet>& /*sheets*/) {
  require_workbooks();
}

}  // namespace overlap::reports

#endif
