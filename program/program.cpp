#include "program/program.h"

#include <array>
#include <stdexcept>

#include "program/kernel.h"
#include "support/error.h"
#include "support/units.h"

namespace overlap {

std::string op::name_of(Primitive primitive) {
  constexpr std::array names{"all_reduce", "all_gather", "reduce_scatter",
                             "all_to_all", "broadcast",  "reduce",
                             "gather",     "scatter",    "sendrecv"};
  return names[static_cast<std::size_t>(primitive)];
}

std::string Op::name() const {
  if (const auto* external = std::get_if<op::External>(&work)) return external->name;
  if (const auto* captured = std::get_if<op::Captured>(&work)) return captured->kernel->name;
  if (const auto* call = communication())
    return op::name_of(call->primitive) + (call->splits.uneven() ? "_v" : "");
  return std::visit([](const auto& op) { return op.kName; }, work);
}

std::vector<Access> Op::accesses() const {
  std::vector<Access> all = std::visit([](const auto& op) { return op.accesses(); }, work);
  std::erase_if(all, [](const Access& access) { return !access.view; });
  return all;
}

double Op::flops() const {
  const auto count = [](const auto& op) {
    if constexpr (requires { op.flops(); }) {
      return op.flops();
    } else {
      return 0.0;
    }
  };
  return std::visit(count, work);
}

void Op::replace_views(const std::function<View(const View&)>& replacement) {
  for (const Access& access : accesses())
    *const_cast<View*>(access.member) = replacement(access.view);
}

std::string Op::signature() const {
  std::string text = name();
  for (const Access& access : accesses()) {
    text += fmt::format(" {}{}:{}x{}", access.reads ? "r" : "", access.writes ? "w" : "",
                        access.view.count, name_of(access.view.dtype));
  }
  // What the views' sizes leave open.
  const auto rest = []<class Kind>(const Kind& op) -> std::string {
    if constexpr (std::is_same_v<Kind, op::Gemm>)
      return fmt::format(" {} {} {} {}", op.k, op.transpose_a, op.transpose_b, op.groups);
    if constexpr (requires { op.shape; })
      return fmt::format(" {} {} {} {} {} {}", op.shape.seq_len, op.shape.heads, op.shape.head_dim,
                         op.shape.block, op.shape.first_query, op.shape.window);
    if constexpr (std::is_same_v<Kind, op::Rearrange>) return fmt::format(" {}", op.bytes());
    if constexpr (requires { op.kind; }) return fmt::format(" {}", static_cast<int>(op.kind));
    if constexpr (requires { op.formula; }) return fmt::format(" {}", static_cast<int>(op.formula));
    if constexpr (requires { op.hyper; })
      return fmt::format(" {}", static_cast<int>(op.hyper.optimizer));
    if constexpr (requires { op.pattern; })
      return fmt::format(" {}", static_cast<int>(op.pattern.kind));
    return {};
  };
  return text + std::visit(rest, work);
}

std::int64_t Op::bytes() const {
  if (const auto* captured = std::get_if<op::Captured>(&work)) return captured->bytes();
  const auto stated = [](const auto& op) -> std::int64_t {
    if constexpr (requires { op.bytes(); }) return op.bytes();
    return 0;
  };
  if (const std::int64_t own = std::visit(stated, work); own > 0) return own;
  std::int64_t total = 0;
  for (const Access& access : accesses()) {
    if (!access.scratch) total += access.view.bytes() * (access.reads + access.writes);
  }
  return total;
}

const op::Communicate* Op::communication() const {
  if (const auto* external = std::get_if<op::External>(&work)) return &external->like;
  return std::get_if<op::Communicate>(&work);
}

double Program::flops() const {
  double total = 0;
  for (const Op& op : ops) total += op.flops();
  return total;
}

View Program::view(const std::string& name) const {
  for (int i = 0; i < std::ssize(buffers); ++i) {
    if (buffers[i].name == name) return {i, buffers[i].dtype, 0, buffers[i].count};
  }
  throw std::logic_error("the program has no buffer called " + name);
}

int ProgramBuilder::add_stream(NamedStream named) {
  program_.streams.push_back(std::move(named));
  return static_cast<int>(program_.streams.size()) - 1;
}

int ProgramBuilder::add_group(ProcessGroup group) {
  program_.groups.push_back(std::move(group));
  return static_cast<int>(program_.groups.size()) - 1;
}

View ProgramBuilder::buffer(std::string name, DType dtype, std::int64_t count, Role role) {
  if (count > kMaxSize / size_of(dtype)) {
    throw bad_input("the tensor '{}' is too large. The limit is 2^50 bytes.", name);
  }
  program_.buffers.push_back({std::move(name), dtype, count, role});
  return {static_cast<int>(program_.buffers.size()) - 1, dtype, 0, count};
}

Op ProgramBuilder::placed(Work work) const {
  Op op{std::move(work), side, pass, module, sublayer};
  op.stream = stream.value_or(op.stream);
  op.behind = behind;
  op.schedule_entry = schedule_entry;
  const op::Communicate* call = op.communication();
  if (op.stream >= std::ssize(program_.streams) ||
      (call && call->group >= std::ssize(program_.groups)))
    throw std::logic_error(op.name() + " names a stream or a group that there is not");
  for (const Access& access : op.accesses()) {
    const View& view = access.view;
    const Buffer& whole = program_.buffers.at(view.buffer);
    if (view.offset < 0 || view.count < 0 || view.offset + view.count > whole.count) {
      throw std::logic_error(fmt::format("{} reaches outside '{}'", op.name(), whole.name));
    }
  }
  return op;
}

}  // namespace overlap
