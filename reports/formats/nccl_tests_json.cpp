#include "reports/formats/nccl_tests_json.h"

#include <algorithm>

#include "reports/formats/nccl_tests_table.h"
#include "support/text.h"

namespace overlap::reports {
namespace {

using results::BandwidthCase;

/// Its readers expect these as strings.
const char* truth(bool value) { return value ? "true" : "false"; }

Json config_of(const results::Launch& launch) {
  const results::Sweep& sweep = launch.sweep.value();
  const bool factor = sweep.step_factor > 1;
  Json config{{"nthreads", 1},
              {"ngpus", 1},
              {"minimum_bytes", encode(sweep.min_bytes)},
              {"maximum_bytes", encode(sweep.max_bytes)},
              {factor ? "step_factor" : "step_bytes",
               factor ? encode(sweep.step_factor) : encode(sweep.step_bytes)},
              {"warmup_iters", encode(sweep.warmup)},
              {"iterations", encode(sweep.iterations)},
              {"aggregated_iterations", encode(sweep.aggregated)},
              {"validation", encode(sweep.checks)},
              {"graph", encode(sweep.graph)},
              {"blocking_collectives", truth(sweep.blocking > 0)},
              {"blocking_mode", encode(sweep.blocking)},
              {"local_register", encode(sweep.registered)},
              {"cta_policy", encode(sweep.cta_policy.value_or(0))},
              {"per_iter_timing", truth(sweep.skipped_iterations.has_value())},
              {"per_iter_skip", encode(sweep.skipped_iterations.value_or(0))},
              {"parallel_init", truth(false)}};
  for (const results::RankDevice& device : launch.job().devices) {
    config["devices"].push_back(
        {{"rank", encode(device.rank)},
         {"group", launch.groups ? launch.groups->group_of(std::llround(device.rank)) : 0},
         {"pid", encode(device.pid)},
         {"hostname", device.host},
         {"device", std::llround(device.index.or_else(0))},
         {"device_hex", device.pci.substr(0, 10)},
         {"device_info", device.name}});
  }
  return config;
}

Json per_iteration(const results::IterationTimes& each, const Count& skipped) {
  Json times = Json::array();
  for (const Seconds& seconds : each.all) times.push_back(seconds * 1e6);
  return {{"skipped_iterations", encode(skipped)},
          {"min_us", each.min * 1e6},
          {"max_us", each.max * 1e6},
          {"avg_us", each.mean * 1e6},
          {"p50_us", each.median * 1e6},
          {"p95_us", each.p95 * 1e6},
          {"p99_us", each.p99 * 1e6},
          {"stdev_us", each.stdev * 1e6},
          {"cv_pct", 100 * each.stdev / each.mean},
          {"times_us", std::move(times)}};
}

Json rows_of(const results::Launch& launch) {
  Json rows = Json::array();
  for (const BandwidthCase& half : launch.cases_as<BandwidthCase>()) {
    if (!half.in_place) {
      rows.push_back({{"size", encode(half.bytes)},
                      {"count", encode(half.count)},
                      {"type", nccl_tests_name(parse_dtype(half.dtype))},
                      {"redop", half.op.empty() ? "none" : half.op.c_str()},
                      {"root", fmt::format("{:6.0f}", half.root.or_else(-1))},
                      {"out_of_place", nullptr},
                      {"in_place", nullptr},
                      {"actual_iterations", encode(launch.sweep->iterations)},
                      {"experiment_name", ""}});
    }
    const std::string key = half.in_place ? "in_place" : "out_of_place";
    rows.back()[key] = {
        {half.cpu_time_s ? "cpu_time" : "time", half.cpu_time_s.value_or(half.time_s) * 1e6},
        {"alg_bw", encode(half.algbw_GBps)},
        {"bus_bw", encode(half.busbw_GBps)},
        {"nwrong", encode(half.wrong)}};
    if (half.iteration_s)
      rows.back()[key + "_per_iter"] =
          per_iteration(*half.iteration_s, launch.sweep->skipped_iterations.value_or(0));
  }
  return rows;
}

/// 2.28.7 as 22807, and 0 where there is no NCCL.
int nccl_code(const results::Environment& job) {
  int code = 0;
  for (const std::string& part : split(text_at(job.versions, "nccl"), '.'))
    code = 100 * code + std::atoi(part.c_str());
  return code;
}

}  // namespace

Json to_nccl_tests_json(const results::Launch& launch) {
  std::string started = launch.started.substr(0, 19);
  std::ranges::replace(started, 'T', ' ');
  Json arguments{program_name(launch)}, settings = Json::array();
  for (std::size_t i = 1; launch.arguments && i < launch.arguments->size(); ++i)
    arguments.push_back((*launch.arguments)[i]);
  for (const auto& [name, value] : launch.job().settings.items())
    settings.push_back(name + "=" + value.get<std::string>());
  Json output{{"version", 2},
              {"start_time", started},
              {"args", arguments},
              {"env", settings},
              {"nccl_version", nccl_code(launch.job())},
              {"overlap_backend", encode(launch.job().backend)},
              {"config", config_of(launch)},
              {"results", rows_of(launch)}};
  const results::BandwidthTotals totals = results::totals_of(launch);
  if (launch.complete || totals.wrong_cases > 0) {
    output["out_of_bounds"] = {{"count", totals.wrong_cases},
                               {"okay", truth(totals.wrong_cases == 0)}};
    output["average_bus_bandwidth"] = {
        {"bandwidth", encode(totals.average_GBps)},
        {"okay", totals.fast_enough ? truth(*totals.fast_enough) : "unchecked"}};
  }
  output["errors"] = Json::array({launch.error.c_str()});
  return output;
}

}  // namespace overlap::reports
