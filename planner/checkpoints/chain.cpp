#include "planner/checkpoints/chain.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "program/memory_plan.h"
#include "support/units.h"

namespace overlap::planner {
namespace {

/// The activations that one pass of one sublayer touches, with the first and last op to do so.
struct Uses {
  std::map<int, std::pair<int, int>> buffers;
  int ops = 0;
  double seconds = 0;

  bool has(int buffer) const { return buffers.contains(buffer); }
};

std::int64_t size_in(const Program& program, int buffer) {
  return round_up(program.buffers[buffer].bytes(), kBufferAlignment);
}

/// The most that is alive at once, leaving out `ignored`. Those `held_before` are there from the
/// start, and those `held_after` stay to the end.
std::int64_t peak_of(const Program& program, const Uses& uses,
                     const std::function<bool(int)>& ignored,
                     const std::function<bool(int)>& held_before,
                     const std::function<bool(int)>& held_after) {
  std::int64_t peak = 0;
  for (int op = 0; op < uses.ops; ++op) {
    std::int64_t alive = 0;
    for (const auto& [buffer, span] : uses.buffers) {
      if (!ignored(buffer) && (span.first <= op || held_before(buffer)) &&
          (op <= span.second || held_after(buffer)))
        alive += size_in(program, buffer);
    }
    peak = std::max(peak, alive);
  }
  return peak;
}

void expect(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(std::string("a checkpoint plan is invalid: ") + rule);
}

}  // namespace

Chain chain_of(const Program& program, const OpCost& cost) {
  // With an empty sublayer at either end.
  std::vector<Uses> forward(2), backward(2);
  for (const Op& op : program.ops) {
    if (op.side != Side::compute) continue;
    if (op.sublayer < 0 || (op.pass == Pass::forward && backward[1].ops > 0)) break;
    forward.resize(std::max<std::size_t>(forward.size(), op.sublayer + 3));
    backward.resize(forward.size());
    Uses& uses = (op.pass == Pass::forward ? forward : backward)[op.sublayer + 1];
    for (const Access& access : op.accesses()) {
      if (program.buffers[access.view.buffer].role != Role::activation) continue;
      uses.buffers.try_emplace(access.view.buffer, uses.ops, 0).first->second.second = uses.ops;
    }
    ++uses.ops;
    uses.seconds += cost(op);
  }
  Chain chain;
  for (std::size_t i = 1; i + 1 < forward.size(); ++i) {
    const auto input = [&](int buffer) { return forward[i - 1].has(buffer); };
    const auto output = [&](int buffer) { return forward[i + 1].has(buffer); };
    const auto kept = [&](int buffer) { return output(buffer) || backward[i].has(buffer); };
    const auto never = [](int) { return false; };
    Sublayer sublayer{
        .forward_s = forward[i].seconds,
        .backward_s = backward[i].seconds,
        .forward_peak = peak_of(program, forward[i], input, never, output),
        .record_peak = peak_of(program, forward[i], input, never, kept),
        .backward_peak = peak_of(
            program, backward[i], input,
            [&](int buffer) { return forward[i].has(buffer) || backward[i + 1].has(buffer); },
            [&](int buffer) { return backward[i - 1].has(buffer); })};
    for (const auto& [buffer, span] : forward[i].buffers) {
      if (output(buffer)) sublayer.output += size_in(program, buffer);
      if (kept(buffer) && !input(buffer)) sublayer.kept += size_in(program, buffer);
    }
    chain.push_back(sublayer);
  }
  return chain;
}

Replay replay(const Chain& chain, const Schedule& schedule) {
  // Each sublayer's results are held in one of three ways.
  enum class Held { nothing, output, record };
  std::vector<Held> held(chain.size(), Held::nothing);
  const auto size = [&](int sublayer) {
    return held[sublayer] == Held::record   ? chain[sublayer].kept
           : held[sublayer] == Held::output ? chain[sublayer].output
                                            : 0;
  };
  std::int64_t stored = 0;
  const auto hold = [&](int sublayer, Held how) {
    stored -= size(sublayer);
    held[sublayer] = how;
    stored += size(sublayer);
  };
  std::vector<std::int64_t> held_inputs(chain.size());
  int next_backward = static_cast<int>(chain.size()) - 1;
  Replay result;
  for (const auto& [kind, index] : schedule) {
    expect(index >= 0 && index <= next_backward, "a sublayer runs after its backward");
    expect(index == 0 || held[index - 1] != Held::nothing, "a sublayer lacks its input");
    const Sublayer& sublayer = chain[index];
    const bool bare_input = index > 0 && held[index - 1] == Held::output;
    if (kind == Action::Kind::backward) {
      expect(index == next_backward-- && held[index] == Held::record,
             "a backward comes out of turn, or unrecorded");
      hold(index, Held::nothing);
      result.peak = std::max(result.peak, stored + sublayer.backward_peak);
      result.seconds += sublayer.backward_s;
      if (bare_input) hold(index - 1, Held::nothing);
      continue;
    }
    expect(held[index] == Held::nothing, "a sublayer runs while its results are held");
    const bool records = kind == Action::Kind::record;
    stored -= std::exchange(held_inputs[index], 0);
    const std::int64_t gradient = chain[next_backward].output + chain[next_backward].beside;
    result.peak = std::max(
        result.peak, stored + gradient + (records ? sublayer.record_peak : sublayer.forward_peak));
    result.seconds += sublayer.forward_s - (records ? 0 : sublayer.skipped_s);
    if (kind == Action::Kind::forward && index > 0) result.seconds += chain[index - 1].skipped_s;
    hold(index, records ? Held::record : Held::output);
    if (!records)
      stored += held_inputs[index] =
          sublayer.other_inputs + (kind == Action::Kind::checkpoint ? sublayer.input : 0);
    if (kind == Action::Kind::forward && bare_input) hold(index - 1, Held::nothing);
  }
  expect(next_backward == -1, "it does not finish");
  return result;
}

}  // namespace overlap::planner
