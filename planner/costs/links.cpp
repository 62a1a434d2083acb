#include "planner/costs/links.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <set>

#include "collectives/collective.h"
#include "support/statistics.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::planner {
namespace {

using op::Primitive;

constexpr double kNetworkEfficiency = 0.9;

/// The share of a transformer's compute time that is bound by memory. It is a constant, since a
/// share that followed the costs would let a faster device suffer more from overlap.
constexpr double kMemoryBoundShare = 0.2;

/// A GEMM loses the SMs that NCCL takes, and other ops lose memory bandwidth.
double slowdown_beside_nccl(const Hardware& hardware) {
  if (hardware.nccl_sms == 0) return hardware.compute_slowdown;
  return std::lerp(hardware.sms / (hardware.sms - hardware.nccl_sms), hardware.memory_slowdown,
                   kMemoryBoundShare);
}

/// How far beyond its size a measurement that is mostly fixed costs still holds.
constexpr double kNearSizes = 4;

/// Whether a message is large enough for its time to be mostly transfer. GPUs' links are so fast
/// that it takes many megabytes; on any link, a call's fixed costs are far below 5 ms.
bool shows_bandwidth(double bus_bytes, double seconds, const std::string& backend) {
  if (bus_bytes >= 128 * kKiB && seconds >= 5e-3) return true;
  return bus_bytes >= (backend == "cpu" ? 512 * kKiB : 8 * kMiB);
}

}  // namespace

Links::Links(const Hardware& hardware, int ranks, int gpus_per_node)
    : compute_slowdown_(slowdown_beside_nccl(hardware)),
      comm_slowdown_(hardware.comm_slowdown),
      hardware_(hardware),
      job_{ranks, static_cast<int>(ceil_div(ranks, gpus_per_node))},
      shape_(job_),
      gpus_per_node_(gpus_per_node),
      measured_(hardware.links) {
  std::erase_if(measured_, [](auto& one) { return !primitive_named(one.collective); });
  fit_curves();
}

Links Links::among(const std::vector<int>& ranks) const {
  if (ranks.empty()) return *this;
  std::set<int> nodes;
  for (const int rank : ranks) nodes.insert(nodes.end(), rank / gpus_per_node_);
  Links part = *this;
  part.shape_ = {static_cast<int>(ranks.size()), static_cast<int>(nodes.size())};
  part.fit_curves();
  return part;
}

Links Links::of_group(const std::vector<int>& ranks) const {
  Links worst = among(ranks);
  if (ranks.size() < 2) return worst;
  // Like groups repeat in blocks of this many ranks, which need not fit the nodes.
  const std::int64_t block = std::ssize(ranks) * (ranks[1] - ranks[0]);
  if (block % gpus_per_node_ == 0 || gpus_per_node_ % block == 0) return worst;
  std::vector<int> moved = ranks;
  for (int tried = 1; tried < std::min(gpus_per_node_, 128) && moved.back() + block < job_.ranks;
       ++tried) {
    for (int& rank : moved) rank += static_cast<int>(block);
    if (Links other = among(moved); other.shape_.nodes > worst.shape_.nodes)
      worst = std::move(other);
  }
  return worst;
}

/// A ring passes every rank. Across many nodes NCCL goes by a tree instead: along each node, and
/// then up the logarithm of their number. All-reduce goes there and back.
double Links::latency_s(Primitive primitive, Shape shape) const {
  const double along_node = shape.per_node() - 1;
  const double ring = (shape.ranks - shape.nodes) * hardware_.node_latency_s +
                      (shape.nodes - 1) * hardware_.network_latency_s;
  const double tree = along_node * hardware_.node_latency_s +
                      std::ceil(std::log2(shape.nodes)) * hardware_.network_latency_s;
  if (!is_ring(primitive))
    return shape.nodes > 1 ? hardware_.network_latency_s : hardware_.node_latency_s;
  return primitive == Primitive::all_reduce ? 2 * std::min(ring, tree) : ring;
}

/// All of a node's ports.
double Links::network_GBps() const {
  return kNetworkEfficiency * hardware_.network_gbps / 8 * job_.ranks / job_.nodes;
}

double Links::busbw_GBps() const {
  if (shape_.nodes == 1) return hardware_.node_busbw_GBps;
  return shape_.per_node() > 1 ? std::min(network_GBps(), hardware_.node_busbw_GBps)
                               : network_GBps();
}

/// What leaves a node while this call and its like run. A ring per GPU uses all of a group's ports,
/// and leaves the node once; the others go straight from each GPU.
double Links::network_bytes(const op::Communicate& call) const {
  const double on_node = static_cast<double>(job_.ranks) / job_.nodes;
  const double bytes = static_cast<double>(call.bytes());
  if (call.primitive == Primitive::sendrecv) return bytes * on_node;
  if (call.primitive == Primitive::all_to_all) return bytes * on_node * (1 - 1.0 / shape_.nodes);
  return bytes * collectives::of(call.primitive).bus_factor(shape_.ranks) * on_node * shape_.nodes /
         shape_.ranks;
}

