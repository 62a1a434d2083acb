#include "planner/costs/op_costs.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "support/error.h"
#include "support/units.h"

namespace overlap::planner {
namespace {

/// The work that an op really does, which for attention is not the count that is reported.
struct ExecutedWork {
  std::string kind;  ///< ops of one kind share a calibrated cost
  double flops = 0;
  double bytes = 0;
  bool attends = false;
};

constexpr std::int64_t kFusedBlock = 128;

template <class Kind, class... Kinds>
constexpr bool kIsOneOf = (std::is_same_v<Kind, Kinds> || ...);
template <class Kind>
constexpr bool kAttends = kIsOneOf<Kind, op::Attention, op::AttentionBackward>;

/// Causal attention skips the keys beyond each block of queries and before its window, and its
/// backward multiplies five times where forward does twice. The bytes are those of scores that pass
/// through memory.
ExecutedWork attention_effort(const op::AttentionShape& shape, bool backward, bool fused) {
  const std::int64_t block = fused ? kFusedBlock : shape.block;
  double pairs = 0;
  for (std::int64_t first = 0; first < shape.query_count(); first += block) {
    const std::int64_t end = std::min(first + block, shape.query_count());
    pairs += static_cast<double>(end - first) *
             (shape.first_query + end - shape.first_key(shape.first_query + first));
  }
  pairs *= static_cast<double>(shape.batch) * shape.heads;
  return {.flops = 2 * pairs *
                   (shape.head_dim * (backward ? 3 : 1) + shape.value_size() * (backward ? 2 : 1)),
          .bytes = fused ? 0 : pairs * (backward ? 32 : 12),
          .attends = true};
}

/// As this project runs it.
ExecutedWork effort_of(const Op& op) {
  ExecutedWork effort{op.name(), op.flops(), static_cast<double>(op.bytes())};
  const auto refine = [&]<class Kind>(const Kind& work) {
    if constexpr (std::is_same_v<Kind, op::Gemm>) {
      effort.kind += work.transpose_a ? " TN" : work.transpose_b ? " NT" : " NN";
    } else if constexpr (kAttends<Kind>) {
      const ExecutedWork own =
          attention_effort(work.shape, std::is_same_v<Kind, op::AttentionBackward>, false);
      effort = {effort.kind + (work.dropout.probability > 0 ? " with dropout" : ""), own.flops,
                effort.bytes + own.bytes, true};
    } else if constexpr (requires { work.up; }) {
      if (work.up) effort.kind += " gated";
    }
  };
  std::visit(refine, op.work);
  return effort;
}

/// A GEMM runs as tiles, one to an SM at a time, and a last wave that is partly empty takes as long
/// as a full one. The library picks the tile that wastes least. So many `groups` share the waves.
double wave_penalty(const op::Gemm& gemm, int sms, std::int64_t groups) {
  double least = INFINITY;
  for (const auto& [rows, columns] : {std::pair{128, 256}, {256, 128}, {128, 128}}) {
    const std::int64_t tiles = groups * ceil_div(gemm.m, rows) * ceil_div(gemm.n, columns);
    // With fewer tiles than SMs, it splits k among them.
    const std::int64_t splits =
        std::clamp<std::int64_t>(std::min(sms / tiles, gemm.k / 1024), 1, 16);
    least = std::min(least, static_cast<double>(round_up(tiles * splits, sms)) / splits * rows *
                                columns / gemm.m / gemm.n / groups);
  }
  return least;
}

/// benchmarks/fit_ops.py fits the same formulas.
class Costs {
 public:
  Costs(const Hardware& hardware, DType dtype, const Software& software)
      : rates_(hardware.rates(dtype)),
        fp8_(software.fp8 ? std::optional(hardware.fp8_rates()) : std::nullopt),
        all_rates_(hardware.dtypes),
        software_(software),
        sms_(hardware.sms),
        sustained_(hardware.sustained_share),
        s_per_byte_(1e-9 / hardware.memory_GBps),
        stragglers_(1 + software.trainer.straggling * std::log2(software.nodes)) {}

