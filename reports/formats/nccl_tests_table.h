#pragma once

#include "reports/report.h"
#include "results/bandwidth_case.h"

/// `bandwidth` on a terminal, in nccl-tests' layout. It is the header, the rows and a footer, so a
/// sweep can print each row as it is measured.
namespace overlap::reports {

/// nccl-tests' name for the program, where it has one that measures the same thing.
std::string program_name(const results::Launch& launch);

std::string nccl_tests_header(const results::Launch& launch, const BandwidthUnit& unit);
/// Either half may be blank.
std::string nccl_tests_row(const results::BandwidthCase& out_of_place,
                           const results::BandwidthCase& in_place, const BandwidthUnit& unit);

/// All of it. The Report's answer and `closing` follow the table, as comments.
std::string to_nccl_tests(const results::Launch& launch, const Report& report,
                          const std::vector<Line>& closing, const BandwidthUnit& unit);

}  // namespace overlap::reports
