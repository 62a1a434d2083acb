#pragma once

#include <cstdint>
#include <string>

#include "support/process.h"

namespace overlap::torchrun {

/// A client of the key-value store that torchrun's agent serves at MASTER_ADDR. The wire format
/// (c10d's TCPStore, from PyTorch 2.2 on) is private to PyTorch, so every reply is checked.
class Store {
 public:
  /// Keys are kept apart from those of other attempts, and of launches under another `scope`.
  explicit Store(const std::string& scope);

  void set(const std::string& key, const std::string& value);
  /// Waits until the key is set.
  std::string get(const std::string& key);
  /// Adds one to a counter that starts at 0, and returns it.
  std::int64_t count(const std::string& key);

 private:
  void send(const std::string& bytes);
  std::string receive(std::size_t bytes);
  std::int64_t receive_number(std::int64_t least, std::int64_t most);
  [[noreturn]] void unexpected() const;

  std::string place_;
  std::string prefix_;
  Descriptor socket_;
};

}  // namespace overlap::torchrun
