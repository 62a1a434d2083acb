// The stand-in for CUPTI. Records are delivered only at a flush, shuffled, in several buffers.

#include <cupti.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <random>
#include <set>
#include <utility>
#include <vector>

#include "support/clock.h"
#include "tests/standins/standin.h"

using namespace standin;

namespace {

#if CUPTI_API_VERSION >= 130000
using KernelActivity = CUpti_ActivityKernel10;
using CopyActivity = CUpti_ActivityMemcpy6;
#else
using KernelActivity = CUpti_ActivityKernel9;
using CopyActivity = CUpti_ActivityMemcpy5;
#endif

std::mutex records_mutex;
std::vector<std::string> records;
std::set<std::string> kernel_names;  // records point into it
std::set<CUpti_ActivityKind> enabled;
std::vector<std::pair<CUpti_ExternalCorrelationKind, std::uint64_t>> external_ids;
std::set<std::string> set_up;  // the kernels that it has seen since it was last started
bool subscribed = false;
std::uint32_t last_correlation = 0;
std::size_t dropped_records = 0;
CUpti_BuffersCallbackRequestFunc request_buffer = nullptr;
CUpti_BuffersCallbackCompleteFunc complete_buffer = nullptr;

std::uint64_t wall_clock() { return static_cast<std::uint64_t>(overlap::unix_time_ns()); }

std::size_t size_of_record(CUpti_ActivityKind kind) {
  const std::size_t bytes = kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL ? sizeof(KernelActivity)
                            : kind == CUPTI_ACTIVITY_KIND_MEMCPY          ? sizeof(CopyActivity)
                            : kind == CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION
                                ? sizeof(CUpti_ActivityExternalCorrelation)
                                : sizeof(CUpti_ActivityAPI);
  return (bytes + 7) / 8 * 8;
}

template <class Record>
void keep(const Record& record) {
  std::string bytes(reinterpret_cast<const char*>(&record), sizeof record);
  bytes.resize(size_of_record(record.kind));
  const std::scoped_lock lock(records_mutex);
  records.push_back(std::move(bytes));
}

template <class Record>
std::function<void()> timed(Record record, const Work& work, std::uint32_t correlation) {
  if (!enabled.contains(record.kind)) return work.run;
  record.correlationId = correlation;
  return [record, run = work.run]() mutable {
    record.start = wall_clock();
    run();
    record.end = wall_clock();
    if (fault("stretched_times")) record.end += 20 * (record.end - record.start) + 1'000'000'000;
    if (fault("lost_times")) record.start = record.end = 0;
    keep(record);
  };
}

std::function<void()> observe(const Work& work) {
  const std::uint32_t correlation = ++last_correlation;
  if (subscribed && set_up.insert(work.name).second)
    require_open_gate("CUPTI's first sight of " + work.name);
  // A launch is tied to an external id only where its kind of API call is being recorded.
  const auto api = work.kind == Work::Kind::driver_kernel ? CUPTI_ACTIVITY_KIND_DRIVER
                                                          : CUPTI_ACTIVITY_KIND_RUNTIME;
  if (enabled.contains(api)) {
    keep(CUpti_ActivityAPI{
        .kind = api, .start = wall_clock(), .end = wall_clock(), .correlationId = correlation});
    if (enabled.contains(CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION) && !external_ids.empty()) {
      keep(CUpti_ActivityExternalCorrelation{CUPTI_ACTIVITY_KIND_EXTERNAL_CORRELATION,
                                             external_ids.back().first, external_ids.back().second,
                                             correlation});
    }
  }
  if (work.kind == Work::Kind::copy)
    return timed(CopyActivity{.kind = CUPTI_ACTIVITY_KIND_MEMCPY}, work, correlation);
  KernelActivity kernel{.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL};
  kernel.name = kernel_names.insert(work.name).first->c_str();
  kernel.gridX = work.ctas;
  kernel.gridY = kernel.gridZ = kernel.blockX = kernel.blockY = kernel.blockZ = 1;
  return timed(kernel, work, correlation);
}

}  // namespace