double Links::share_added_by_calls() const {
  return std::min(1.0, comm_slowdown_ * (1 - 1 / compute_slowdown_));
}

double Links::share_added_by_compute() const {
  return std::min(1.0, compute_slowdown_ * (1 - 1 / comm_slowdown_));
}

double Links::delay_to_compute_s(const Links& group, const op::Communicate& call) const {
  const double whole_s = group.seconds(call);
  if (hardware_.nccl_sms == 0 || slowdowns_measured_ || !group.cross_nodes())
    return share_added_by_calls() * whole_s;
  const int ports = is_ring(call.primitive) ? group.shape_.per_node() : 1;
  const double on_node_links_s = group.network_bytes(call) * ports / job_.per_node() / 1e9 /
                                 hardware_.node_busbw_GBps / speed[0];
  // NCCL opens a few channels however slow the link.
  return share_added_by_calls() * std::clamp(on_node_links_s, whole_s / 4, whole_s);
}

/// Where the two smallest sizes would meet a size of zero.
double Links::Curve::latency_s() const {
  const auto first = samples.begin();
  const double first_s = median(first->second);
  if (first->first <= 4 * kKiB) return first_s;
  if (samples.size() == 1) return 0;
  const auto second = std::next(first);
  const double slope = (median(second->second) - first_s) / (second->first - first->first);
  return std::clamp(first_s - slope * first->first, 0.0, first_s);
}

bool Links::Curve::speaks_for(double bus_bytes) const {
  const auto& [largest, times] = *samples.rbegin();
  if (median(times) < 2 * latency_s()) return bus_bytes < 2 * largest;
  return bus_bytes <= kNearSizes * largest || shows_bandwidth(largest, median(times), backend);
}

double Links::Curve::seconds(double bus_bytes) const {
  auto above = samples.lower_bound(bus_bytes);
  const bool outside = above == samples.end() || above == samples.begin();
  if (above == samples.end()) --above;
  const auto below = outside ? above : std::prev(above);
  const double low_bytes = outside ? 0 : below->first;
  const double low_s = outside ? latency_s() : median(below->second);
  if (outside && bus_bytes > above->first && median(above->second) < 2 * low_s)
    return median(above->second);
  return low_s +
         (median(above->second) - low_s) * (bus_bytes - low_bytes) / (above->first - low_bytes);
}

std::optional<int> Links::gpus_per_node_in(const std::vector<LinkMeasurement>& measured) {
  std::optional<int> most;
  for (const LinkMeasurement& one : measured) {
    if (one.hosts > 1) most = std::max<int>(most.value_or(1), std::ceil(one.ranks / one.hosts));
  }
  return most;
}

void Links::fit_curves() {
  curves_.clear();
  const bool across_hosts = shape_.nodes > 1 && gpus_per_node_in(measured_);
  double largest_loaded = 0, largest_measured = 0;
  for (const LinkMeasurement& one : measured_)
    largest_measured = std::max<double>(largest_measured, one.bytes);
  for (const LinkMeasurement& one : measured_) {
    if ((one.hosts > 1) != across_hosts) continue;
    const Shape shape{static_cast<int>(one.ranks), static_cast<int>(one.hosts)};
    const Primitive primitive = primitive_named(one.collective).value();
    // Of several job sizes, the one nearest to the job in question is used.
    Curve& curve = curves_[primitive];
    const auto distance = [&](Shape other) {
      return std::abs(std::log(static_cast<double>(other.ranks) / shape_.ranks));
    };
    if (curve.samples.empty() || distance(shape) < distance(curve.shape))
      curve = {shape, one.backend};
    if (curve.shape.ranks != shape.ranks || curve.backend != one.backend) continue;
    curve.samples[one.bytes * collectives::of(primitive).bus_factor(shape.ranks)].push_back(
        one.time_s);

    if (!one.compute_slowdown.known() || !one.comm_slowdown.known() || one.bytes < largest_loaded)
      continue;
    if (!shows_bandwidth(one.bytes, one.time_s, curve.backend) &&
        kNearSizes * one.bytes < largest_measured)
      continue;
    largest_loaded = one.bytes;
    compute_slowdown_ = std::max<double>(1, one.compute_slowdown);
    comm_slowdown_ = std::max<double>(1, one.comm_slowdown);
    slowdowns_measured_ = true;
  }
}

void Links::learn(const std::vector<LinkMeasurement>& measured) {
  measured_ = measured;
  fit_curves();
  if (curves_.empty()) refuse();
}