  double operator()(const Op& op) const {
    const double routing_s = routes_tokens(op) ? software_.trainer.routing_s : 0;
    return stragglers_ *
           std::visit(
               [&](const auto& work) { return seconds(op, work) + casts_s(op, work) + routing_s; },
               op.work);
  }

 private:
  template <class Kind>
  double seconds(const Op& op, const Kind& work) const {
    const Trainer& trainer = software_.trainer;
    if constexpr (std::is_same_v<Kind, op::Gemm>) {
      // Trainers keep the head in 16 bits.
      if (fp8_ && !op.module.ends_with(software_.head))
        return gemm(op, work, *fp8_, (work.a.bytes() + work.b.bytes()) / 2);
      const auto known = calibrated(op);
      return known ? *known : gemm(op, work, rates_, 0);
    } else if constexpr (std::is_same_v<Kind, op::Captured>) {
      return captured(*work.kernel, work.share);
    } else if constexpr (kAttends<Kind>) {
      constexpr bool backward = std::is_same_v<Kind, op::AttentionBackward>;
      if (software_.unfused_attention) return unfused(op, work.shape, work.dropout, backward);
      const double flops = attention_effort(work.shape, backward, true).flops;
      const auto known = calibrated(op);
      return (known ? *known : fused(op, work.shape, backward)) +
             trainer.attention_s_per_pflop * flops / 1e15;
    } else {
      const auto known = calibrated(op);
      const double passes =
          op.pass == Pass::optimizer ? trainer.optimizer_passes : trainer.memory_passes;
      return passes * (known ? *known : rates_.gemm_fixed_s + op.bytes() * s_per_byte_);
    }
  }

  /// What feeds an fp8 GEMM is cast once, where it is made.
  template <class Kind>
  double casts_s(const Op& op, const Kind& /*work*/) const {
    constexpr bool feeds =
        kAttends<Kind> || kIsOneOf<Kind, op::Norm, op::NormBackward, op::Activate,
                                   op::ActivateBackward, op::Dispatch>;
    if (!feeds || !fp8_) return 0;
    double bytes = 0;
    for (const Access& access : op.accesses())
      bytes += access.writes && !access.scratch ? access.view.bytes() : 0;
    return software_.trainer.cast_passes * bytes * s_per_byte_;
  }

  std::optional<double> calibrated(const Op& op) const {
    if (rates_.ops.empty()) return {};
    const ExecutedWork effort = effort_of(op);
    const auto fitted = rates_.ops.find(effort.kind);
    if (fitted == rates_.ops.end()) return {};
    const LinearCost& cost = fitted->second;
    return cost.fixed_s + cost.s_per_flop * effort.flops / sustained_ +
           cost.s_per_byte * effort.bytes;
  }

  double math_s(double flops, double tflops) const { return flops / 1e12 / tflops / sustained_; }

  /// A group's GEMMs go one by one, unless the trainer has one kernel for them.
  double gemm(const Op& op, const op::Gemm& work, const Rates& rates,
              std::int64_t saved_bytes) const {
    const double memory_s = (op.bytes() - saved_bytes) * s_per_byte_;
    const double grouped_traffic = work.groups > 1 ? software_.trainer.grouped_gemm_traffic : 0;
    const std::int64_t at_once = grouped_traffic > 0 ? work.groups : 1;
    const double flops = work.flops() * (sms_ > 0 ? wave_penalty(work, sms_, at_once) : 1);
    const double exposed = std::max(grouped_traffic, rates.gemm_exposed_traffic);
    return rates.gemm_fixed_s * work.groups / at_once +
           std::max(math_s(flops, rates.gemm_tflops) + exposed * memory_s, memory_s);
  }

