#pragma once

#include "planner/costs/hardware.h"
#include "results/overlap_case.h"

/// A profile's GEMM rates, from what `run` timed on the user's own GPUs.
namespace overlap::planner {

/// `run`'s GEMMs by themselves, on the slowest rank.
struct GemmMeasurement {
  std::string device, dtype;
  Count seq_len, d_model, d_out, layers;
  Seconds time_s;
  OVERLAP_KEYS(device, dtype, seq_len, d_model, d_out, layers, time_s)
};

/// Those in 16 bits that had a whole GPU.
std::vector<GemmMeasurement> gemms_in(const std::vector<results::Launch>& launches);

/// Scales all rates of arithmetic so that the cost model gives the measured times, where they are
/// from the profile's kind of GPU. The profile's assumptions say what was taken, or why nothing
/// was.
void learn_gemms(Hardware& hardware, const std::vector<GemmMeasurement>& measured);

}  // namespace overlap::planner
