#include "workloads/captured/blocks.h"

#include <algorithm>
#include <set>
#include <span>

#include "support/text.h"
#include "support/units.h"

namespace overlap::workloads {
namespace {

/// The solver's work grows with the cube of a chain's length.
constexpr int kMostBlockSublayers = 200;
/// A module without modules inside is a unit of FSDP only with this share of the parameters.
constexpr double kLeastUnitShare = 0.02;

using CallTest = std::function<bool(int call)>;

bool is_in_list(const std::string& module) {
  const std::string last = module.substr(module.rfind('.') + 1);
  return !last.empty() && last.find_first_not_of("0123456789") == std::string::npos;
}

/// The tree of a step's calls, with some weight such as the bytes that each saves.
class CallTree {
 public:
  CallTree(const CapturedStep& step, std::vector<double> own_weights)
      : calls_(step.calls), weights_(std::move(own_weights)), has_layers_(calls_.size()) {
    for (int index = static_cast<int>(calls_.size()); index-- > 0;) {
      const ModuleCall& call = calls_[index];
      std::map<std::string, std::set<std::string>> listed;  // by class
      for (const int child : call.children) {
        const ModuleCall& inner = calls_[child];
        weights_[index] += weights_[child];
        if (!inner.children.empty() && is_in_list(inner.module))
          listed[inner.module_class].insert(inner.module);
        if (has_layers_[child] || listed[inner.module_class].size() > 1) has_layers_[index] = true;
      }
      if (call.parent == kNoCall && call.module.empty() && call.has_grad) root_ = index;
    }
  }

  double share(int call) const { return weights_[call] / std::max(weights_[root_], 1.0); }
  bool is_most(int call) const { return share(call) > 0.5 && !is_layer(call); }
  bool holds_layers(int call) const { return has_layers_[call]; }
  /// It runs no ops of its own, as an nn.Sequential.
  bool only_delegates(int call) const {
    int ops = calls_[call].end_op - calls_[call].first_op;
    for (const int child : calls_[call].children)
      ops -= calls_[child].end_op - calls_[child].first_op;
    return ops == 0;
  }

  /// The outermost calls of the modules that are left once those that `opens` are taken apart.
  Blocks cut(const CallTest& opens, bool needs_grad) const {
    if (root_ == kNoCall) return {};
    std::set<std::string> modules;
    for (const int call :
         outermost([&](int one) { return calls_[one].children.empty() || !opens(one); }))
      modules.insert(calls_[call].module);
    modules.erase("");
    return outermost([&](int call) {
      return modules.contains(calls_[call].module) && (calls_[call].has_grad || !needs_grad);
    });
  }

 private:
  bool is_layer(int call) const {
    const int parent = calls_[call].parent;
    return !has_layers_[call] && is_in_list(calls_[call].module) && has_layers_[parent];
  }

  Blocks outermost(const CallTest& wanted) const {
    Blocks found;
    std::vector pending(calls_[root_].children.rbegin(), calls_[root_].children.rend());
    while (!pending.empty()) {
      const int call = pending.back();
      pending.pop_back();
      if (wanted(call)) {
        found.push_back(call);
      } else {
        pending.insert(pending.end(), calls_[call].children.rbegin(), calls_[call].children.rend());
      }
    }
    return found;
  }

