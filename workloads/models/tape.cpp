#include "workloads/models/tape.h"

#include "support/units.h"

namespace overlap::workloads {

void Tape::at(const std::string& module) {
  program.module = model.modules().root;
  program.module.append(".").append(module, 0, module.find(':'));
}

View Tape::buffer(std::int64_t rows, std::int64_t width) {
  return program.buffer("activation", training.dtype,
                        checked_product({rows, width}, "an activation"), Role::activation);
}

View Tape::wide_buffer(std::int64_t count) {
  return program.buffer("statistics", accumulator_of(training.dtype), count, Role::activation);
}

void Tape::record(std::function<void()> backward) {
  recording_.push_back({program.module, std::move(backward)});
}

View Tape::play_back(const Recording& recording, View input, View output, View d_output) {
  gradients_ = {{output.buffer, d_output}};
  recomputed_.clear();
  for (auto entry = recording.rbegin(); entry != recording.rend(); ++entry) {
    program.module = entry->module;
    entry->backward();
  }
  return input ? gradient(input) : View{};
}

std::pair<View, bool> Tape::place_for(View x) {
  const auto [place, added] = gradients_.try_emplace(x.buffer);
  if (added) place->second = buffer(x.count);
  return {place->second, !added};
}

void Tape::give(View x, View dx) {
  const auto [place, added] = gradients_.try_emplace(x.buffer, dx);
  if (!added)
    program.add(op::Pointwise{op::Formula::add, place->second, place->second, dx, {}, 1, 1});
}

View Tape::take_gradient(View x) {
  const auto taken = gradients_.extract(x.buffer);
  return taken ? taken.mapped() : View{};
}

View Tape::value(View x) const {
  const auto found = recomputed_.find(x.buffer);
  return found == recomputed_.end() ? x : found->second;
}

}  // namespace overlap::workloads