  double fused(const Op& op, const op::AttentionShape& shape, bool backward) const {
    double flops = attention_effort(shape, backward, true).flops;
    // The last blocks leave SMs idle: about half of the longest block on each.
    if (rates_.attention_fixed_s > 0 && !backward)
      flops += 4.0 * sms_ * (kFusedBlock / 2.0) *
               (shape.key_count() - shape.first_key(shape.key_count() - 1)) * shape.head_dim;
    return attention_s(rates_, flops, op.bytes() * s_per_byte_, shape.head_dim, backward);
  }

  double attention_s(const Rates& rates, double flops, double memory_s, std::int64_t head_dim,
                     bool backward) const {
    flops *= 1 + rates.attention_softmax_share * std::max(0.0, 128.0 / head_dim - 1);
    const double tflops = rates.attention_tflops * (backward ? rates.attention_backward_share : 1);
    return rates.attention_fixed_s +
           std::max(math_s(flops, tflops) + rates.attention_exposed_traffic * memory_s, memory_s);
  }

  /// A dtype that the profile lacks has the rates of the step's main one.
  const Rates& rates_of(DType dtype) const {
    const auto found = all_rates_.find(dtype);
    return found == all_rates_.end() ? rates_ : found->second;
  }

  /// The FLOPs that a product's tiles have room for.
  double padded_flops(const op::MatrixProduct& product, op::KernelKind kind) const {
    if (sms_ == 0) return product.flops();
    // Libraries have small tiles too, which reach about half of the large ones' rate.
    const auto padded = [&](std::int64_t tile) {
      return op::MatrixProduct{product.groups, round_up(product.m, tile), round_up(product.n, tile),
                               round_up(product.k, 8), product.repeats}
          .flops();
    };
    // A convolution's gradient has few tiles, and splits its long sum over all SMs.
    const double large =
        kind == op::KernelKind::convolution
            ? padded(128)
            : product.flops() * wave_penalty({.m = product.m, .n = product.n, .k = product.k}, sms_,
                                             product.groups);
    return std::min(large, 2 * padded(16));
  }

  /// PyTorch's own kernels, whose traffic needs no trainer's factor.
  double captured(const op::Kernel& kernel, double share) const {
    if (kernel.kind == op::KernelKind::allocation) return 0;
    const Rates& rates = rates_of(kernel.dtype);
    const Rates& half = rates_of(DType::bf16);
    const double memory_s = share * kernel.bytes * s_per_byte_;
    if (const auto& shape = kernel.attention) {
      const double flops = executed_flops(*shape);
      return attention_s(rates, flops, memory_s, shape->head_dim, shape->backward) +
             software_.trainer.attention_s_per_pflop * flops / 1e15;
    }
    // TF32 has half of the 16-bit rate on every GPU. A depthwise convolution uses no tensor cores.
    const bool depthwise = kernel.variant.starts_with("depthwise");
    const double tflops = depthwise && sms_ > 0     ? rates_of(DType::fp32).gemm_tflops
                          : kernel.tf32 && sms_ > 0 ? half.gemm_tflops / 2
                                                    : rates.gemm_tflops;
    double flops = kernel.products.empty() ? kernel.flops : 0;
    for (const op::MatrixProduct& product : kernel.products)
      flops += depthwise ? product.flops() : padded_flops(product, kernel.kind);
    const double arithmetic_s = share * math_s(flops, tflops);
    const double fixed_s = half.gemm_fixed_s * kernel.launches;
    // A convolution's copies into its own layout are kernels of their own.
    const double copies_s = kernel.kind == op::KernelKind::convolution && kernel.workspace_bytes > 0
                                ? memory_s * 2 / 3
                                : 0;
    return fixed_s + copies_s +
           std::max(arithmetic_s + rates.gemm_exposed_traffic * memory_s, memory_s - copies_s);
  }

