#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>
#include <vector>

#include "hangs/dumps/values.h"

/// One rank's dump of PyTorch's Flight Recorder, in the same terms for every version and back end.
namespace overlap::hangs {

inline constexpr int kMostRanks = 1 << 20;

/// What many calls have in common.
struct Description {
  std::string op;        ///< by PyTorch's public name
  std::string tensors;   ///< for people: "2048x5120 BFloat16"
  std::string compared;  ///< what of them all ranks must agree on
  std::string line;      ///< of the job's own code, with its callers
  int self = -1;         ///< of a send or a receive, within the group
  int peer = -1;
  /// No rank can finish it before all have issued it. A broadcast's root can.
  bool needs_all = false;
  std::uint64_t place_hash = 0;  ///< of `op` and `line`
  std::uint64_t size_hash = 0;   ///< of `compared`

  bool is_message() const { return peer >= 0; }
};

using Ranks = std::vector<int>;

/// Holds once what all of a job's dumps repeat. Any thread may call it.
class SharedTables {
 public:
  const Description* description(Description made);
  /// From "[0, 1, 2]". Null where that lists no rank.
  const Ranks* ranks(std::string_view list);

 private:
  std::mutex mutex_;
  std::unordered_map<std::string, Description> descriptions_;
  std::map<std::string, Ranks, std::less<>> ranks_;
};

enum class CallState : std::uint8_t {
  issued,
  started,  ///< on the device, which is only recorded with TORCH_NCCL_ENABLE_TIMING
  finished,
  ended,  ///< gloo says no more of a call that is over, whether it finished or failed
};

struct Call {
  std::int64_t issued_ns = 0;
  const Description* what = nullptr;
  std::uint32_t number = 0;   ///< the same in the calls that belong together, once a Job is made
  std::uint32_t channel = 0;  ///< in the Job
  std::uint16_t group = 0;    ///< in the Dump
  CallState state = CallState::issued;
  bool joins_previous = false;  ///< in one batch_isend_irecv

  bool is_open() const { return state < CallState::finished; }
};

struct DumpGroup {
  std::string name;  ///< the same on all its ranks, unlike its pg_id
  std::string description;
  const Ranks* ranks = nullptr;
  bool on_host = false;  ///< as gloo's are
  bool has_messages = false;
  /// Before PyTorch 2.6, sends and receives could use up the numbers of collectives.
  bool numbers_differ = false;
  std::int64_t last_in_entries = -1;  ///< the number of its last collective
  std::int64_t last_enqueued = -1;    ///< from pg_status, where it may be that of a message
  std::int64_t timeout_ns = 0;
};

struct Dump {
  std::string file;
  int rank = -1;
  std::string host;
  std::int64_t written_ns = 0;  ///< the file's time, so not before the dump was taken
  int least_world_size = 0;
  std::vector<DumpGroup> groups;
  std::vector<Call> calls;
  bool is_cut = false;
  bool shows_position = true;   ///< it says which of the rank's calls are open
  bool is_from_start = false;   ///< it has every call that the rank has made
  bool is_only_open = false;    ///< finished calls were left out
  std::size_t after_gap = 0;    ///< then, the first call after the last that was left out
  bool hides_messages = false;  ///< gloo has counted sends or receives, which it does not record
  bool is_of_messages = false;  ///< no file, but those sends and receives as `record` counts them
};

/// Throws where it is no dump, or breaks a limit. One that is cut short is read as far as it goes.
Dump read_dump(std::string_view bytes, SharedTables& tables);

/// "train.py:88 in step, from train.py:120 in main": the innermost frames that are not PyTorch's
/// or Python's.
std::string own_lines(Value frames);
bool is_library_file(std::string_view file);

}  // namespace overlap::hangs
