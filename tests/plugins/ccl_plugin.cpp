// A plug-in for the xpu back end: an all-reduce as a reduce and a broadcast, on the stream and the
// communicator that it is given.

#include <overlap/plugin.h>

#include <oneapi/ccl.hpp>

namespace {

const char* run(const overlap_call* call) {
  if (call->dtype != OVERLAP_FP32) return "it takes only fp32";
  const auto& comm = *static_cast<ccl::communicator*>(call->communicator);
  const auto& stream = *static_cast<ccl::stream*>(call->stream);
  const auto type = ccl::datatype::float32;
  try {
    ccl::reduce(call->send, call->scratch, call->count, type, ccl::reduction::sum, 0, comm, stream);
    ccl::broadcast(call->scratch, call->receive, call->count, type, 0, comm, stream);
  } catch (const ccl::exception&) {
    return "oneCCL failed";
  }
  return nullptr;
}

}  // namespace

const overlap_plugin* overlap_plugin_entry() {
  static const overlap_collective collective{
      "two_step", nullptr, "all_reduce", "xpu", [](int64_t bytes, int32_t) { return bytes; }, run};
  static const overlap_plugin plugin{OVERLAP_PLUGIN_VERSION, 1, &collective};
  return &plugin;
}