CUptiResult cuptiGetVersion(uint32_t* version) {
  *version = CUPTI_API_VERSION;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetResultString(CUptiResult /*result*/, const char** str) {
  *str = "CUPTI_ERROR_UNKNOWN";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetCallbackName(CUpti_CallbackDomain domain, uint32_t /*cbid*/,
                                 const char** name) {
  *name = domain == CUPTI_CB_DOMAIN_DRIVER_API ? "cuLaunchKernelEx" : "cudaLaunchKernel_v7000";
  return CUPTI_SUCCESS;
}

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle* subscriber, CUpti_CallbackFunc /*callback*/,
                           void* /*userdata*/) {
  if (subscribed || fault("cupti_held")) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  subscribed = true;
  set_up.clear();
  standin::log("CUPTI attached");  // and only cuptiFinalize would detach it
  *subscriber = reinterpret_cast<CUpti_SubscriberHandle>(&subscribed);
  set_observer(observe);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle /*subscriber*/) {
  require(std::exchange(subscribed, false), "cuptiUnsubscribe with no subscriber");
  require(external_ids.empty(), "an external correlation id was never popped");
  return CUPTI_SUCCESS;
}

CUptiResult cuptiGetTimestamp(uint64_t* timestamp) {
  *timestamp = wall_clock();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc funcBufferRequested,
                                           CUpti_BuffersCallbackCompleteFunc funcBufferCompleted) {
  request_buffer = funcBufferRequested;
  complete_buffer = funcBufferCompleted;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind kind) {
  require(subscribed, "activity without cuptiSubscribe would disturb another tool");
  require(kind != CUPTI_ACTIVITY_KIND_KERNEL, "CUPTI_ACTIVITY_KIND_KERNEL serialises kernels");
  enabled.insert(kind);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityDisable(CUpti_ActivityKind kind) {
  enabled.erase(kind);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPushExternalCorrelationId(CUpti_ExternalCorrelationKind kind,
                                                   uint64_t id) {
  external_ids.emplace_back(kind, id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityPopExternalCorrelationId(CUpti_ExternalCorrelationKind /*kind*/,
                                                  uint64_t* lastId) {
  if (external_ids.empty()) return CUPTI_ERROR_QUEUE_EMPTY;
  *lastId = external_ids.back().second;
  external_ids.pop_back();
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityFlushAll(uint32_t flag) {
  if (flag != CUPTI_ACTIVITY_FLAG_FLUSH_FORCED) return CUPTI_SUCCESS;  // no buffer is full yet
  const std::scoped_lock lock(records_mutex);
  std::shuffle(records.begin(), records.end(), std::minstd_rand(records.size()));
  if (fault("dropped_records"))
    records.resize(records.size() - (dropped_records = (records.size() + 1) / 2));
  while (!records.empty()) {
    std::uint8_t* buffer = nullptr;
    std::size_t size = 0;
    std::size_t most = 0;
    request_buffer(&buffer, &size, &most);
    require(buffer != nullptr && reinterpret_cast<std::uintptr_t>(buffer) % 8 == 0,
            "CUPTI's buffers must be aligned to 8 bytes");
    std::size_t used = 0;
    for (const std::size_t keep_back = records.size() / 2;
         records.size() > keep_back && used + records.back().size() <= size; records.pop_back()) {
      used += records.back().copy(reinterpret_cast<char*>(buffer) + used, size - used);
    }
    complete_buffer(nullptr, 0, buffer, size, used);
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNumDroppedRecords(CUcontext /*context*/, uint32_t /*streamId*/,
                                              size_t* dropped) {
  *dropped = std::exchange(dropped_records, 0);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t validBufferSizeBytes,
                                       CUpti_Activity** record) {
  std::uint8_t* next = *record == nullptr ? buffer
                                          : reinterpret_cast<std::uint8_t*>(*record) +
                                                size_of_record((*record)->kind);
  if (next >= buffer + validBufferSizeBytes) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(next);
  return CUPTI_SUCCESS;
}
