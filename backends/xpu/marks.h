#pragma once

#include <sycl/sycl.hpp>

namespace overlap::xpu {

/// In order, and with times for its marks. Errors in the background are thrown by `wait_and_throw`.
inline sycl::queue make_queue(const sycl::device& device, bool high_priority = false) {
  namespace property = sycl::property::queue;
  const auto rethrow = [](const sycl::exception_list& errors) {
    for (const std::exception_ptr& error : errors) std::rethrow_exception(error);
  };
  if (!high_priority)
    return sycl::queue(device, rethrow, {property::in_order(), property::enable_profiling()});
  return sycl::queue(device, rethrow,
                     {property::in_order(), property::enable_profiling(),
                      sycl::ext::oneapi::property::queue::priority_high()});
}

/// The point behind what the queue has been given so far.
inline sycl::event mark(sycl::queue& queue) {
  return sycl::ext::oneapi::experimental::submit_profiling_tag(queue);
}

/// When the device passed a mark, on its own clock.
inline std::int64_t passed_ns(const sycl::event& mark) {
  return static_cast<std::int64_t>(
      mark.get_profiling_info<sycl::info::event_profiling::command_end>());
}

}  // namespace overlap::xpu
