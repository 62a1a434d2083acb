#pragma once

#include <map>

#include "planner/costs/cost_inputs.h"

/// What a layout takes at least, found in about a microsecond. The search uses it to skip layouts
/// that cannot fit or cannot win, and to choose which to simulate first. It is never an answer.
namespace overlap::planner {

struct LowerBound {
  double step_s = 0;
  double peak_bytes = 0;
};

/// One block is simulated for each way of splitting it. The bound is then the length of a few paths
/// that the step's task graph is sure to have.
class LowerBounds {
 public:
  explicit LowerBounds(const CostInputs& inputs) : inputs_(inputs), costs_(inputs.cost_model()) {}

  /// All must be of one model and one kind of schedule, workable, and adapted to the trainer.
  LowerBound operator()(const workloads::Training& training);

 private:
  /// One rank's share of some layers, for one micro-batch.
  struct Share {
    double device_s = 0, unslowed_s = 0, host_s = 0, kept_bytes = 0;
    double dispatch_s = 0;               ///< of the experts' all-to-alls
    std::array<double, 2> parameters{};  ///< apart from experts that are shared out, and of those

    void add(const Share& other, double count = 1);
  };
  /// A model of one layer.
  struct Probe {
    Share embedding, block, head;
    double passing_bytes = 0;              ///< activations that no pass keeps
    double recomputed_bytes = 0;           ///< those of them that a recomputed block holds
    double update_s = 0, state_bytes = 0;  ///< the optimizer's, for each parameter
  };
  /// What data parallelism takes for some parameters.
  struct Copies {
    double gather_s = 0, scatter_s = 0, per_step_s = 0;
    double gather_delay_s = 0, scatter_delay_s = 0;  ///< what they add to compute beside them
    double updated = 0, stored = 0, gathered = 0;    ///< parameters
  };
  /// How many layers there are of each of `kinds_`.
  using Layers = std::array<double, 4>;
  struct StageLayers {
    Layers all{}, in_first_chunk{};
  };

  const Probe& probe(const workloads::Training& training, workloads::LayerKind kind);
  const std::vector<StageLayers>& layers_by_stage(const workloads::Training& training);
  /// For a byte among `size` ranks that are `stride` apart: its time, and its delay to compute.
  std::pair<double, double> per_byte(op::Primitive primitive, int size, int stride);
  Copies copies_of(const Share& share, const workloads::Training& training);
  double gradient_bytes(const workloads::Training& training) const;
  double transfer_s(const workloads::Training& training);

  CostInputs inputs_;
  CostModel costs_;
  std::vector<workloads::LayerKind> kinds_;  // those that the model has
  std::map<std::array<std::int64_t, 11>, Probe> probes_;
  std::map<std::pair<int, int>, std::vector<StageLayers>> layers_;
  std::map<std::tuple<op::Primitive, int, int>, std::pair<double, double>> rates_;
};

}  // namespace overlap::planner
