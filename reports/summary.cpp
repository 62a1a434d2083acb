#include "reports/summary.h"

#include <cmath>
#include <filesystem>

#include "support/text.h"

namespace overlap::reports {

Registry<Summariser>& summarisers() {
  static Registry<Summariser> all("command");
  return all;
}

std::string summary(const Json& document, const SummaryOptions& options) {
  return summarisers().at(text_at(document, "command"))(document, options);
}

std::string labelled(std::string_view label, std::string_view text, std::size_t indent) {
  constexpr std::size_t width = 100;
  std::string lines = fmt::format("{:<{}}", label, indent - 1);
  std::size_t column = lines.size();
  for (const std::string& word : split(printable(text), ' ')) {
    if (column > indent && column + 1 + word.size() > width) {
      lines += '\n' + std::string(indent - 1, ' ');
      column = indent - 1;
    }
    lines += ' ' + word;
    column += 1 + word.size();
  }
  return lines + '\n';
}

std::string closing_lines(const Json& document) {
  std::string text;
  if (field(field(document, "environment"), "timings_meaningful") == false) {
    text += labelled("MEANINGLESS", "ranks shared a GPU, so no timing above means anything");
  }
  if (const Json& cases = field(document, "cases");
      !cases.empty() && field(cases[0], "loopback") == true) {
    text += labelled("LOOPBACK",
                     "one rank sent to itself. This shows what communication kernels cost GEMMs, "
                     "and says nothing of any link");
  }
  if (field(document, "complete") == false)
    text += labelled("INCOMPLETE", "the launch failed or was cut off");
  const std::filesystem::path directory = text_at(document, "directory");
  if (directory.empty()) return text;
  std::error_code ignored;
  std::vector<std::string> written;
  for (const char* name : {"results.json", "report.html"}) {
    if (std::filesystem::exists(directory / name, ignored)) written.emplace_back(name);
  }
  if (const Json& cases = field(document, "cases");
      !cases.empty() && !field(cases[0], "traces").empty())
    written.emplace_back("traces");
  if (written.empty()) return text;
  const std::string near = directory.lexically_relative(std::filesystem::current_path(ignored));
  return text +
         labelled("wrote",
                  fmt::format("{}/ ({})",
                              near.empty() || near.starts_with("..") ? directory.string() : near,
                              join(written, ", ")));
}

std::string describe_job(const Json& document) {
  const Json& environment = field(document, "environment");
  if (text_at(environment, "backend") == "none") return "predicted, on no device";
  const std::size_t hosts = field(environment, "hosts").size();
  return fmt::format("{}{}, {} back end",
                     plural(std::llround(number_at(environment, "ranks").value_or(0)), "rank"),
                     hosts > 0 ? " on " + plural(hosts, "host") : "",
                     printable(text_at(environment, "backend")));
}

}  // namespace overlap::reports
