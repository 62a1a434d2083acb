#pragma once

#include <map>
#include <optional>

#include "planner/hardware.h"
#include "program/basic_ops.h"

namespace overlap::planner {

/// How long collectives take on some number of ranks, and what overlap costs each stream.
class Links {
 public:
  /// From the profile's own figures.
  Links(const Hardware& hardware, int ranks, int gpus_per_node);

  /// Takes what it can from Results of `run` and `bandwidth`: those on one host where the job fits
  /// one or there are no others, and otherwise those across hosts. Refuses them where none applies.
  void learn(const std::vector<Json>& documents);
  /// Of those measured across hosts.
  static std::optional<int> gpus_per_node_in(const std::vector<Json>& documents);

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
  static Shape shape_of(const Json& document);

  Hardware hardware_;
  Shape shape_;
  std::map<op::Primitive, Curve> curves_;
  bool slowdowns_measured_ = false;
};

}  // namespace overlap::planner
