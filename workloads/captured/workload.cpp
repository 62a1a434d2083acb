#include "workloads/captured/workload.h"

#include <algorithm>
#include <cmath>

#include "support/text.h"
#include "support/units.h"
#include "workloads/captured/blocks.h"

namespace overlap::workloads {
namespace {

constexpr std::int64_t kMostCapturedEntries = 2'000'000;
constexpr int kDeepestCall = 200;

std::int64_t whole_within(const Json& value, std::string_view key, std::int64_t least,
                          std::int64_t most) {
  const double number = value.is_number() ? value.get<double>() : NAN;
  if (!(number >= static_cast<double>(least) && number <= static_cast<double>(most)) ||
      number != std::floor(number))
    throw bad_input("{} must be a whole number from {} to {}", key, least, most);
  return static_cast<std::int64_t>(number);
}

/// One object of the file. A key without a default is required.
struct FileEntry {
  const Json& json;

  bool has(std::string_view key) const { return !field(json, key).is_null(); }
  bool flag(std::string_view key) const { return field(json, key) == true; }
  std::int64_t size(std::string_view key, std::optional<std::int64_t> otherwise = {},
                    std::int64_t least = 0) const {
    return otherwise && !has(key) ? *otherwise
                                  : whole_within(field(json, key), key, least, kMaxSize);
  }
  /// A place among `count` things, or a time.
  int place(std::string_view key, std::size_t count, std::optional<int> otherwise = {}) const {
    if (otherwise && !has(key)) return *otherwise;
    return static_cast<int>(whole_within(field(json, key), key, otherwise == kNoCall ? -1 : 0,
                                         static_cast<std::int64_t>(count) - 1));
  }
  double amount(std::string_view key) const {
    const double value = has(key) ? number_at(json, key).value_or(-1) : 0;
    if (value < 0 || value > 1e30) throw bad_input("{} must be a number from 0 to 1e30", key);
    return value;
  }
  std::string text(std::string_view key) const {
    if (!field(json, key).is_string()) throw bad_input("{} must be a text", key);
    return text_at(json, key);
  }
  const Json& list(std::string_view key) const {
    const Json& items = field(json, key);
    if (!items.is_array() || std::ssize(items) > kMostCapturedEntries)
      throw bad_input("{} must be a list of up to {} entries", key, kMostCapturedEntries);
    return items;
  }
  void each(std::string_view key, const std::function<void(const FileEntry&)>& read) const {
    const Json& items = list(key);
    for (std::size_t i = 0; i < items.size(); ++i) {
      try {
        read({items[i]});
      } catch (const Error& error) {
        throw bad_input("{}[{}]: {}", key, i, error.what());
      }
    }
  }
};

/// Integers and the like take no arithmetic that counts, and fp8 has no rates for most ops.
DType captured_dtype(const std::string& name) {
  if (name == "bfloat16" || name.starts_with("float8")) return DType::bf16;
  return name == "float16" ? DType::fp16 : name == "float64" ? DType::fp64 : DType::fp32;
}

std::shared_ptr<const op::Kernel> kernel_from(const FileEntry& entry, const Json& seconds) {
  std::string name = entry.text("op");
  if (name.ends_with(".default")) name.resize(name.rfind('.'));
  op::Kernel kernel{.name = std::move(name),
                    .kind = static_cast<op::KernelKind>(
                        choose("kind", entry.text("kind"), names_of(op::KernelKind()))),
                    .bytes = entry.size("bytes", 0),
                    .dtype = captured_dtype(text_at(entry.json, "dtype")),
                    .tf32 = entry.flag("tf32"),
                    .variant = text_at(entry.json, "variant"),
                    .flops = entry.amount("flops"),
                    .workspace_bytes = entry.size("workspace_bytes", 0),
                    .launches = entry.size("launches", 1)};
  if (entry.has("products")) {
    entry.each("products", [&](const FileEntry& one) {
      const op::MatrixProduct product{one.size("groups"), one.size("m"), one.size("n"),
                                      one.size("k"), one.size("repeats")};
      if (product.flops() > 1e24) throw bad_input("it has more than 1e24 FLOPs");
      if (product.flops() > 0) kernel.products.push_back(product);
    });
  }
  if (kernel.kind == op::KernelKind::attention) {
    const FileEntry shape{field(entry.json, "attention")};
    kernel.attention = {
        shape.size("heads"),           shape.size("queries"),          shape.size("keys"),
        shape.size("head_dim", {}, 1), shape.size("value_dim", {}, 1), shape.flag("causal"),
        shape.flag("backward")};
  }
  if (!seconds.is_null()) {
    if (!seconds.is_number() || seconds < 0 || seconds > 1e6)
      throw bad_input("its time must be from 0 to 1e6 seconds");
    kernel.seconds = seconds.get<double>();
  }
  return std::make_shared<const op::Kernel>(std::move(kernel));
}

/// `times` may be null. Otherwise its `seconds` go with the kernels of `owner`, in order.
std::vector<std::shared_ptr<const op::Kernel>> kernels_from(const FileEntry& owner,
                                                            const FileEntry& times) {
  const Json& seconds = times.json.is_null() ? times.json : times.list("seconds");
  if (!seconds.is_null() && seconds.size() != owner.list("kernels").size())
    throw bad_input("seconds must have an entry for each kernel");
  std::vector<std::shared_ptr<const op::Kernel>> kernels;
  owner.each("kernels", [&](const FileEntry& entry) {
    kernels.push_back(kernel_from(entry, seconds.is_null() ? seconds : seconds[kernels.size()]));
  });
  return kernels;
}

PyTorchTimes times_from(const FileEntry& entry,
                        std::vector<std::shared_ptr<const op::Kernel>> kernels) {
  std::erase_if(kernels, [](const auto& kernel) { return !kernel->seconds; });
  if (kernels.empty()) throw bad_input("no kernel has a time");
  return {entry.text("device"), entry.size("memory_bytes"), entry.amount("op_s"),
          std::move(kernels)};
}

void read_tensors(CapturedStep& step, const FileEntry& file, std::size_t times) {
  constexpr Role roles[] = {
      Role::data,      Role::data, Role::parameter, Role::gradient, Role::optimizer_state,
      Role::activation};
  file.each("tensors", [&](const FileEntry& entry) {
    const std::size_t role =
        choose("role", entry.text("role"),
               {"input", "data", "parameter", "gradient", "optimizer", "activation"});
    step.tensors.push_back({roles[role], entry.size("bytes"), entry.place("freed", times, kNever)});
  });
  double total = 0;
  file.each("parameters", [&](const FileEntry& entry) {
    CapturedParameter parameter{entry.text("name"), entry.size("count"), 0,
                                entry.place("tensor", step.tensors.size())};
    if (entry.has("gradient")) {
      parameter.gradient = entry.place("gradient", step.tensors.size());
      parameter.gradient_bytes =
          checked_product({parameter.count, entry.size("element_bytes")}, "its gradient");
    }
    total += static_cast<double>(std::max(
        {parameter.count, parameter.gradient_bytes, step.tensors[parameter.tensor].bytes}));
    if (total > kMaxSize) throw bad_input("the parameters add up to more than 2^50 bytes");
    step.parameters.push_back(std::move(parameter));
  });
}

void read_calls(CapturedStep& step, const FileEntry& file, const Json& classes, std::size_t times) {
  const auto passed = [&](const FileEntry& entry, const char* key) {
    std::vector<PassedTensor> all;
    if (!entry.has(key)) return all;  // it raised an exception that the model caught
    entry.each(key, [&](const FileEntry& pair) {
      if (!pair.json.is_array() || pair.json.size() != 2) throw bad_input("it must be two numbers");
      all.push_back({static_cast<int>(
                         whole_within(pair.json[0], "its tensor", 0, std::ssize(step.tensors) - 1)),
                     whole_within(pair.json[1], "its value", 0, kMaxSize)});
    });
    return all;
  };
  std::vector<int> depths;
  file.each("calls", [&](const FileEntry& entry) {
    const std::string module = entry.text("module");
    const ModuleCall call{module,
                          text_at(classes, module),
                          entry.place("parent", step.calls.size(), kNoCall),
                          entry.place("first_op", times),
                          entry.place("end_op", times),
                          entry.flag("has_grad"),
                          passed(entry, "inputs"),
                          passed(entry, "outputs")};
    int earliest = 0, latest = kNever;
    if (call.parent != kNoCall) {
      ModuleCall& parent = step.calls[call.parent];
      earliest =
          parent.children.empty() ? parent.first_op : step.calls[parent.children.back()].end_op;
      latest = parent.end_op;
      parent.children.push_back(static_cast<int>(step.calls.size()));
    }
    if (call.first_op < earliest || call.end_op < call.first_op || call.end_op > latest)
      throw bad_input("its ops must lie within its parent's, and after its siblings'");
    depths.push_back(call.parent == kNoCall ? 0 : depths[call.parent] + 1);
    if (depths.back() > kDeepestCall) throw bad_input("calls nest more than {} deep", kDeepestCall);
    step.calls.push_back(call);
  });
}

void read_ops(CapturedStep& step, const FileEntry& file,
              const std::vector<std::shared_ptr<const op::Kernel>>& kernels) {
  const auto tensors = [&](const FileEntry& entry, const char* key) {
    std::vector<int> all;
    for (const Json& tensor : entry.list(key))
      all.push_back(static_cast<int>(whole_within(tensor, key, 0, std::ssize(step.tensors) - 1)));
    return all;
  };
  std::map<std::pair<DType, bool>, double> flops;
  file.each("ops", [&](const FileEntry& entry) {
    const int index = static_cast<int>(step.ops.size());
    const CapturedOp& op = step.ops.emplace_back(
        CapturedOp{kernels[entry.place("kernel", kernels.size())],
                   static_cast<Pass>(choose("pass", entry.text("pass"),
                                            {"forward", "backward", "recompute", "optimizer"})),
                   entry.place("call", step.calls.size(), kNoCall), tensors(entry, "reads"),
                   tensors(entry, "writes"), entry.place("host_calls", kMostCapturedEntries, 0)});
    if ((op.pass == Pass::forward && step.first_backward < index) ||
        (op.pass != Pass::optimizer && step.first_update < index))
      throw bad_input("forward, backward and the optimizer must come in that order");
    if (op.pass == Pass::forward) step.first_backward = index + 1;
    if (op.pass != Pass::optimizer) step.first_update = index + 1;
    for (const int written : op.writes) {
      CapturedTensor& tensor = step.tensors[written];
      if (tensor.first_write < 0) tensor.first_write = index;
      if (op.pass != Pass::optimizer) tensor.last_write = index;
    }
    flops[{op.kernel->dtype, op.kernel->tf32 && step.on_gpu}] +=
        op.kernel->flops + static_cast<double>(op.kernel->bytes) * 1e-3;
  });
  if (step.first_backward == 0 || step.first_update == step.first_backward)
    throw bad_input("ops must hold a forward and a backward pass");
  std::tie(step.dtype, step.tf32) =
      std::ranges::max_element(flops, {}, [](const auto& entry) { return entry.second; })->first;
  if (std::ranges::any_of(step.calls,
                          [&](auto& call) { return call.end_op > step.first_backward; }))
    throw bad_input("calls must end before the backward pass");
}

std::shared_ptr<const CapturedStep> step_from(const FileEntry& whole, const std::string& device) {
  const FileEntry file{field(field(whole.json, "steps"), device)};
  if (file.json.is_null()) return nullptr;
  CapturedStep step{whole.text("name"), whole.text("structure"), whole.text("optimizer"),
                    device == "gpu", whole.size("batch_size", {}, 1)};
  if (step.name.empty()) throw bad_input("name must not be empty");
  if (whole.has("seq_len")) step.seq_len = whole.size("seq_len");
  try {
    const std::size_t times = file.list("ops").size() + 1;
    const FileEntry benchmark{field(file.json, "benchmark")};
    const FileEntry calibration{field(file.json, "calibration")};
    const auto kernels = kernels_from(file, benchmark);
    if (file.has("benchmark")) step.benchmark = times_from(benchmark, kernels);
    if (file.has("calibration"))
      step.calibration = times_from(calibration, kernels_from(calibration, calibration));
    read_tensors(step, file, times);
    read_calls(step, file, field(whole.json, "modules"), times);
    read_ops(step, file, kernels);
    file.each("saved", [&](const FileEntry& entry) {
      step.saved.push_back({entry.place("tensor", step.tensors.size()),
                            entry.place("call", step.calls.size(), kNoCall),
                            entry.place("saved", times), entry.place("needed", times, kNever),
                            entry.place("freed", times, kNever)});
    });
    file.each("branches_on_inputs", [&](const FileEntry& entry) {
      step.branches_on_inputs.push_back(
          static_cast<int>(whole_within(entry.json, "a call", 0, std::ssize(step.calls) - 1)));
    });
  } catch (const Error& error) {
    throw bad_input("steps.{}: {}", device, error.what());
  }
  for (const Json& name : field(file.json, "unused_parameters")) {
    if (name.is_string()) step.unused_parameters.push_back(name);
  }
  step.fills_kv_cache = file.flag("fills_kv_cache");
  step.in_eval_mode = file.flag("in_eval_mode");
  step.chains = chains_of(step);
  return std::make_shared<const CapturedStep>(std::move(step));
}

}  // namespace

bool is_workload(const Json& json) { return text_at(json, "format") == "overlap-workload"; }

Workload workload_from_json(const Json& json, const std::string& source) {
  try {
    const FileEntry file{json};
    if (file.size("schema", {}, 1) > 1) throw bad_input("it is from a newer version of overlap");
    Workload workload{step_from(file, "gpu"), step_from(file, "cpu")};
    if (!workload.gpu) throw bad_input("it has no steps.gpu");
    return workload;
  } catch (const Error& error) {
    throw bad_input("the workload {}: {}.", printable(source), printable(error.what()));
  }
}

}  // namespace overlap::workloads
