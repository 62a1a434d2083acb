#include "reports/formats/workbook.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <set>
#include <unordered_map>

#include "reports/formats/zip_file.h"
#include "support/encoding.h"
#include "support/error.h"
#include "support/text.h"

// A workbook is a ZIP archive of XML parts: ECMA-376, SpreadsheetML.
namespace overlap::reports {
namespace {

constexpr std::size_t kExcelRows = 1 << 20;
constexpr std::size_t kExcelColumns = 1 << 14;
/// The widths come before the rows, so only this many have a say in them.
constexpr std::size_t kRowsForWidths = 4096;

constexpr const char* kXmlDeclaration =
    "<?xml version=\"1.0\" encoding=\"UTF-8\" standalone=\"yes\"?>\n";
constexpr const char* kSpreadsheetSchema =
    "http://schemas.openxmlformats.org/spreadsheetml/2006/main";
constexpr const char* kRelationSchema =
    "http://schemas.openxmlformats.org/officeDocument/2006/relationships";

/// Style 0 is plain and style 1 bold. Excel wants the two fills and the border even so.
constexpr const char* kWorkbookStyles =
    R"(<fonts count="2"><font><sz val="11"/><name val="Calibri"/></font>)"
    R"(<font><b/><sz val="11"/><name val="Calibri"/></font></fonts>)"
    R"(<fills count="2"><fill><patternFill patternType="none"/></fill>)"
    R"(<fill><patternFill patternType="gray125"/></fill></fills>)"
    R"(<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>)"
    R"(<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>)"
    R"(<cellXfs count="2"><xf numFmtId="0" fontId="0" fillId="0" borderId="0" xfId="0"/>)"
    R"(<xf numFmtId="0" fontId="1" fillId="0" borderId="0" xfId="0" applyFont="1"/></cellXfs>)"
    R"(<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles>)";

/// `text` is valid UTF-8 without control characters.
std::string spreadsheet_text(std::string_view text) {
  std::string out;
  for (; !text.empty(); text.remove_prefix(1)) {
    if (text.starts_with("\xef\xbf\xbe") || text.starts_with("\xef\xbf\xbf")) {  // not in XML
      out += kReplacementCharacter;
      text.remove_prefix(2);
    } else if (text.starts_with("_x") && text.size() > 6 && text[6] == '_') {
      out += "_x005F_";  // or Excel would read _x0041_ as A
    } else if (std::strchr("&<>\"", text[0]) != nullptr) {
      out += fmt::format("&#{};", static_cast<int>(text[0]));
    } else {
      out += text[0];
    }
  }
  return out;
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

/// A, ..., Z, AA, AB, ...
std::string column_letters(std::size_t column) {
  std::string letters;
  for (++column; column > 0; column = (column - 1) / 26)
    letters.insert(letters.begin(), static_cast<char>('A' + (column - 1) % 26));
  return letters;
}

/// The texts of all sheets, each once. A cell holds a text's number.
struct SharedStrings {
  std::unordered_map<std::string, std::size_t> numbers;
  std::string xml;

  std::size_t number_of(const std::string& text) {
    const auto [entry, is_new] = numbers.try_emplace(text, numbers.size());
    if (is_new)
      xml += fmt::format(R"(<si><t xml:space="preserve">{}</t></si>)", spreadsheet_text(text));
    return entry->second;
  }
};

class WorksheetWriter {
 public:
  WorksheetWriter(SharedStrings& strings, traces::ByteSink out)
      : strings_(strings), out_(std::move(out)) {}

  void write(const Sheet& sheet) {
    out_(fmt::format(R"({}<worksheet xmlns="{}">)", kXmlDeclaration, kSpreadsheetSchema));
    if (!sheet.headings.empty()) {
      out_(R"(<sheetViews><sheetView workbookViewId="0"><pane ySplit="1" topLeftCell="A2" )"
           R"(activePane="bottomLeft" state="frozen"/></sheetView></sheetViews>)");
      add_row({sheet.headings.begin(), sheet.headings.end()}, /*bold=*/true);
    }
    sheet.for_each_row([&](const std::vector<Json>& cells) { add_row(cells, /*bold=*/false); });
    flush();
    out_("</sheetData></worksheet>");
  }

 private:
  void add_row(const std::vector<Json>& cells, bool bold) {
    if (cells.size() > kExcelColumns)
      throw bad_input("a sheet has more than Excel's {} columns. Use --csv.", kExcelColumns);
    widths_.resize(std::max(widths_.size(), cells.size()), 11);
    held_ += fmt::format(R"(<row r="{}">)", ++rows_);
    for (std::size_t column = 0; column < cells.size(); ++column)
      add_cell(column, cells[column], bold);
    held_ += "</row>";
    if (rows_ >= kRowsForWidths) flush();
  }

  void add_cell(std::size_t column, const Json& cell, bool bold) {
    const auto add = [&](char type, auto value) {
      held_ += fmt::format(R"(<c r="{}{}" s="{:d}" t="{}"><v>{}</v></c>)", column_letters(column),
                           rows_, bold, type, value);
    };
    if (cell.is_boolean()) {
      add('b', cell.get<bool>() ? 1 : 0);
    } else if (cell.is_number()) {
      if (std::isfinite(cell.get<double>())) add('n', cell.get<double>());
    } else if (!cell.is_null()) {
      const std::string text = shortened(
          printable(valid_utf8(cell.is_string() ? cell.get<std::string>() : compact_json(cell))),
          16'000);
      if (!text.empty()) add('s', strings_.number_of(text));
      widths_[column] = std::max(widths_[column], text.size());
    }
  }

  void flush() {
    if (!std::exchange(began_rows_, true)) {
      std::string columns;
      for (std::size_t i = 0; i < widths_.size(); ++i) {
        columns += fmt::format(R"(<col min="{0}" max="{0}" width="{1}" customWidth="1"/>)", i + 1,
                               std::min<std::size_t>(widths_[i] + 2, 60));
      }
      if (!columns.empty()) out_("<cols>" + columns + "</cols>");
      out_("<sheetData>");
    }
    out_(held_);
    held_.clear();
  }

  SharedStrings& strings_;
  traces::ByteSink out_;
  std::vector<std::size_t> widths_;  // in characters
  std::string held_;
  std::size_t rows_ = 0;
  bool began_rows_ = false;
};

std::string worksheet_part(std::size_t index) {
  return fmt::format("worksheets/sheet{}.xml", index + 1);
}

void add_part(ZipFile& zip, const std::string& name, std::string_view element,
              std::string_view schema, std::string_view content) {
  zip.add(name, [&](const traces::ByteSink& out) {
    out(fmt::format(R"({}<{} xmlns="{}">)", kXmlDeclaration, element, schema));
    out(content);
    out(fmt::format("</{}>", element));
  });
}

/// The parts that say what the others are.
void add_contents(ZipFile& zip, const std::vector<Sheet>& sheets) {
  std::string types = R"(<Default Extension="rels" )"
                      R"(ContentType="application/vnd.openxmlformats-package.relationships+xml"/>)"
                      R"(<Default Extension="xml" ContentType="application/xml"/>)";
  const auto declare = [&](std::string_view part, std::string_view kind) {
    types += fmt::format(
        R"(<Override PartName="/xl/{}" )"
        R"(ContentType="application/vnd.openxmlformats-officedocument.spreadsheetml.{}+xml"/>)",
        part, kind);
  };
  const auto relation = [](std::size_t id, std::string_view kind, std::string_view target) {
    return fmt::format(R"(<Relationship Id="rId{}" Type="{}/{}" Target="{}"/>)", id,
                       kRelationSchema, kind, target);
  };
  declare("workbook.xml", "sheet.main");
  std::string relations, list;
  std::set<std::string> taken;
  std::size_t id = 0;
  for (const Sheet& sheet : sheets) {
    const std::string part = worksheet_part(id++);
    declare(part, "worksheet");
    relations += relation(id, "worksheet", part);
    list += fmt::format(R"(<sheet xmlns:r="{0}" name="{1}" sheetId="{2}" r:id="rId{2}"/>)",
                        kRelationSchema, spreadsheet_text(sheet_name(sheet.name, taken)), id);
  }
  for (const std::string kind : {"styles", "sharedStrings"}) {
    declare(kind + ".xml", kind);
    relations += relation(++id, kind, kind + ".xml");
  }
  const std::string package = "http://schemas.openxmlformats.org/package/2006/";
  add_part(zip, "[Content_Types].xml", "Types", package + "content-types", types);
  add_part(zip, "_rels/.rels", "Relationships", package + "relationships",
           relation(1, "officeDocument", "xl/workbook.xml"));
  add_part(zip, "xl/_rels/workbook.xml.rels", "Relationships", package + "relationships",
           relations);
  add_part(zip, "xl/workbook.xml", "workbook", kSpreadsheetSchema,
           "<bookViews><workbookView/></bookViews><sheets>" + list + "</sheets>");
}

}  // namespace

void write_workbook(const std::filesystem::path& path, const std::vector<Sheet>& sheets) {
  for (const Sheet& sheet : sheets) {
    if (sheet.rows >= kExcelRows)
      throw bad_input("the sheet '{}' has more than Excel's {} rows. Use --csv.",
                      printable(sheet.name), kExcelRows);
  }
  ZipFile zip(path);
  add_contents(zip, sheets);
  add_part(zip, "xl/styles.xml", "styleSheet", kSpreadsheetSchema, kWorkbookStyles);
  SharedStrings strings;
  for (std::size_t i = 0; i < sheets.size(); ++i) {
    zip.add("xl/" + worksheet_part(i),
            [&](const traces::ByteSink& out) { WorksheetWriter(strings, out).write(sheets[i]); });
  }
  add_part(zip, "xl/sharedStrings.xml", "sst", kSpreadsheetSchema, strings.xml);
  zip.commit();
}

}  // namespace overlap::reports