  const std::vector<ModuleCall>& calls_;
  std::vector<double> weights_;
  std::vector<bool> has_layers_;  // whether two like modules of one list are somewhere inside
  int root_ = kNoCall;
};

/// By call: the one of `blocks` that it is in, or -1.
std::vector<int> enclosing_blocks(const CapturedStep& step, const Blocks& blocks) {
  std::vector<int> enclosing(step.calls.size(), -1);
  for (int block = 0; block < std::ssize(blocks); ++block) enclosing[blocks[block]] = block;
  for (std::size_t call = 0; call < enclosing.size(); ++call) {
    const int parent = step.calls[call].parent;
    if (enclosing[call] < 0 && parent != kNoCall) enclosing[call] = enclosing[parent];
  }
  return enclosing;
}

}  // namespace

std::vector<Blocks> chains_of(const CapturedStep& step) {
  std::vector<double> bytes(step.calls.size());
  for (const SavedTensor& saved : step.saved) {
    const CapturedTensor& tensor = step.tensors[saved.tensor];
    if (saved.call != kNoCall && tensor.role == Role::activation) bytes[saved.call] += tensor.bytes;
  }
  const CallTree tree(step, std::move(bytes));
  const CallTest to_layers = [&](int call) {
    return tree.holds_layers(call) || tree.is_most(call);
  };
  std::vector<Blocks> chains{tree.cut(to_layers, true)};
  const std::set<int> layers(chains[0].begin(), chains[0].end());
  for (const CallTest& opens : std::initializer_list<CallTest>{
           [&](int call) { return tree.is_most(call); },
           [&](int call) { return to_layers(call) || tree.only_delegates(call); },
           [&](int call) { return to_layers(call) || layers.contains(call); },
           [](int) { return true; }}) {
    Blocks blocks = tree.cut(opens, true);
    if (std::ssize(blocks) <= kMostBlockSublayers && std::ranges::count(chains, blocks) == 0)
      chains.push_back(std::move(blocks));
  }
  return chains;
}

BlockChain::BlockChain(const CapturedStep& step, int chain)
    : step_(step),
      blocks_(step.chains[chain]),
      stride_(static_cast<int>(ceil_div(std::max(size(), 1), kMostBlockSublayers))),
      block_of_call_(enclosing_blocks(step, blocks_)) {
  std::map<std::int64_t, int> returned_by;  // by value
  for (int block = 0; block < size(); ++block) {
    std::vector<int>& sources = sources_.emplace_back();
    for (const PassedTensor& input : call(block).inputs) {
      const auto found = returned_by.find(input.value);
      sources.push_back(found == returned_by.end() ? -1 : found->second);
    }
    for (const PassedTensor& output : call(block).outputs) returned_by[output.value] = block;
  }
}

bool BlockChain::inputs_change(int block) const {
  return std::ranges::any_of(call(block).inputs, [&](const PassedTensor& input) {
    return step_.tensors[input.tensor].last_write >= call(block).first_op;
  });
}

Schedule BlockChain::every_layer_recomputed() const {
  const auto is_layer = [&](int sublayer) { return !call(first_block(sublayer)).children.empty(); };
  const int last = sublayers() - 1;
  bool has_layers = false;
  for (int sublayer = 0; sublayer < last; ++sublayer) has_layers |= is_layer(sublayer);
  Schedule schedule;
  for (int sublayer = 0; sublayer <= last; ++sublayer) {
    const bool again = sublayer < last && (!has_layers || is_layer(sublayer));
    schedule.push_back({again ? Action::Kind::checkpoint : Action::Kind::record, sublayer});
  }
  for (int sublayer = last; sublayer >= 0; --sublayer) {
    if (schedule[sublayer].kind == Action::Kind::checkpoint)
      schedule.push_back({Action::Kind::record, sublayer});
    schedule.push_back({Action::Kind::backward, sublayer});
  }
  return schedule;
}

std::string checkpoint_obstacle(const CapturedStep& step) {
  if (std::ranges::count(step.ops, Pass::recompute, &CapturedOp::pass) > 0)
    return fmt::format(
        "{} already recomputes activations. To plan its checkpoints, capture it without its own, "
        "and before a plan is applied",
        printable(step.name));
  if (std::ranges::any_of(step.saved, [&](auto& one) { return one.needed < step.first_backward; }))
    return fmt::format(
        "{} takes gradients within its forward pass, as a gradient penalty does, and no "
        "checkpoints are planned for that",
        printable(step.name));
  return {};
}

ShardedUnits sharded_units(const CapturedStep& step) {
  std::vector<std::vector<int>> users(step.tensors.size());  // calls, by tensor
  for (const CapturedOp& op : std::span(step.ops).first(step.first_backward)) {
    for (const int tensor : op.reads) users[tensor].push_back(op.call);
  }
  std::vector<double> counts(step.calls.size());
  for (const CapturedParameter& parameter : step.parameters) {
    const std::vector<int>& calls = users[parameter.tensor];
    if (!calls.empty() && calls[0] != kNoCall) counts[calls[0]] += parameter.count;
  }
  const CallTree tree(step, std::move(counts));
  Blocks blocks =
      tree.cut([&](int call) { return tree.holds_layers(call) || tree.is_most(call); }, false);
  std::erase_if(blocks, [&](int call) {
    return step.calls[call].children.empty() && tree.share(call) < kLeastUnitShare;
  });
  const std::vector<int> enclosing = enclosing_blocks(step, blocks);
  const auto module_of = [&](int call) {
    return call == kNoCall || enclosing[call] < 0 ? "" : step.calls[blocks[enclosing[call]]].module;
  };
  ShardedUnits units;
  std::map<std::string, int> numbers{{"", 0}};
  for (const CapturedParameter& parameter : step.parameters) {
    std::set<std::string> modules;
    for (const int call : users[parameter.tensor]) modules.insert(module_of(call));
    const auto [unit, added] =
        numbers.try_emplace(modules.size() == 1 ? *modules.begin() : "", numbers.size());
    if (added) units.modules.push_back(unit->first);
    units.of_parameter.push_back(unit->second);
  }
  for (int call = 0; call < std::ssize(step.calls); ++call) {
    const auto unit = numbers.find(module_of(call));
    units.of_call.push_back(unit == numbers.end() ? 0 : unit->second);
  }
  return units;
}

}  // namespace overlap::workloads
