// The stand-in for the driver's NVML, whose header is not part of every toolkit.

#include <cstdio>
#include <string_view>

#include "tests/standins/standin.h"

extern "C" {

int nvmlInit_v2() { return standin::fault("no_nvml") ? 9 : 0; }

int nvmlSystemGetDriverVersion(char* version, unsigned length) {
  std::snprintf(version, length, "0.0.0");
  return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, void** device) {
  static int handle = 0;
  *device = &handle;
  return std::string_view(address).starts_with("FFFF:") ? 0 : 6;
}

int nvmlDeviceGetClockInfo(void* /*device*/, int clock, unsigned* mhz) {
  *mhz = 1000 * clock;
  return 0;
}

int nvmlDeviceGetCurrentClocksEventReasons(void* /*device*/, unsigned long long* reasons) {
  standin::log("clocks read");
  *reasons = standin::fault("hot") ? 0x44 : 0x1;  // 0x1 is "idle", which is no throttle
  return 0;
}

}  // extern "C"
