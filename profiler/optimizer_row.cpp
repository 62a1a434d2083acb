#include "profiler/optimizer_row.h"

#include <algorithm>
#include <cmath>

#include "profiler/conditions.h"
#include "profiler/rounds.h"
#include "support/clock.h"

namespace overlap::profiler {
namespace {

/// Up to `most` times of one iteration, cut short after `seconds` but never below `least`.
std::vector<double> time_steps(Executable& executable, int least, int most, double seconds) {
  Job& job = executable.rig().job;
  const std::int64_t start_ns = now_ns();
  std::vector<double> times;
  while (std::ssize(times) < most &&
         (std::ssize(times) < least || max_over_ranks(job, seconds_since(start_ns)) < seconds)) {
    times.push_back(slowest_rank(job, executable.run_timed(kComputeAlone)).compute_s);
  }
  return times;
}

double traffic_bytes(const Program& program) {
  double bytes = 0;
  for (const Op& op : program.ops) bytes += op.bytes();
  return bytes;
}

}  // namespace

double measure_memory_bandwidth(Rig& rig, Program program) {
  Executable executable(rig, std::move(program));
  const Phase phase(rig, "measuring the memory bandwidth");
  executable.run_untimed();
  return traffic_bytes(executable.program()) / median(time_steps(executable, 7, 50, 0.5)) / 1e9;
}

Json measure_optimizer(Rig& rig, Program program, Program exact, const RowOptions& options,
                       double memory_GBps) {
  Executable executable(rig, std::move(program));
  rig.job.set_phase("timing optimizer steps");
  const std::int64_t start_ns = now_ns();
  const Json first_step = conditions_under_load(executable, kComputeAlone);
  const double left_s = options.seconds / 5 - max_over_ranks(rig.job, seconds_since(start_ns));
  const std::size_t warmup = 1 + time_steps(executable, 0, options.warmup - 1, left_s).size();
  const std::vector<double> times = time_steps(executable, 3, options.steps, options.seconds);
  const bool finite = sum_over_ranks(rig.job, executable.count_wrong()) == 0;

  Executable reference(rig, std::move(exact));
  for (std::size_t step = 0; step < warmup + times.size(); ++step) reference.run_untimed();
  const std::vector<double> expected = reference.read(reference.program().view("parameters"));
  const std::vector<double> found =
      executable.read(executable.program().view("parameters").slice(0, std::ssize(expected)));
  double error = 0;
  for (std::size_t i = 0; i < found.size(); ++i)
    error =
        std::max(error, std::abs(found[i] - expected[i]) / std::max(1.0, std::abs(expected[i])));

  const double GBps = traffic_bytes(executable.program()) / median(times) / 1e9;
  return {{"step_s", median(times)},
          {"steps", times.size()},
          {"warmup", warmup},
          {"peak_bytes", executable.memory().arena_bytes},
          {"GBps", GBps},
          {"bandwidth_share", GBps / memory_GBps},
          {"max_rel_error", finite ? Json(error) : Json()},
          {"finite", finite},
          {"error", nullptr},
          {"conditions", first_step}};
}

Json failed_optimizer_row(const std::string& error) {
  Json row;
  for (const char* key : {"step_s", "steps", "warmup", "peak_bytes", "GBps", "bandwidth_share",
                          "max_rel_error", "finite"})
    row[key] = nullptr;
  row["error"] = error;
  return row;
}

void judge_losses(std::vector<Json>& forms, DType dtype) {
  const double tolerance = (is_half(dtype) ? 4 : 64) * epsilon_of(dtype);
  std::vector<double> first;
  for (Json& form : forms) {
    const std::vector<double> losses = form["losses"];
    const bool finite =
        std::all_of(losses.begin(), losses.end(), [](double loss) { return std::isfinite(loss); });
    if (finite && first.empty()) first = losses;
    const auto close = [&](double a, double b) {
      return std::abs(a - b) <= tolerance * std::abs(b);
    };
    form["finite"] = finite;
    form["tolerance"] = tolerance;
    form["agrees"] =
        finite ? Json(std::equal(losses.begin(), losses.end(), first.begin(), close)) : Json();
  }
  const auto finite = [](const Json& form) { return form["finite"] == true; };
  if (std::count_if(forms.begin(), forms.end(), finite) == 1)
    (*std::find_if(forms.begin(), forms.end(), finite))["agrees"] = nullptr;
}

}  // namespace overlap::profiler
