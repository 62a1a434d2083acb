#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "support/process.h"

namespace overlap::deputy {

/// Marks a process as a deputy, whose standard input is then its end of the channel.
constexpr const char* kVariable = "OVERLAP_DEPUTY";

/// What a deputy says. Its rank replies to all but the last three.
enum class Kind : char {
  barrier,
  broadcast,
  gather,
  share_on_host,
  max,
  sum,
  answer,
  refusal,
  failure
};

using Parts = std::vector<std::string>;

/// One end of the socket between a rank and its deputy.
class Channel {
 public:
  explicit Channel(Descriptor socket = Descriptor()) : socket_(std::move(socket)) {}

  /// Where the other end has gone, it is `receive` that says so.
  void send(const Parts& parts);
  std::optional<Parts> receive();
  /// Whether `receive` has something to say within this time.
  bool ready(int milliseconds);

 private:
  bool read(void* to, std::size_t bytes);

  Descriptor socket_;
};

std::string bytes_of(std::span<const double> values);
std::vector<double> values_in(const std::string& bytes);

}  // namespace overlap::deputy