void Links::refuse() const {
  const bool across_hosts = shape_.nodes > 1 && gpus_per_node_in(measured_);
  throw bad_input(
      "--links holds no all_reduce, all_gather_into_tensor or reduce_scatter_tensor measured {}, "
      "as this job of {} on {} needs. See --gpus-per-node.",
      across_hosts ? "across hosts" : "within one host", plural(job_.ranks, "rank"),
      plural(job_.nodes, "node"));
}

/// By the fit for the fewest GPUs that are enough, or else for the most.
double Links::node_seconds(Primitive primitive, double bus_bytes) const {
  const auto distance = [&](const NodeCollective& one) {
    return std::tuple(one.primitive != primitive, one.gpus < shape_.per_node(),
                      std::abs(one.gpus - shape_.per_node()));
  };
  const auto fit = std::ranges::min_element(hardware_.node_collectives, {}, distance);
  const double s_per_byte = 1e-9 / hardware_.node_busbw_GBps;
  if (fit == hardware_.node_collectives.end() || fit->primitive != primitive)
    return (shape_.nodes > 1 ? 0 : latency_s(primitive, shape_)) + bus_bytes * s_per_byte;
  // A ring round a larger NVLink domain than was measured has more hops.
  const int more_hops =
      is_ring(primitive) && shape_.nodes == 1 ? std::max(shape_.ranks - fit->gpus, 0) : 0;
  return fit->fixed_s + more_hops * hardware_.node_latency_s +
         (bus_bytes + std::sqrt(bus_bytes * fit->ramp_bytes)) * s_per_byte / fit->busbw_share;
}

double Links::assumed_seconds(const op::Communicate& call) const {
  const auto bus_factor = collectives::of(call.primitive).bus_factor;
  const double bus_bytes = call.bytes() * bus_factor(shape_.ranks);
  if (shape_.nodes == 1) return node_seconds(call.primitive, bus_bytes);
  const bool passes_along_node = is_ring(call.primitive) && shape_.per_node() > 1;
  return latency_s(call.primitive, shape_) +
         std::max(network_bytes(call) / 1e9 / network_GBps(),
                  passes_along_node ? node_seconds(call.primitive, bus_bytes) : 0);
}

double Links::seconds(const op::Communicate& call) const {
  if (shape_.ranks == 1) return 0;
  // Between the CPUs of one host, both directions take the same path.
  const bool half = hardware_.is_cpu && shape_.nodes == 1 && !(call.from && call.to);
  return (curves_.empty() ? assumed_seconds(call) : measured_seconds(call)) * (half ? 0.5 : 1) /
         speed[cross_nodes() ? 1 : 0];
}

double Links::measured_seconds(const op::Communicate& call) const {
  const double own_bytes = call.bytes() * collectives::of(call.primitive).bus_factor(shape_.ranks);
  // The size of the measured call that would load the links as much.
  const auto like = [&](Primitive primitive, const Curve& curve) {
    if (curve.shape.nodes == 1 || primitive == Primitive::sendrecv) return own_bytes;
    if (is_ring(primitive)) return network_bytes(call);
    return call.bytes() * (1 - 1.0 / shape_.nodes) / (1 - 1.0 / curve.shape.nodes) *
           collectives::all_but_own_shard(curve.shape.ranks);
  };
  const auto fit = [&](const auto& entry) {
    const auto& [primitive, curve] = entry;
    return std::tuple(is_ring(primitive) || primitive == call.primitive,
                      curve.speaks_for(like(primitive, curve)), primitive == call.primitive);
  };
  const auto& nearest = *std::ranges::max_element(curves_, {}, fit);
  if (!std::get<0>(fit(nearest))) {
    if (is_ring(call.primitive)) refuse();
    return assumed_seconds(call);
  }
  const auto& [measured, curve] = nearest;
  const double bus_bytes = like(measured, curve);
  if (!curve.speaks_for(bus_bytes)) {
    throw bad_input(
        "--links holds only messages up to {}, whose time is mostly latency, which says nothing of "
        "the {} that this job sends at once. Measure that size: `overlap bandwidth {} -b 1M -e {}M "
        "-f 2`",
        format_bytes(std::round(curve.samples.rbegin()->first /
                                collectives::of(measured).bus_factor(curve.shape.ranks))),
        format_bytes(call.bytes()), collectives::of(call.primitive).name,
        std::bit_ceil<std::uint64_t>(ceil_div(call.bytes(), kMiB)));
  }
  // Small messages are mostly launch cost, which more ranks do not add to; only the hops are added.
  const double more_hops_s = latency_s(call.primitive, shape_) - latency_s(measured, curve.shape);
  // What was measured within a host says nothing of the network, which may be the slower.
  const double network_s =
      curve.shape.nodes == 1 && shape_.nodes > 1 ? network_bytes(call) / 1e9 / network_GBps() : 0;
  // A switch can reduce, which lifts all_reduce's busbw above what the links give to the others.
  const bool borrowed = measured == Primitive::all_reduce && call.primitive != measured;
  const double wire_s =
      borrowed && hardware_.sms > 0 ? own_bytes / 1e9 / hardware_.node_busbw_GBps : 0;
  return std::max({curve.seconds(bus_bytes), network_s, wire_s}) +
         std::max(more_hops_s, -curve.latency_s() / 2);
}

