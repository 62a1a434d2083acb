#pragma once

#include <map>
#include <optional>

#include "planner/hardware.h"
#include "program/basic_ops.h"
#include "results/overlap_case.h"

namespace overlap::planner {

/// One timed collective.
struct LinkMeasurement {
  std::string collective, backend;
  Count ranks, hosts;
  Bytes bytes;
  Seconds time_s;
  Number compute_slowdown, comm_slowdown;  ///< each under the other's steady load
  Count rails = 1;                         ///< above 1, it stands for the sum of that many groups
  OVERLAP_KEYS(collective, backend, ranks, hosts, bytes, time_s, compute_slowdown, comm_slowdown,
               rails)
};

/// Adds a case of `run` or `bandwidth`, unless it says nothing of the links.
void add_measurement(std::vector<LinkMeasurement>& all, const results::RunCase& result,
                     const std::string& backend, int ranks, int hosts);
std::vector<LinkMeasurement> measurements_in(const std::vector<results::Launch>& launches);

/// How long collectives take on some number of ranks, and what overlap costs each side.
class Links {
 public:
  /// From the profile's own figures.
  Links(const Hardware& hardware, int ranks, int gpus_per_node);

  /// Takes those on one host where the job fits one or there are no others, and otherwise those
  /// across hosts. Refuses them where none applies.
  void learn(const std::vector<LinkMeasurement>& measured);
  /// Of those measured across hosts.
  static std::optional<int> gpus_per_node_in(const std::vector<LinkMeasurement>& measured);

  /// Between some of the job's ranks, which fill the nodes in order. None stands for all.
  Links among(const std::vector<int>& ranks) const;

  double seconds(const op::Communicate& call) const;
  std::vector<std::string> assumptions() const;

  double compute_slowdown = 1;
  double comm_slowdown = 1;

 private:
  struct Shape {
    int ranks = 1;
    int nodes = 1;
    int per_node() const { return (ranks + nodes - 1) / nodes; }
  };

  /// Times by the bytes that cross the bus, which is what stays the same when ranks are added.
  struct Curve {
    Shape shape;
    std::string backend;
    std::map<double, std::vector<double>> samples;
    double latency_s() const;
    /// Whether it was measured near enough to this size, or at sizes that show its bandwidth.
    bool speaks_for(double bus_bytes) const;
    double seconds(double bus_bytes) const;
  };

  double latency_s(op::Primitive primitive, Shape shape) const;
  double network_GBps() const;
  double busbw_GBps() const;
  void fit_curves();

  Hardware hardware_;
  Shape shape_;
  int gpus_per_node_;
  std::vector<LinkMeasurement> measured_;
  std::map<op::Primitive, Curve> curves_;
  bool slowdowns_measured_ = false;
};

}  // namespace overlap::planner
