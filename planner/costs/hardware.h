#pragma once

#include <map>
#include <string>
#include <vector>

#include "program/basic_ops.h"
#include "results/prediction.h"
#include "support/record.h"

/// A hardware profile: what a device and its links achieve, and the file that says so.
namespace overlap::planner {

/// A calibrated cost: the sum of three terms.
struct LinearCost {
  double fixed_s = 0;
  double s_per_flop = 0;
  double s_per_byte = 0;
};

/// What a device achieves in one dtype. "Exposed traffic" is the share of an op's time in memory
/// that its arithmetic does not hide.
struct Rates {
  double gemm_tflops = 0;
  double gemm_fixed_s = 0;
  double gemm_exposed_traffic = 0;
  double attention_tflops = 0;  ///< forward, with heads of 128
  double attention_fixed_s = 0;
  double attention_exposed_traffic = 0;
  double attention_softmax_share = 0;  ///< of that time: what smaller heads do not save
  double attention_backward_share = 1;
  double peak_tflops = 0;  ///< the maker's, for MFU
  std::int64_t workspace_bytes = 0;
  std::map<std::string, LinearCost> ops;  ///< by kind; the others follow the rates above
};

/// A collective within a node takes fixed_s + (bytes + sqrt(bytes * ramp_bytes)) / busbw, for the
/// bytes on the bus. The root is what filling a pipeline costs at the best size of chunk.
struct NodeCollective {
  op::Primitive primitive{};
  int gpus = 0;
  double busbw_share = 1;  ///< of `node_busbw_GBps`
  double fixed_s = 0;
  double ramp_bytes = 0;
};

/// One timed collective.
struct LinkMeasurement {
  std::string collective, backend;
  Count ranks, hosts;
  Bytes bytes;
  Seconds time_s;
  Number compute_slowdown, comm_slowdown;  ///< each under the other's steady load
  Count rails = 1;                         ///< above 1, it stands for the sum of that many groups
  std::optional<std::string> slow_hosts;   ///< where some were slower than the rest, and set it
  OVERLAP_KEYS(collective, backend, ranks, hosts, bytes, time_s, compute_slowdown, comm_slowdown,
               rails, slow_hosts)
};

/// A step that was timed on the user's cluster, and how many times longer each part takes there
/// than the rest of the profile says.
struct MeasuredStep {
  Seconds step_s;
  std::string trainer;
  Count parameters;
  results::Traits traits;
  Number device_factor = 1, node_factor = 1, network_factor = 1, host_factor = 1;
  OVERLAP_KEYS(step_s, trainer, parameters, traits, device_factor, node_factor, network_factor,
               host_factor)
};

/// An assumption that starts with this weakens the answer, and is shown beside it as a warning.
inline constexpr std::string_view kCaution = "CAUTION: ";

/// A hardware profile. docs/prediction.md describes its file.
struct Hardware {
  std::string name;
  std::string summary;
  std::string device_kind;  ///< a word in the names of the GPUs whose `run` may replace its rates
  std::vector<std::string> assumptions;
  std::string trainer = "ideal";
  bool is_cpu = false;
  std::int64_t memory_bytes = 0;
  std::int64_t context_bytes = 0;
  std::int64_t nccl_bytes = 0;  ///< for each communicator
  double memory_GBps = 0;
  int sms = 0;                 ///< where known, GEMMs run in whole waves of tiles
  double sustained_share = 1;  ///< of the rates of arithmetic, under the power limit
  double launch_s = 0;
  std::map<DType, Rates> dtypes;
  std::optional<Rates> fp8;  ///< of GEMMs only

  int gpus_per_node = 0;
  int nvlink_domain = 0;  ///< where the links of a node reach further: the most GPUs on them
  double node_busbw_GBps = 0;
  double node_latency_s = 0;  ///< per hop
  double network_gbps = 0;    ///< per GPU
  double network_latency_s = 0;
  std::vector<NodeCollective> node_collectives;
  std::vector<LinkMeasurement> links;  ///< these replace the figures above where they apply

  double compute_slowdown = 1;
  double comm_slowdown = 1;
  /// Where set, an op's slowdown follows from this and the next, and not from `compute_slowdown`.
  double nccl_sms = 0;
  double memory_slowdown = 1;

  std::optional<MeasuredStep> measured_step;

  /// How many neighbouring ranks of such a job reach each other without the network.
  int linked_gpus(int ranks) const;
  /// These refuse a dtype that the profile lacks.
  const Rates& rates(DType dtype) const;
  const Rates& fp8_rates() const;
};

/// Errors name `source` and the key.
Hardware hardware_from_json(const Json& json, const std::string& source);
Json to_json(const Hardware& hardware);

/// The profiles that come with the program.
std::vector<std::string> hardware_names();
/// One of those, or a file. Not "local", which has to be measured.
std::string read_hardware(const std::string& name_or_file);

}  // namespace overlap::planner
