#pragma once

#include <functional>
#include <memory>
#include <string_view>

namespace overlap::traces {

using ByteSink = std::function<void(std::string_view)>;

/// Compresses a stream into one gzip member.
class Deflater {
 public:
  explicit Deflater(ByteSink sink);
  ~Deflater();
  void write(std::string_view bytes);
  void finish();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace overlap::traces
