#include "hangs/dumps/descriptions.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>

#include "support/encoding.h"
#include "support/error.h"

namespace overlap::hangs {
namespace {

constexpr int kOwnFrames = 3;

enum class Agree { on_op, on_dtype, on_size };

struct KnownOp {
  std::string_view recorded, name;
  Agree agree;
  bool needs_all;
};

// Sizes may differ in an all_to_all, and only the root of a scatter has its inputs.
constexpr std::array<KnownOp, 22> kKnownOps{{
    {"all_reduce", "all_reduce", Agree::on_size, true},
    {"allreduce", "all_reduce", Agree::on_size, true},
    {"allreduce_coalesced", "all_reduce_coalesced", Agree::on_size, true},
    {"all_gather", "all_gather", Agree::on_size, true},
    {"_all_gather_base", "all_gather_into_tensor", Agree::on_size, true},
    {"_allgather_base", "all_gather_into_tensor", Agree::on_size, true},
    {"all_gather_single", "all_gather_into_tensor", Agree::on_size, true},
    {"all_gather_into_tensor_coalesced", "all_gather_into_tensor_coalesced", Agree::on_size, true},
    {"reduce_scatter", "reduce_scatter", Agree::on_size, true},
    {"_reduce_scatter_base", "reduce_scatter_tensor", Agree::on_size, true},
    {"reduce_scatter_single", "reduce_scatter_tensor", Agree::on_size, true},
    {"reduce_scatter_tensor_coalesced", "reduce_scatter_tensor_coalesced", Agree::on_size, true},
    {"all_to_all", "all_to_all", Agree::on_dtype, false},
    {"all_to_all_single", "all_to_all", Agree::on_dtype, false},
    {"all_to_allv", "all_to_all", Agree::on_dtype, false},
    {"barrier", "barrier", Agree::on_op, true},
    {"all_reduce_barrier", "barrier", Agree::on_op, true},
    {"broadcast", "broadcast", Agree::on_size, false},
    {"reduce", "reduce", Agree::on_size, false},
    {"gather", "gather", Agree::on_size, false},
    {"send", "send", Agree::on_size, false},
    {"recv", "recv", Agree::on_size, false},
}};

KnownOp known_op(std::string_view name) {
  name = name.substr(0, name.find(' '));
  const auto known = std::ranges::find(kKnownOps, name, &KnownOp::recorded);
  return known != kKnownOps.end() ? *known : KnownOp{name, name, Agree::on_op, false};
}

void add_sizes(Description& made, Value sizes) {
  std::uint64_t total = 0;
  int tensors = 0;
  sizes.for_each([&](Value shape) {
    std::uint64_t count = 1;
    std::string text;
    shape.for_each([&](Value extent) {
      count *= extent.number().value_or(0);
      if (text.size() < 64)
        text += fmt::format("{}{}", text.empty() ? "" : "x", extent.number().value_or(0));
    });
    total += count;
    made.tensors = text.empty() ? "1" : text;
    ++tensors;
  });
  if (tensors > 1) made.tensors = fmt::format("{} tensors, in all {}", tensors, total);
  // The library sees only the number of elements, so the shapes may differ.
  if (tensors > 0) made.compared = std::to_string(total);
}

Description description_of(const DescribedParts& parts, const KnownOp& op, std::string line) {
  Description made{
      .op = shortened(op.name, 64), .line = std::move(line), .needs_all = op.needs_all};
  if (op.agree == Agree::on_size) {
    add_sizes(made, parts.input_sizes);
    if (made.tensors.empty() && op.name == "recv") add_sizes(made, parts.output_sizes);
  }
  std::string_view dtype;
  parts.input_dtypes.for_each([&](Value one) { dtype = dtype.empty() ? one.text() : dtype; });
  if (op.agree != Agree::on_op && !dtype.empty()) {
    for (std::string* text : {&made.tensors, &made.compared})
      *text += (text->empty() ? "" : " ") + shortened(dtype, 32);
  }
  // "send 0->1" and "recv 1<-0" both name their own rank first.
  const std::string name(parts.name.substr(0, 64));
  int self = -1, peer = -1;
  if ((std::sscanf(name.c_str(), "send %7d->%7d", &self, &peer) == 2 ||
       std::sscanf(name.c_str(), "recv %7d<-%7d", &self, &peer) == 2) &&
      self >= 0 && peer >= 0) {
    made.self = self;
    made.peer = peer;
  }
  return made;
}

}  // namespace

bool is_library_file(std::string_view file) {
  const auto holds = [&](std::string_view part) { return file.find(part) != file.npos; };
  if (holds("/lib/python3") && !holds("-packages/")) return true;
  return holds("-packages/torch/") || holds("torch/distributed/") || holds("torch/autograd/") ||
         holds("torch/nn/") || holds("/overlap_hooks/") || file.starts_with("<frozen") ||
         // With TORCH_FR_CPP_STACK there are frames of C++ too.
         file.empty() || file == "??" || file.ends_with(".cpp") || file.ends_with(".c") ||
         file.ends_with(".h");
}

std::string own_lines(Value frames) {
  std::string lines;
  int count = 0;
  frames.for_each([&](Value frame) {
    if (count == kOwnFrames) return;
    const std::string_view file = frame["filename"].text();
    if (is_library_file(file)) return;
    // Callers go by the names of their files alone.
    lines += fmt::format("{}{}:{} in {}", count > 0 ? ", from " : "",
                         file.substr(count > 0 ? file.rfind('/') + 1 : 0, 256),
                         frame["line"].number().value_or(0), frame["name"].text().substr(0, 64));
    ++count;
  });
  return lines;
}

const Description* Describer::describe(const DescribedParts& parts) {
  const KnownOp op = known_op(parts.name);
  key_.assign(parts.name.substr(0, 64));
  int own_frames = 0;
  parts.frames.for_each([&](Value frame) {
    const Values::Id id = frame.id();
    if (own_frames == kOwnFrames) return;
    if (id >= is_own_frame_.size()) is_own_frame_.resize(id + 1);
    if (!is_own_frame_[id]) is_own_frame_[id] = !is_library_file(frame["filename"].text());
    if (!*is_own_frame_[id]) return;
    key_.append(":").append(reinterpret_cast<const char*>(&id), sizeof id);
    ++own_frames;
  });
  const auto add_shape = [&](Value shape) {
    key_ += ';';
    shape.for_each([&](Value extent) {
      const std::int64_t number = extent.number().value_or(0);
      key_.append(reinterpret_cast<const char*>(&number), sizeof number);
    });
    if (key_.size() > 1 << 20) throw bad_input("too large: a call has over 100,000 sizes");
  };
  if (op.agree == Agree::on_size) {
    parts.input_sizes.for_each(add_shape);
    parts.output_sizes.for_each(add_shape);
  }
  bool is_first = true;
  parts.input_dtypes.for_each([&](Value dtype) {
    if (std::exchange(is_first, false)) key_ += dtype.text().substr(0, 32);
  });
  if (const auto seen = seen_.find(key_); seen != seen_.end()) return seen->second;
  return seen_[key_] = tables_.description(description_of(parts, op, own_lines(parts.frames)));
}

const Description* SharedTables::description(Description made) {
  const std::hash<std::string> hash;
  // Hosts may keep the same code in different folders.
  const std::size_t folder = made.line.rfind('/', made.line.find(" in ")) + 1;
  made.place_hash = hash(made.op + made.line.substr(folder));
  made.size_hash = hash(made.compared);
  const std::string key =
      fmt::format("{} {} {} {}\n{}", made.op, made.self, made.peer, made.tensors, made.line);
  const std::scoped_lock lock(mutex_);
  return &descriptions_.try_emplace(key, std::move(made)).first->second;
}

const Ranks* SharedTables::ranks(std::string_view list) {
  const std::scoped_lock lock(mutex_);
  auto known = ranks_.find(list);
  if (known == ranks_.end()) {
    Ranks ranks;
    for (const char* next = list.begin(); next != list.end();) {
      unsigned rank = 0;
      const auto [end, error] = std::from_chars(next, list.end(), rank);
      if (end != next && (error != std::errc() || rank >= kMostRanks || ranks.size() >= kMostRanks))
        throw bad_input("too large: a group has a rank beyond the limit of {}", kMostRanks);
      if (end != next) ranks.push_back(static_cast<int>(rank));
      next = end == next ? next + 1 : end;
    }
    known = ranks_.emplace(list, std::move(ranks)).first;
  }
  return known->second.empty() ? nullptr : &known->second;
}

}  // namespace overlap::hangs
