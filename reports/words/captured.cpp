#include "reports/words/captured.h"

#include <algorithm>

#include "support/text.h"

namespace overlap::reports {
namespace {

constexpr std::size_t kMostCapturedNames = 6;

std::string first_few(std::vector<std::string> words) {
  const std::size_t count = words.size();
  words.resize(std::min(count, kMostCapturedNames));
  return join(words, ", ") + (count > kMostCapturedNames
                                  ? fmt::format(" and {} more", count - kMostCapturedNames)
                                  : "");
}

}  // namespace

std::string folded_names(const std::vector<std::string>& modules) {
  std::vector<std::pair<std::string, std::vector<std::string>>> patterns;
  for (const std::string& module : modules) {
    std::vector<std::string> parts = split(module, '.');
    for (std::string& part : parts) {
      if (part.find_first_not_of("0123456789") == std::string::npos) part = "*";
    }
    const std::string pattern = join(parts, ".");
    auto known = std::ranges::find(patterns, pattern, [](auto& one) { return one.first; });
    if (known == patterns.end()) known = patterns.insert(known, {pattern, {}});
    known->second.push_back(module);
  }
  std::vector<std::string> words;
  words.reserve(patterns.size());
  for (const auto& [pattern, members] : patterns)
    words.push_back(members.size() == 1 ? members[0]
                    : pattern == "*"    ? fmt::format("{} of its numbered modules", members.size())
                                        : fmt::format("{} ({})", pattern, members.size()));
  return first_few(words);
}

std::vector<Line> captured_lines(const results::StepConfig& config,
                                 const results::OfWorkload& own) {
  const auto in_words = [](double count) {
    return count < 1e6 ? show(Unit::count, count) : format_number(count / 1e6) + " million";
  };
  std::string model =
      fmt::format("{}, captured: {} parameters", config.model, in_words(config.parameters));
  if (own.trainable_parameters < config.parameters)
    model += fmt::format(", of which {} are trained", in_words(own.trainable_parameters));
  std::string how = "batch " + show(config.batch_size);
  if (config.seq_len.known()) how += fmt::format(" x {} tokens", show(config.seq_len));
  if (config.accumulate > 1) how += fmt::format(" x {} micro-batches", show(config.accumulate));
  how += fmt::format(", {}, {}", config.dtype,
                     config.optimizer == "none" ? "no optimizer" : config.optimizer);
  if (config.parallel != "none")
    how += fmt::format(", {} on {} ranks", config.parallel, show(config.world_size));
  std::vector<Line> lines{{"model", model}, {"training", how}};
  if (!config.layout.empty()) lines.emplace_back("layout", config.layout);
  if (!own.sharded_modules.empty())
    lines.emplace_back("fully_shard", folded_names(own.sharded_modules) + ", and then the model");
  return lines;
}

std::vector<Line> unpriced_lines(const results::StepConfig& config) {
  if (!config.workload || config.workload->unpriced_ops.empty()) return {};
  std::vector<std::string> words;
  for (const results::UnpricedOp& op : config.workload->unpriced_ops)
    words.push_back(fmt::format("{} ({} of the step)", op.name, format_share(op.share, 1)));
  return {{"NO FORMULA", "for " + first_few(words) +
                             ". Each counts as one pass over its tensors, and may take much "
                             "longer. --mode benchmark times them."}};
}

}  // namespace overlap::reports
