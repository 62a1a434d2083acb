#include "planner/costs/pytorch_costs.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>

namespace overlap::planner {
namespace {

/// From the narrowest group of like kernels to the widest.
std::vector<std::string> likenesses(const op::Kernel& kernel) {
  const bool moves =
      kernel.kind == op::KernelKind::memory || kernel.kind == op::KernelKind::unknown;
  const std::string kind = moves ? "memory" : name_of(kernel.kind), dtype = name_of(kernel.dtype);
  std::string name = kernel.name;
  if (name == "aten.addmm") name = "aten.mm";
  if (name == "aten.baddbmm") name = "aten.bmm";
  return {fmt::format("{} {} {}", name, dtype, kernel.variant),
          name + " " + dtype,
          kind + " " + dtype,
          name,
          kind,
          ""};
}

CostTerms terms_of(const op::Kernel& kernel) {
  double flops = kernel.attention ? executed_flops(*kernel.attention) : 0;
  for (const op::MatrixProduct& product : kernel.products) flops += product.flops();
  return {1, flops, static_cast<double>(kernel.bytes)};
}

double seconds_by(const LinearCost& cost, const CostTerms& terms) {
  return cost.fixed_s + cost.s_per_flop * terms[1] + cost.s_per_byte * terms[2];
}

class PyTorchCosts {
 public:
  explicit PyTorchCosts(const workloads::PyTorchTimes& times) {
    for (const auto& kernel : times.kernels) {
      for (const std::string& likeness : likenesses(*kernel))
        groups_[likeness].points.emplace_back(terms_of(*kernel),
                                              std::max(kernel->seconds.value_or(0), 1e-8));
    }
  }

  double seconds(const op::Kernel& kernel) {
    if (kernel.kind == op::KernelKind::allocation) return 0;
    const CostTerms terms = terms_of(kernel);
    const auto [known, added] =
        known_.try_emplace(fmt::format("{} {} {} {} {}", kernel.name, kernel.variant,
                                       static_cast<int>(kernel.dtype), terms[1], terms[2]));
    if (!added) return known->second;
    for (const std::string& likeness : likenesses(kernel)) {
      const auto group = groups_.find(likeness);
      if (group == groups_.end()) continue;
      // A few small kernels say nothing of a large one.
      const auto speaks = [&](const auto& point) { return point.first[2] * 64 >= terms[2]; };
      if (likeness.empty() || likeness == likenesses(kernel)[4] ||
          std::ranges::any_of(group->second.points, speaks))
        return known->second = group->second.seconds(terms);
    }
    return 0;
  }

 private:
  struct Group {
    std::vector<std::pair<CostTerms, double>> points;
    std::optional<LinearCost> cost;

    /// Caches and page faults make a rate depend on the size, so the fit is corrected by its errors
    /// on the kernels of about this size.
    double seconds(const CostTerms& terms) {
      if (!cost) cost = fit_cost(points);
      double measured = 0, weights = 0;
      for (const auto& [other, time_s] : points) {
        const double distance = std::hypot(std::log((terms[1] + 1) / (other[1] + 1)),
                                           std::log((terms[2] + 1) / (other[2] + 1)));
        const double weight = std::pow(distance * distance + 0.25, -2);
        measured += weight * time_s / seconds_by(*cost, other);
        weights += weight;
      }
      return seconds_by(*cost, terms) * measured / weights;
    }
  };

  std::map<std::string, Group> groups_;
  std::unordered_map<std::string, double> known_;
};

}  // namespace

OpCost pytorch_costs(const workloads::PyTorchTimes& times, bool benchmarked, bool on_cpu) {
  return [fitted = std::make_shared<PyTorchCosts>(times), benchmarked,
          call_s = on_cpu ? times.op_s : 0](const Op& op) {
    const auto& work = std::get<op::Captured>(op.work);
    const std::optional<double> own = benchmarked ? work.kernel->seconds : std::nullopt;
    return work.share * (own ? *own : fitted->seconds(*work.kernel)) +
           call_s * (1 + work.host_calls);
  };
}

}  // namespace overlap::planner