  /// Batched GEMMs over the whole square. Forward writes the scores, reads them, writes the weights
  /// and reads those; backward takes seven such passes, and dropout two and a half more each way.
  double unfused(const Op& op, const op::AttentionShape& shape, const op::Dropout& dropout,
                 bool backward) const {
    const double scores = 1.0 * shape.batch * shape.heads * shape.query_count() * shape.seq_len;
    const double flops = (backward ? 4 : 2) * scores * (shape.head_dim + shape.value_size());
    const double passes = (backward ? 7 : 4) + (dropout.probability > 0 ? 2.5 : 0);
    const double score_bytes = scores * size_of(op.accesses()[0].view.dtype) * passes;
    return math_s(flops, rates_.gemm_tflops) +
           (op.bytes() + software_.trainer.score_passes * score_bytes) * s_per_byte_;
  }

  Rates rates_;
  std::optional<Rates> fp8_;
  std::map<DType, Rates> all_rates_;
  Software software_;
  int sms_;
  double sustained_, s_per_byte_, stragglers_;
};

}  // namespace

double executed_flops(const op::FusedAttention& attention) {
  const auto& [heads, queries, keys, head_dim, value_dim, causal, backward] = attention;
  // Each block of queries goes as far as the keys of its last.
  const double seen = causal ? std::min<double>(keys, (queries + kFusedBlock) / 2.0) : keys;
  return 2 * seen * heads * queries *
         (head_dim * (backward ? 3 : 1) + value_dim * (backward ? 2 : 1));
}

/// Least squares by coordinate descent, which also keeps the terms positive.
/// Long ops weigh more, since they are most of a step.
LinearCost fit_cost(const std::vector<std::pair<CostTerms, double>>& points) {
  std::array<CostTerms, 3> normal{};
  CostTerms target{};
  for (const auto& [terms, seconds] : points) {
    const double weight = std::pow(seconds, -1.5);
    for (int i = 0; i < 3; ++i) {
      target[i] += weight * terms[i] * seconds;
      for (int j = 0; j < 3; ++j) normal[i][j] += weight * terms[i] * terms[j];
    }
  }
  CostTerms cost{};
  for (int sweep = 0; sweep < 20'000; ++sweep) {
    for (const int i : {1, 2, 0}) {
      if (normal[i][i] == 0) continue;
      const double explained =
          normal[i][0] * cost[0] + normal[i][1] * cost[1] + normal[i][2] * cost[2];
      cost[i] = std::max(0.0, cost[i] + (target[i] - explained) / normal[i][i]);
    }
  }
  return {cost[0], cost[1], cost[2]};
}

OpCost op_costs(const Hardware& hardware, DType dtype, const Software& software) {
  return Costs(hardware, dtype, software);
}

bool routes_tokens(const Op& op) {
  const auto* gemm = std::get_if<op::Gemm>(&op.work);
  return gemm != nullptr && !gemm->transpose_a && op.module.ends_with(".gate");
}

void calibrate(Hardware& hardware, DType dtype, const std::vector<Observation>& observations) {
  std::map<std::string, std::vector<std::pair<CostTerms, double>>> by_kind;
  CostTerms amounts{};  // of GEMMs, attention and the rest
  CostTerms seconds{};
  for (const Observation& seen : observations) {
    const ExecutedWork effort = effort_of(seen.op);
    const double time_s = std::max(seen.seconds, 1e-8);
    by_kind[effort.kind].push_back({{1, effort.flops, effort.bytes}, time_s});
    const int sort = effort.attends ? 1 : effort.flops > 0 ? 0 : 2;
    amounts[sort] += sort == 2 ? effort.bytes : effort.flops;
    seconds[sort] += time_s;
  }
  Rates& rates = hardware.dtypes[dtype];
  rates.gemm_tflops = amounts[0] / seconds[0] / 1e12;
  rates.attention_tflops = amounts[1] / seconds[1] / 1e12;
  hardware.memory_GBps = amounts[2] / seconds[2] / 1e9;
  rates.ops.clear();
  for (const auto& [kind, points] : by_kind) rates.ops[kind] = fit_cost(points);
}

}  // namespace overlap::planner
