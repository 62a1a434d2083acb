#pragma once

#include <cupti.h>

#include <string>

#include "backends/recorder.h"

namespace overlap::cuda {

/// CUPTI's activity records, from construction to `finish`. A process can have only one at a time.
class CuptiSession {
 public:
  /// Throws where CUPTI is missing or held by another tool.
  CuptiSession();
  CuptiSession(const CuptiSession&) = delete;
  CuptiSession& operator=(const CuptiSession&) = delete;
  ~CuptiSession();

  /// What this thread launches between these two carries `tag`.
  void push(std::int64_t tag);
  void pop();

  /// The tagged work. Streams must be idle.
  backends::Recording finish();

 private:
  void release();

  CUpti_SubscriberHandle subscriber_ = nullptr;
  std::int64_t to_host_clock_ns_ = 0;
  bool failed_ = false;
};

std::string cupti_version();

}  // namespace overlap::cuda
