#include <sys/mman.h>

#include <algorithm>
#include <catch2/catch.hpp>
#include <map>

#include "backends/loader.h"
#include "backends/lowering/lowering.h"
#include "collectives/collective.h"
#include "job/mpi_job.h"
#include "support/environment.h"
#include "support/process.h"
#include "support/units.h"
#include "tests/calls/recorder.h"

using namespace overlap;

namespace {

constexpr int kRanks = 3;
constexpr int kRoot = 1;

/// Addresses that can be written to, as a root copies its own part, but that all share 16 MiB.
class FoldedMemory {
 public:
  explicit FoldedMemory(std::int64_t bytes) : bytes_(round_up(bytes, kFold)) {
    const Descriptor file(memfd_create("folded", 0));
    REQUIRE(ftruncate(file.get(), kFold) == 0);
    void* const reserved =
        mmap(nullptr, bytes_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    REQUIRE(reserved != MAP_FAILED);
    start = static_cast<std::byte*>(reserved);
    for (std::int64_t at = 0; at < bytes_; at += kFold) {
      if (mmap(start + at, kFold, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file.get(), 0) ==
          MAP_FAILED)
        FAIL("cannot map");
    }
  }
  FoldedMemory(const FoldedMemory&) = delete;
  FoldedMemory& operator=(const FoldedMemory&) = delete;
  ~FoldedMemory() { munmap(start, bytes_); }

  std::byte* start = nullptr;

 private:
  static constexpr std::int64_t kFold = 16 * kMiB;
  std::int64_t bytes_;
};

/// The bytes that the ranges hold. None may be empty, lie outside the buffer, or meet another.
std::int64_t covered(std::vector<Recorded::Range> ranges, const std::byte* start,
                     std::int64_t bytes) {
  std::sort(ranges.begin(), ranges.end(), [](auto& a, auto& b) { return a.start < b.start; });
  std::int64_t sum = 0, end = 0;
  for (const Recorded::Range& range : ranges) {
    REQUIRE(range.bytes > 0);
    REQUIRE(range.start - start >= end);
    end = range.start - start + range.bytes;
    sum += range.bytes;
  }
  REQUIRE(end <= bytes);
  return sum;
}

/// What a rank gives and gets, in thirds of the message.
struct Thirds {
  int given, got;
};

Thirds thirds_of(const std::string& collective, bool root) {
  const std::map<std::string, Thirds> all{{"all_reduce", {3, 3}},
                                          {"all_gather", {1, 3}},
                                          {"all_gather_into_tensor", {1, 3}},
                                          {"reduce_scatter", {3, 1}},
                                          {"reduce_scatter_tensor", {3, 1}},
                                          {"all_to_all", {3, 3}},
                                          {"all_to_all_v", {3, 3}},
                                          {"broadcast", {root ? 3 : 0, 3}},
                                          {"reduce", {3, root ? 3 : 0}},
                                          {"gather", {1, root ? 3 : 0}},
                                          {"scatter", {root ? 3 : 0, 1}},
                                          {"sendrecv", {3, 3}}};
  return all.at(collective);
}

}  // namespace

TEST_CASE("every collective passes on all of a count beyond 2^31, and no more") {
  MpiJob job{Launcher::detect(), 280};
  const auto device = backends::open_device(job, variable("TEST_BACKEND"), {});
  const auto stream = device->make_stream({.alone = true});
  const FoldedMemory memory(96 * kGiB);
  // Beyond 2^31 only in all; and in each shard, with the whole beyond 2^32.
  for (const std::int64_t shard : {3 * kGiB / 4 + 5, 2 * kGiB + 5}) {
    for (const int rank : {kRoot, 2}) {
      const auto communicator =
          device->make_communicator({.rank = rank, .size = kRanks}, {}, false);
      for (const std::string& name : collectives::registry().names()) {
        CAPTURE(name, rank, shard);
        const collectives::Collective& collective = collectives::find(name);
        ProgramBuilder builder;
        collective.build(builder,
                         {.count = kRanks * shard, .rank = rank, .ranks = kRanks, .root = kRoot});
        const Program program = std::move(builder).finish();
        backends::Addresses addresses;
        std::byte* next = memory.start;
        for (const Buffer& buffer : program.buffers)
          addresses.buffers.push_back(std::exchange(next, next + buffer.bytes()));

        recording = {rank, kRanks};
        backends::CommCall sent;
        std::int64_t copied = 0;
        for (const Op& op : program.ops) {
          for (const backends::Call& call : backends::lower(op, addresses)) {
            if (const auto* local = std::get_if<backends::LocalCall>(&call)) {
              copied += std::get<backends::CopyCall>(*local).bytes;
            } else {
              sent = std::get<backends::CommCall>(call);
              communicator->prepare(sent, *stream)();
            }
          }
        }
        const std::int64_t third = 2 * shard;
        const auto [given, got] = thirds_of(name, rank == kRoot);
        // Under MPI a rank copies what it broadcasts to itself, with no call.
        const bool copies_own =
            device->info().is_host && (name == "broadcast" || name.starts_with("all_gather"));
        CHECK(covered(recording.read, sent.from, given * third) == given * third);
        CHECK(covered(recording.written, sent.to, got * third) ==
              (got - (copies_own ? given : 0)) * third);
        CHECK(copied == (collective.flat_form.empty() ? 0 : 3 * third));
      }
    }
  }
}
