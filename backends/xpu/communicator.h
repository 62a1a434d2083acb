#pragma once

#include <sycl/sycl.hpp>

#include "backends/device.h"

namespace overlap::xpu {

/// Every rank of the job calls it.
std::unique_ptr<backends::Communicator> make_ccl_communicator(Job& job, const Group& group,
                                                              const sycl::queue& any_queue);

std::string oneccl_version();

}  // namespace overlap::xpu
