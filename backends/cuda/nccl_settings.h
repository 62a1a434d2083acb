#pragma once

#include <string>

/// The variables through which NCCL is configured.
namespace overlap::cuda {

/// Call before NCCL starts. It puts nccl.conf into the environment, as NCCL would later, so that
/// what we check and record is what NCCL will follow. It also reserves ScopedVariable's places.
void prepare_nccl_environment();

/// Sets a variable for as long as it lives; an empty value changes nothing. NCCL rereads NCCL_ALGO
/// and NCCL_PROTO for each new communicator, and has no other way to choose them.
///
/// NCCL's threads call getenv at any time, and setenv may move the table from under them. So this
/// only swaps one pointer in it, for a text that is never freed.
class ScopedVariable {
 public:
  ScopedVariable(const std::string& name, const std::string& value);
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable();

 private:
  char* before_ = nullptr;
  char* own_ = nullptr;
};

}  // namespace overlap::cuda
