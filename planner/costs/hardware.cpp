#include "planner/costs/hardware.h"

#include <algorithm>

#include "support/data_files.h"
#include "support/text.h"

namespace overlap::planner {
namespace {

/// Those whose default is that of the struct.
constexpr std::pair<const char*, double Rates::*> kPlainRates[] = {
    {"gemm_fixed_s", &Rates::gemm_fixed_s},
    {"gemm_exposed_traffic", &Rates::gemm_exposed_traffic},
    {"attention_fixed_s", &Rates::attention_fixed_s},
    {"attention_exposed_traffic", &Rates::attention_exposed_traffic},
    {"attention_softmax_share", &Rates::attention_softmax_share},
    {"attention_backward_share", &Rates::attention_backward_share},
    {"peak_tflops", &Rates::peak_tflops}};

Rates rates_from(const Json& json) {
  Fields fields(json, {"ops"});
  Rates rates{.gemm_tflops = fields.number("gemm_tflops")};
  rates.attention_tflops = fields.number("attention_tflops", 0.6 * rates.gemm_tflops);
  rates.workspace_bytes = static_cast<std::int64_t>(fields.number("workspace_bytes", 0));
  for (const auto& [key, member] : kPlainRates) rates.*member = fields.number(key, rates.*member);
  fields.refuse_others();
  for (const auto& [kind, cost] : field(json, "ops").items()) {
    Fields terms(cost, {});
    rates.ops[kind] = {terms.number("fixed_s", 0), terms.number("s_per_flop", 0),
                       terms.number("s_per_byte", 0)};
    terms.refuse_others();
  }
  return rates;
}

Json rates_json(const Rates& rates) {
  Json json{{"gemm_tflops", rates.gemm_tflops},
            {"attention_tflops", rates.attention_tflops},
            {"workspace_bytes", rates.workspace_bytes}};
  for (const auto& [key, member] : kPlainRates) {
    if (rates.*member != Rates().*member) json[key] = rates.*member;
  }
  for (const auto& [kind, cost] : rates.ops)
    json["ops"][kind] = {{"fixed_s", cost.fixed_s},
                         {"s_per_flop", cost.s_per_flop},
                         {"s_per_byte", cost.s_per_byte}};
  return json;
}

NodeCollective node_collective_from(const Json& json) {
  Fields fields(json, {"collective"});
  // In the order of op::Primitive.
  const std::size_t primitive =
      choose("collective", text_at(json, "collective"),
             {"all_reduce", "all_gather", "reduce_scatter", "all_to_all"});
  const NodeCollective collective{static_cast<op::Primitive>(primitive), fields.count("gpus", 8),
                                  fields.number("busbw_share", 1), fields.number("fixed_s", 0),
                                  fields.number("ramp_bytes", 0)};
  fields.refuse_others();
  return collective;
}

LinkMeasurement link_from(const Json& json) {
  const auto link = read<LinkMeasurement>(json);
  if (!(link.hosts >= 1 && link.ranks >= std::max<double>(link.hosts, 2) && link.ranks <= 1e7 &&
        link.bytes > 0 && link.time_s > 0))
    throw bad_input("each of links needs a collective, ranks, hosts, bytes and time_s");
  return link;
}

MeasuredStep measured_step_from(const Json& json) {
  Fields(json, MeasuredStep::keys()).refuse_others();
  auto step = read<MeasuredStep>(json);
  for (const double factor :
       {step.device_factor, step.node_factor, step.network_factor, step.host_factor}) {
    if (!(factor >= 1e-3 && factor <= 1e3))
      throw bad_input("measured_step needs its four factors, each from 0.001 to 1000");
  }
  return step;
}

}  // namespace

int Hardware::linked_gpus(int ranks) const {
  // Measurements across hosts already hold whatever lies between them.
  if (nvlink_domain < gpus_per_node ||
      std::ranges::any_of(links, [](auto& one) { return one.hosts > 1; }))
    return gpus_per_node;
  // A scheduler gives a job equal parts of several domains, such as 64 of each 72.
  const int host = gpus_per_node < nvlink_domain ? gpus_per_node : 1;
  const int most = nvlink_domain / host * host;
  for (int gpus = most; ranks > most && 2 * gpus >= most; gpus -= host) {
    if (ranks % gpus == 0) return gpus;
  }
  return most;
}

const Rates& Hardware::rates(DType dtype) const {
  if (!dtypes.contains(dtype))
    throw bad_input("the hardware profile {} has no rates for {}.", printable(name),
                    name_of(dtype));
  return dtypes.at(dtype);
}

const Rates& Hardware::fp8_rates() const {
  if (!fp8) throw bad_input("the hardware profile {} has no rates for fp8.", printable(name));
  return *fp8;
}

Hardware hardware_from_json(const Json& json, const std::string& source) {
  try {
    Fields fields(json, {"name", "summary", "device_kind", "sources", "assumptions", "trainer",
                         "is_cpu", "dtypes", "node_collectives", "links", "measured_step"});
    if (fields.number("schema", 1) > 1) throw bad_input("it is from a newer version of overlap");
    const auto bytes = [&](const char* key, std::optional<double> otherwise) {
      return static_cast<std::int64_t>(fields.number(key, otherwise));
    };
    Hardware hardware{.name = text_at(json, "name").empty() ? source : text_at(json, "name"),
                      .summary = text_at(json, "summary"),
                      .device_kind = text_at(json, "device_kind"),
                      .is_cpu = field(json, "is_cpu") == true,
                      .memory_bytes = bytes("memory_bytes", {}),
                      .context_bytes = bytes("context_bytes", 0),
                      .nccl_bytes = bytes("nccl_bytes", 0),
                      .memory_GBps = fields.number("memory_GBps"),
                      .sms = fields.count("sms", 0),
                      .sustained_share = fields.number("sustained_share", 1),
                      .launch_s = fields.number("launch_s", 5e-6),
                      .gpus_per_node = fields.count("gpus_per_node", 8),
                      .nvlink_domain = fields.count("nvlink_domain", 0),
                      .node_busbw_GBps = fields.number("node_busbw_GBps", 20),
                      .node_latency_s = fields.number("node_latency_s", 1e-6),
                      .network_gbps = fields.number("network_gbps", 100),
                      .network_latency_s = fields.number("network_latency_s", 5e-6),
                      .compute_slowdown = fields.number("compute_slowdown", 1),
                      .comm_slowdown = fields.number("comm_slowdown", 1),
                      .nccl_sms = fields.number("nccl_sms", 0),
                      .memory_slowdown = fields.number("memory_slowdown", 1)};
    fields.refuse_others();
    if (std::min({hardware.compute_slowdown, hardware.comm_slowdown, hardware.memory_slowdown}) < 1)
      throw bad_input("a slowdown is a factor of at least 1, such as 1.2 for 20% longer");
    // A factor that the user has added to one of our profiles is meant to count.
    if (json.contains("compute_slowdown")) hardware.nccl_sms = 0;
    if (2 * hardware.nccl_sms > hardware.sms) throw bad_input("nccl_sms is more than half of sms");
    if (!text_at(json, "trainer").empty()) hardware.trainer = text_at(json, "trainer");
    for (const Json& text : field(json, "assumptions")) {
      if (text.is_string()) hardware.assumptions.push_back(text);
    }
    if (!field(json, "dtypes").is_object()) throw bad_input("it has no dtypes");
    for (const auto& [name, rates] : json["dtypes"].items()) {
      (name == "fp8" ? hardware.fp8.emplace() : hardware.dtypes[parse_floating_dtype(name)]) =
          rates_from(rates);
    }
    for (const Json& collective : field(json, "node_collectives"))
      hardware.node_collectives.push_back(node_collective_from(collective));
    for (const Json& link : field(json, "links")) hardware.links.push_back(link_from(link));
    if (json.contains("measured_step"))
      hardware.measured_step = measured_step_from(json["measured_step"]);
    return hardware;
  } catch (const Error& error) {
    throw bad_input("the hardware profile {}: {}", printable(source), printable(error.what()));
  }
}

Json to_json(const Hardware& h) {
  Json json{{"schema", 1},
            {"name", h.name},
            {"summary", h.summary},
            {"assumptions", h.assumptions},
            {"trainer", h.trainer},
            {"is_cpu", h.is_cpu},
            {"memory_bytes", h.memory_bytes},
            {"context_bytes", h.context_bytes},
            {"nccl_bytes", h.nccl_bytes},
            {"memory_GBps", h.memory_GBps},
            {"sms", h.sms},
            {"sustained_share", h.sustained_share},
            {"launch_s", h.launch_s},
            {"gpus_per_node", h.gpus_per_node},
            {"node_busbw_GBps", h.node_busbw_GBps},
            {"node_latency_s", h.node_latency_s},
            {"network_gbps", h.network_gbps},
            {"network_latency_s", h.network_latency_s},
            {"comm_slowdown", h.comm_slowdown},
            {"dtypes", Json::object()}};
  if (!h.device_kind.empty()) json["device_kind"] = h.device_kind;
  if (h.nvlink_domain > 0) json["nvlink_domain"] = h.nvlink_domain;
  if (h.measured_step) json["measured_step"] = encode(*h.measured_step);
  if (h.nccl_sms > 0) {
    json["nccl_sms"] = h.nccl_sms;
    json["memory_slowdown"] = h.memory_slowdown;
  } else {
    json["compute_slowdown"] = h.compute_slowdown;
  }
  for (const auto& [dtype, rates] : h.dtypes) json["dtypes"][name_of(dtype)] = rates_json(rates);
  if (h.fp8) json["dtypes"]["fp8"] = rates_json(*h.fp8);
  for (const NodeCollective& one : h.node_collectives)
    json["node_collectives"].push_back({{"collective", op::name_of(one.primitive)},
                                        {"gpus", one.gpus},
                                        {"busbw_share", one.busbw_share},
                                        {"fixed_s", one.fixed_s},
                                        {"ramp_bytes", one.ramp_bytes}});
  if (!h.links.empty()) json["links"] = encode(h.links);
  return json;
}

std::vector<std::string> hardware_names() { return shipped_names("hardware"); }

std::string read_hardware(const std::string& name_or_file) {
  return read_shipped("hardware", name_or_file, {"local"});
}

}  // namespace overlap::planner
