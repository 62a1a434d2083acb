#include "collectives/traffic.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <sstream>

#include "support/text.h"
#include "support/units.h"

namespace overlap::collectives {
namespace {

/// nccl-tests rounds what goes to each peer down to 16 bytes.
std::int64_t aligned_bytes(long double bytes) { return static_cast<std::int64_t>(bytes) / 16 * 16; }

std::vector<std::int64_t> matrix_row(const std::string& line, int number, double scale) {
  std::vector<std::int64_t> row;
  std::istringstream words(line);
  for (std::string word; words >> word;) {
    char* end = nullptr;
    const long double bytes = std::strtod(word.c_str(), &end);
    if (end != word.c_str() + word.size() || !(bytes >= 0 && bytes * scale <= 0x1p34)) {
      throw bad_input(
          "value {} of line {} is not a number of bytes between 0 and 2^34. Only spaces or tabs "
          "may stand between the values",
          row.size() + 1, number);
    }
    row.push_back(aligned_bytes(bytes * scale));
  }
  return row;
}

}  // namespace

Traffic Traffic::imbalanced(double factor) {
  Traffic traffic;
  traffic.imbalance_ = factor;
  traffic.label_ = fmt::format("imbalance {}", factor);
  return traffic;
}

Traffic Traffic::by_distance(double spread) {
  Traffic traffic;
  traffic.spread_ = spread;
  traffic.label_ = fmt::format("spread {}", spread);
  return traffic;
}

Traffic Traffic::from_matrix(std::string_view text, double scale, int ranks) {
  std::vector<std::vector<std::int64_t>> rows;
  int number = 0;
  for (const std::string& line : split(text, '\n')) {
    std::vector<std::int64_t> row = matrix_row(line, ++number, scale);
    if (row.empty()) continue;
    if (!rows.empty() && row.size() != rows[0].size())
      throw bad_input("line {} has {}, and the first row has {}", number,
                      plural(row.size(), "value"), rows[0].size());
    rows.push_back(std::move(row));
  }
  if (rows.empty()) throw bad_input("it is empty");
  if (rows.size() != rows[0].size())
    throw bad_input("it must be square, and has {} of {}", plural(rows.size(), "row"),
                    plural(rows[0].size(), "value"));
  if (std::ssize(rows) < ranks)
    throw bad_input("it has {}, and the group has {} ranks", plural(rows.size(), "row"), ranks);
  rows.resize(ranks);
  std::uint32_t checksum = 2166136261U;  // FNV-1a
  for (std::vector<std::int64_t>& row : rows) {
    row.resize(ranks);
    for (const std::int64_t bytes : row)
      checksum = (checksum ^ static_cast<std::uint32_t>(bytes / 16)) * 16777619U;
  }
  Traffic traffic;
  traffic.matrix_ = std::make_shared<decltype(rows)>(std::move(rows));
  traffic.label_ = fmt::format("matrix {:08x}", checksum);
  return traffic;
}

/// Where the part for rank `to` starts in what every rank sends.
std::int64_t Traffic::imbalanced_start(int to, const Size& size) const {
  if (to == 0 || to == size.ranks) return to == 0 ? 0 : size.count;
  // Tokens are whole rows, so large parts stay aligned, as libraries are fastest on those.
  const std::int64_t shard = size.count / size.ranks;
  const std::int64_t grain = shard >= 4096 && shard % 8 == 0 ? 8 : 1;
  const double shards = imbalance_ + (to - 1) * (size.ranks - imbalance_) / (size.ranks - 1);
  const std::int64_t grains = shard / grain;
  return std::min<std::int64_t>(std::llround(shards * grains) * grain, size.count);
}

std::int64_t Traffic::elements(int from, int to, const Size& size) const {
  if (matrix_) return (*matrix_)[from][to] / size_of(size.dtype);
  if (spread_ < 0) return imbalanced_start(to + 1, size) - imbalanced_start(to, size);
  const auto bytes = static_cast<double>(size.count * size_of(size.dtype));
  const int distance = (to - from + size.ranks) % size.ranks;
  const double distances = size.ranks * (size.ranks - 1.0) / 2;
  const double weighted = size.ranks == 1 ? bytes : distance * bytes / distances;
  return aligned_bytes((1 - spread_) * (bytes / size.ranks) + spread_ * weighted) /
         size_of(size.dtype);
}

std::int64_t Traffic::busiest(const Size& size) const {
  // Only under a matrix do ranks send different totals.
  std::int64_t most = 0;
  for (int rank = 0; rank < (matrix_ ? size.ranks : 1); ++rank) {
    std::int64_t sent = 0, received = 0;
    for (int peer = 0; peer < size.ranks; ++peer) {
      sent += elements(rank, peer, size);
      received += elements(peer, rank, size);
      if (!matrix_ && spread_ < 0) most = std::max(most, size.ranks * elements(rank, peer, size));
    }
    most = std::max({most, sent, received});
  }
  return most;
}

}  // namespace overlap::collectives
