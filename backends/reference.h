#pragma once

#include <vector>

#include "backends/calls.h"
#include "program/program.h"

/// The plainest way to do a Program's work: on the host, in order, with no library. Back ends are
/// checked against it.
namespace overlap::backends {

void run_plainly(const LocalCall& call);

/// Every buffer's values after `setup` and one iteration. The Program must not communicate.
std::vector<std::vector<double>> reference_values(const Program& program);

/// The root of the squared error, relative to the expected values.
double relative_error(const std::vector<double>& found, const std::vector<double>& expected);
/// The largest such error with which a back end conforms.
double reference_tolerance(DType dtype);

std::vector<double> to_doubles(DType dtype, const std::vector<std::byte>& bytes);
std::vector<std::byte> from_doubles(DType dtype, const std::vector<double>& values);

}  // namespace overlap::backends