std::vector<std::string> Links::assumptions() const {
  if (shape_.ranks == 1) return {};
  std::vector<std::string> lines;
  if (curves_.empty()) {
    lines.push_back(fmt::format(
        "links are not measured (see --links): {} GB/s busbw over {}{}",
        format_number(busbw_GBps()), plural(shape_.nodes, "node"),
        shape_.nodes > 1 ? fmt::format(" with {} Gbit/s per GPU", hardware_.network_gbps) : ""));
  }
  if (!curves_.empty()) {
    lines.push_back(fmt::format("the job has {} of {} (see --gpus-per-node)",
                                plural(shape_.nodes, "node"), plural(shape_.per_node(), "rank")));
  }
  for (const auto& [primitive, curve] : curves_) {
    const bool scaled = curve.shape.ranks != shape_.ranks;
    lines.push_back(fmt::format(
        "{} is as measured on {} over {}, up to {}{}", op::name_of(primitive),
        plural(curve.shape.ranks, "rank"), plural(curve.shape.nodes, "host"),
        format_bytes(std::round(curve.samples.rbegin()->first /
                                collectives::of(primitive).bus_factor(curve.shape.ranks))),
        scaled ? "; its busbw holds at this job's size, and only its hops change" : ""));
  }
  if (!curves_.empty()) {
    const Curve& curve = curves_.begin()->second;
    if (curve.backend == "cpu" && !hardware_.is_cpu)
      lines.push_back(fmt::format("{}the links were measured between CPUs, not on GPUs", kCaution));
    if (curve.shape.nodes == 1 && shape_.nodes > 1)
      lines.push_back(
          fmt::format("the network is not measured: {} Gbit/s per GPU", hardware_.network_gbps));
    else if (shape_.nodes > 1 && curve.shape.per_node() != shape_.per_node())
      lines.push_back(
          fmt::format("{}a node's network is taken to be as fast with {} as with the {} measured",
                      kCaution, plural(shape_.per_node(), "GPU"), curve.shape.per_node()));
  }
  for (const LinkMeasurement& one : measured_) {
    if (!one.slow_hosts || (one.hosts > 1 && shape_.nodes == 1)) continue;
    const std::string line = fmt::format(
        "{}in the measured links, {}. A ring runs at its slowest link, so their speed is used. If "
        "the job avoids them, leave their results out of --links",
        kCaution, *one.slow_hosts);
    if (std::ranges::count(lines, line) == 0) lines.push_back(line);
  }
  if (const auto split = std::ranges::find_if(measured_, [](auto& one) { return one.rails > 1; });
      split != measured_.end() && shape_.nodes > 1) {
    lines.push_back(fmt::format(
        "the links were measured in {} groups at once, and a node's network is taken as their sum",
        show(split->rails)));
  }
  if (!curves_.empty() && curves_.begin()->second.shape.nodes > 1 &&
      std::ranges::all_of(measured_, [](auto& one) { return one.hosts > 1; }))
    lines.emplace_back("a group within one node has the profile's links, which are not measured");
  const auto large = [](const auto& entry) { return entry.second.speaks_for(INFINITY); };
  if (!curves_.empty() && std::count_if(curves_.begin(), curves_.end(), large) < 3)
    lines.emplace_back(
        "a collective that was not measured, or only at small sizes, has the busbw of one that "
        "was");
  if (hardware_.nccl_sms > 0 && !slowdowns_measured_) {
    lines.push_back(fmt::format(
        "beside NCCL a GEMM loses up to {:.0f} SMs, a kernel that is bound by memory takes up to "
        "{:.2f}x as long, and the collective {:.2f}x (`overlap run` measures it)",
        hardware_.nccl_sms, hardware_.memory_slowdown, comm_slowdown_));
    return lines;
  }
  lines.push_back(
      fmt::format("while both run, compute takes {:.2f}x as long and communication {:.2f}x ({})",
                  compute_slowdown_, comm_slowdown_,
                  slowdowns_measured_ ? "measured" : "assumed; `overlap run` measures it"));
  return lines;
}

}  // namespace overlap::planner
