#include "backends/cuda/nccl_settings.h"

#include <unistd.h>

#include <atomic>
#include <set>

#include "support/environment.h"
#include "support/files.h"
#include "support/text.h"

namespace overlap::cuda {
namespace {

constexpr const char* kSpare = "OVERLAP_SPARE_";

/// Puts `replacement` in the place of the first entry that starts so, and returns that entry.
char* swap_entry(std::string_view start, char* replacement) {
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with(start))
      return std::atomic_ref(*entry).exchange(replacement);
  }
  return nullptr;
}

}  // namespace

void prepare_nccl_environment() {
  const std::string own = variable("NCCL_CONF_FILE");
  for (const std::string& file :
       {own.empty() ? variable("HOME") + "/.nccl.conf" : own, std::string("/etc/nccl.conf")}) {
    for (const std::string& line : split(read_system_file(file), '\n')) {
      const std::size_t equals = line.find('=');
      if (line.starts_with('#') || equals == std::string::npos) continue;
      setenv(line.substr(0, equals).c_str(), line.substr(equals + 1).c_str(), /*replace=*/0);
    }
  }
  for (const char* place : {"0", "1"}) setenv((std::string(kSpare) + place).c_str(), "", 1);
}

ScopedVariable::ScopedVariable(const std::string& name, const std::string& value) {
  if (value.empty()) return;
  static auto* const texts = new std::set<std::string>;
  own_ = const_cast<char*>(texts->insert(name + "=" + value).first->c_str());
  before_ = swap_entry(is_set(name.c_str()) ? name + "=" : kSpare, own_);
  if (before_ == nullptr) throw std::logic_error("no place for " + name);
}

ScopedVariable::~ScopedVariable() {
  if (own_ != nullptr) swap_entry(own_, before_);
}

}  // namespace overlap::cuda
