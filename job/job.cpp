#include "job/job.h"

#include <unistd.h>

#include <array>
#include <cstring>

#include <algorithm>
#include <set>
#include "support/text.h"

namespace overlap {

void Job::fail(const Error& error) {
  announce(error);
  while (true) pause();
}

void agree(Job& job, const std::function<void()>& work) {
  std::string message;
  Exit status = Exit::done;
  try {
    work();
  } catch (const std::exception& exception) {
    const Error error = as_error(exception);
    message = error.what();
    status = error.status();
  }
  const bool failed = status != Exit::done;
  std::array<double, 2> worst{failed ? job.size - job.rank : 0.0, static_cast<double>(status)};
  job.max(worst);
  if (worst[0] == 0) return;

  const int first = job.size - static_cast<int>(worst[0]);
  const std::string first_message = job.broadcast(message, first);
  const std::string host = job.broadcast(job.host, first);
  std::array<double, 2> counts{failed ? 1.0 : 0.0, failed && message == first_message ? 1.0 : 0.0};
  job.sum(counts);
  std::string who;
  if (counts[1] < job.size) {
    const int others = static_cast<int>(counts[0]) - 1;
    who = fmt::format("rank {} ({}){}: ", first, printable(host),
                      others > 0 ? " and " + plural(others, "other") : "");
  }
  throw AgreedError(Error(static_cast<Exit>(worst[1]), who + first_message));
}

double max_over_ranks(Job& job, double value) {
  job.max({&value, 1});
  return value;
}

double sum_over_ranks(Job& job, double value) {
  job.sum({&value, 1});
  return value;
}

std::string first_text(Job& job, const std::string& own) {
  const double first = -max_over_ranks(job, own.empty() ? -job.size : -job.rank);
  return first < job.size ? job.broadcast(own, static_cast<int>(first)) : "";
}

std::vector<std::vector<double>> gather_values(Job& job, std::span<const double> values) {
  std::vector<std::vector<double>> all;
  for (const std::string& bytes :
       job.gather({reinterpret_cast<const char*>(values.data()), values.size_bytes()})) {
    all.emplace_back(bytes.size() / sizeof(double));
    if (!bytes.empty()) std::memcpy(all.back().data(), bytes.data(), bytes.size());
  }
  return all;
}

Group Group::listed(int rank, const std::vector<std::int64_t>& numbers) {
  const std::set<std::int64_t> all(numbers.begin(), numbers.end());
  const std::int64_t own = numbers.at(rank);
  return {.index = static_cast<int>(std::distance(all.begin(), all.find(own))),
          .count = static_cast<int>(all.size()),
          .rank = static_cast<int>(std::count(numbers.begin(), numbers.begin() + rank, own)),
          .size = static_cast<int>(std::ranges::count(numbers, own))};
}

Group Group::of(int rank, int ranks, int size, bool strided) {
  if (size < 1 || ranks % size != 0) {
    throw bad_input("--group-size {} does not divide the job's {}.", size, plural(ranks, "rank"));
  }
  const int count = ranks / size;
  if (strided) return {.index = rank % count, .count = count, .rank = rank / count, .size = size};
  return {.index = rank / size, .count = count, .rank = rank % size, .size = size};
}

}  // namespace overlap
