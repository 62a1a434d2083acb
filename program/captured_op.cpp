#include "program/captured_op.h"

#include <cmath>

#include "program/kernel.h"

namespace overlap::op {

std::vector<Access> Captured::accesses() const {
  std::vector<Access> all;
  all.reserve(read.size() + written.size() + held.size());
  for (const View& view : read) all.push_back(reads(view));
  for (const View& view : written) all.push_back(writes(view));
  for (const View& view : held) all.push_back({view, &view, false, false, true});
  return all;
}

double Captured::flops() const { return kernel->flops * share; }

std::int64_t Captured::bytes() const { return std::llround(kernel->bytes * share); }

}  // namespace overlap::op
