#include "backends/cpu/communicator.h"

#include <sched.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "backends/cpu/mpi_types.h"
#include "backends/cpu/reductions.h"
#include "backends/plugins.h"
#include "support/clock.h"
#include "support/units.h"

namespace overlap::cpu {
namespace {

using backends::CommCall;
using op::Primitive;

/// MPI counts in int, and a count that wraps can succeed with the wrong data. Larger messages go in
/// pieces. Tests lower the limit, to reach that path with small ones.
std::int64_t piece_limit() {
  const char* given = std::getenv("OVERLAP_MPI_MAX_COUNT");
  if (given == nullptr) return kGiB;
  return std::clamp(parse_size(given, "OVERLAP_MPI_MAX_COUNT"), std::int64_t{1}, kGiB);
}

class MpiCommunicator final : public backends::Communicator {
 public:
  MpiCommunicator(Shared& shared, const Group& group, Wait wait)
      : shared_(shared), group_(group), wait_(wait) {
    check_mpi(MPI_Comm_split(MPI_COMM_WORLD, group.index, group.rank, &comm_));
  }
  ~MpiCommunicator() override { MPI_Comm_free(&comm_); }

  backends::Prepared prepare(const CommCall& call, backends::Stream& /*stream*/) override {
    if (call.plugin != nullptr) return prepare_plugin(call);
    const Transfer transfer{call, mpi_type(call.dtype), mpi_op(call.dtype, call.reduction),
                            size_of(call.dtype), call.count / group_.size};
    if (call.primitive == Primitive::reduce_scatter && wait_ != Wait::blocking)
      incoming_.resize(4 * kMiB);
    if (call.splits.uneven()) requests_.reserve(2 * (group_.size + call.count / limit_));
    // Only adaptive waiting asks whether compute is running.
    if (!call.concurrent && wait_ != Wait::adaptive) return [this, transfer] { run(transfer); };
    if (!call.concurrent) {
      return [this, transfer] {
        const Shared::Pause not_computing(shared_);
        run(transfer);
      };
    }
    if (wait_ == Wait::blocking || (call.primitive == Primitive::sendrecv && call.in_place))
      throw bad_input("a blocking MPI call would stop this step's other streams. Change --wait.");
    return [this, transfer] {
      const Shared::Pause not_computing(shared_);
      turn_ = std::unique_lock(shared_.mpi);
      run(transfer);
      turn_ = {};
    };
  }

 private:
  struct Transfer : CommCall {
    MPI_Datatype type;
    MPI_Op op;
    std::int64_t element_bytes;
    std::int64_t shard;

    std::byte* from_shard(int rank) const { return from + rank * shard * element_bytes; }
    std::byte* to_shard(int rank) const { return to + rank * shard * element_bytes; }
  };

  void wait_for(MPI_Request* requests, int count) const {
    if (wait_ == Wait::blocking)
      return check_mpi(MPI_Waitall(count, requests, MPI_STATUSES_IGNORE));
    const std::int64_t start_ns = now_ns();
    for (unsigned poll = 1;; ++poll) {
      int done = 0;
      check_mpi(MPI_Testall(count, requests, &done, MPI_STATUSES_IGNORE));
      if (done != 0) return;
      if (turn_.mutex() != nullptr) turn_.unlock();
      if (wait_ == Wait::yield || turn_.mutex() != nullptr) sched_yield();
      // Spinning would take half of a core that compute shares; sleeping while compute is idle
      // would make the collective look slow alone, and so flatter the overlap.
      if (wait_ == Wait::adaptive && poll % 4 == 0 && shared_.computing > 0) {
        // Each waking costs compute some time, so the longer the call has taken, the longer the
        // nap.
        const auto nap_ns =
            std::clamp<std::int64_t>((now_ns() - start_ns) / 32, 200'000, 1'000'000);
        std::this_thread::sleep_for(std::chrono::nanoseconds(nap_ns));
      }
      if (turn_.mutex() != nullptr) turn_.lock();
    }
  }

  /// Makes one MPI collective call, in its blocking or its non-blocking form.
  template <class Blocking, class NonBlocking, class... Arguments>
  void call(Blocking blocking, NonBlocking non_blocking, Arguments... arguments) const {
    if (wait_ == Wait::blocking) return check_mpi(blocking(arguments..., comm_));
    MPI_Request request = MPI_REQUEST_NULL;
    check_mpi(non_blocking(arguments..., comm_, &request));
    wait_for(&request, 1);
  }

  /// Calls `f(byte offset, count)` for each piece of `count` elements.
  template <class F>
  void in_pieces(const Transfer& t, std::int64_t count, F f) const {
    for (std::int64_t first = 0; first < count; first += limit_) {
      f(first * t.element_bytes, static_cast<int>(std::min(limit_, count - first)));
    }
  }

  void average(const Transfer& t, std::int64_t count) const {
    if (t.reduction == ReduceOp::avg) divide(t.dtype, t.to, count, group_.size);
  }

  void reduce_to(const Transfer& t, int root, std::byte* from, std::int64_t count) const {
    const bool mine = root == group_.rank;
    in_pieces(t, count, [&](std::int64_t at, int n) {
      call(MPI_Reduce, MPI_Ireduce, mine && t.in_place ? MPI_IN_PLACE : from + at,
           mine ? t.to + at : nullptr, n, t.type, t.op, root);
    });
    if (mine) average(t, count);
  }

  void broadcast_from(const Transfer& t, int root, std::byte* to, std::int64_t count) const {
    const bool mine = root == group_.rank;
    in_pieces(t, count, [&](std::int64_t at, int n) {
      call(MPI_Bcast, MPI_Ibcast, (mine ? t.from : to) + at, n, t.type, root);
    });
    if (mine && !t.in_place) std::memcpy(to, t.from, count * t.element_bytes);
  }

  /// Sends to one rank while receiving from another. Either may be MPI_PROC_NULL.
  void exchange(const Transfer& t, std::byte* from, int destination, std::byte* to, int source,
                std::int64_t count) const {
    in_pieces(t, count, [&](std::int64_t at, int n) {
      if (from == to && destination == group_.rank) return;
      if (from == to && destination != MPI_PROC_NULL && source != MPI_PROC_NULL) {
        return check_mpi(MPI_Sendrecv_replace(to + at, n, t.type, destination, 0, source, 0, comm_,
                                              MPI_STATUS_IGNORE));
      }
      std::array<MPI_Request, 2> requests{};
      requests.fill(MPI_REQUEST_NULL);
      if (source != MPI_PROC_NULL)
        check_mpi(MPI_Irecv(to + at, n, t.type, source, 0, comm_, &requests[0]));
      if (destination != MPI_PROC_NULL)
        check_mpi(MPI_Isend(from + at, n, t.type, destination, 0, comm_, &requests[1]));
      wait_for(requests.data(), 2);
    });
  }

  /// A sharded collective too large for one call, a rank at a time.
  void run_by_rank(const Transfer& t) const {
    const int me = group_.rank;
    for (int rank = 0; rank < group_.size; ++rank) {
      const int root_if_mine = rank == me ? t.root : MPI_PROC_NULL;
      const int rank_if_root = me == t.root ? rank : MPI_PROC_NULL;
      if (t.primitive == Primitive::all_gather) {
        broadcast_from(t, rank, t.to_shard(rank), t.shard);
      } else if (t.primitive == Primitive::reduce_scatter) {
        reduce_to(t, rank, t.from_shard(rank), t.shard);
      } else if (t.primitive == Primitive::gather) {
        exchange(t, t.from, root_if_mine, t.to_shard(rank), rank_if_root, t.shard);
      } else if (t.primitive == Primitive::scatter) {
        exchange(t, t.from_shard(rank), rank_if_root, t.to, root_if_mine, t.shard);
      } else {
        const int peer = (rank - me + group_.size) % group_.size;  // its peer is this rank
        exchange(t, t.from_shard(peer), peer, t.to_shard(peer), peer, t.shard);
      }
    }
  }

  /// All at once, as MPI_Alltoallv does it, whose offsets end at 2^31.
  void exchange_uneven(const Transfer& t) const {
    std::byte *from = t.from, *to = t.to;
    requests_.clear();
    for (int peer = 0; peer < group_.size; ++peer) {
      in_pieces(t, t.splits.received[peer], [&](std::int64_t at, int n) {
        check_mpi(MPI_Irecv(to + at, n, t.type, peer, 0, comm_, &requests_.emplace_back()));
      });
      to += t.splits.received[peer] * t.element_bytes;
    }
    for (int peer = 0; peer < group_.size; ++peer) {
      in_pieces(t, t.splits.sent[peer], [&](std::int64_t at, int n) {
        check_mpi(MPI_Isend(from + at, n, t.type, peer, 0, comm_, &requests_.emplace_back()));
      });
      from += t.splits.sent[peer] * t.element_bytes;
    }
    wait_for(requests_.data(), static_cast<int>(requests_.size()));
  }

  /// Open MPI's non-blocking form reduces to one rank and scatters from there, which on two ranks
  /// moves half as much again as a ring. This moves a ring's bytes, as its blocking form does.
  void reduce_scatter_in_pairs(const Transfer& t) const {
    const int me = group_.rank, size = group_.size;
    const std::int64_t piece = std::ssize(incoming_) / t.element_bytes;
    if (!t.in_place) std::memcpy(t.to, t.from_shard(me), t.shard * t.element_bytes);
    for (int apart = 1; apart < size; ++apart) {
      const int destination = (me + apart) % size, source = (me + size - apart) % size;
      for (std::int64_t first = 0; first < t.shard; first += piece) {
        const std::int64_t at = first * t.element_bytes, count = std::min(piece, t.shard - first);
        exchange(t, t.from_shard(destination) + at, destination, incoming_.data(), source, count);
        check_mpi(
            MPI_Reduce_local(incoming_.data(), t.to + at, static_cast<int>(count), t.type, t.op));
      }
    }
    average(t, t.shard);
  }

  void run_sharded(const Transfer& t) const {
    const int n = static_cast<int>(t.shard);
    void* const from = t.in_place ? MPI_IN_PLACE : t.from;
    const bool root_in_place = t.in_place && t.root == group_.rank;
    if (t.primitive == Primitive::all_gather) {
      call(MPI_Allgather, MPI_Iallgather, from, n, t.type, t.to, n, t.type);
    } else if (t.primitive == Primitive::all_to_all) {
      call(MPI_Alltoall, MPI_Ialltoall, from, n, t.type, t.to, n, t.type);
    } else if (t.primitive == Primitive::gather) {
      call(MPI_Gather, MPI_Igather, root_in_place ? MPI_IN_PLACE : t.from, n, t.type, t.to, n,
           t.type, t.root);
    } else if (t.primitive == Primitive::scatter) {
      call(MPI_Scatter, MPI_Iscatter, t.from, n, t.type, root_in_place ? MPI_IN_PLACE : t.to, n,
           t.type, t.root);
    } else if (wait_ != Wait::blocking) {
      reduce_scatter_in_pairs(t);
    } else {
      // MPI_Reduce_scatter_block reduces to one rank and scatters from there, which moves more
      // than it must. In place, MPI leaves the result at the front, and NCCL at the rank's shard.
      std::fill(shard_counts_.begin(), shard_counts_.end(), n);
      check_mpi(MPI_Reduce_scatter(from, t.in_place ? t.from : t.to, shard_counts_.data(), t.type,
                                   t.op, comm_));
      if (t.in_place && t.to != t.from) std::memcpy(t.to, t.from, t.shard * t.element_bytes);
      average(t, t.shard);
    }
  }

  void run(const Transfer& t) const {
    switch (t.primitive) {
      case Primitive::all_reduce:
        in_pieces(t, t.count, [&](std::int64_t at, int n) {
          call(MPI_Allreduce, MPI_Iallreduce, t.in_place ? MPI_IN_PLACE : t.from + at, t.to + at, n,
               t.type, t.op);
        });
        return average(t, t.count);
      case Primitive::reduce:
        return reduce_to(t, t.root, t.from, t.count);
      case Primitive::broadcast:
        return broadcast_from(t, t.root, t.to, t.count);
      case Primitive::sendrecv:
        return exchange(t, t.from,
                        t.sends ? t.destination(group_.rank, group_.size) : MPI_PROC_NULL, t.to,
                        t.receives ? t.source(group_.rank, group_.size) : MPI_PROC_NULL, t.count);
      default:
        if (t.splits.uneven()) return exchange_uneven(t);
        return t.count > limit_ || t.count == 0 ? run_by_rank(t) : run_sharded(t);
    }
  }

  /// Exceptions must not cross the plug-in's frames.
  template <class F>
  static int status_of(F f) {
    try {
      f();
      return 0;
    } catch (const Error&) {
      return 1;
    }
  }

  backends::Prepared prepare_plugin(const CommCall& call) {
    overlap_call arguments = backends::plugin_arguments(call, group_);
    arguments.communicator = &comm_;
    arguments.internal = this;
    arguments.wait = [](const overlap_call* own, void* requests, int count) {
      const auto* self = static_cast<const MpiCommunicator*>(own->internal);
      return status_of([&] { self->wait_for(static_cast<MPI_Request*>(requests), count); });
    };
    arguments.reduce = [](const overlap_call* own, const void* from, void* into,
                          std::int64_t count) {
      const auto dtype = static_cast<DType>(own->dtype);
      const Transfer t{{},
                       mpi_type(dtype),
                       mpi_op(dtype, static_cast<ReduceOp>(own->reduction)),
                       own->element_bytes};
      return status_of([&] {
        static_cast<const MpiCommunicator*>(own->internal)
            ->in_pieces(t, count, [&](std::int64_t at, int n) {
              check_mpi(MPI_Reduce_local(static_cast<const char*>(from) + at,
                                         static_cast<char*>(into) + at, n, t.type, t.op));
            });
      });
    };
    return [this, call, arguments] {
      const Shared::Pause not_computing(shared_);
      backends::run_plugin(call, arguments);
    };
  }

  Shared& shared_;
  Group group_;
  Wait wait_;
  std::int64_t limit_ = piece_limit();
  mutable std::vector<int> shard_counts_ = std::vector<int>(group_.size);
  mutable std::vector<std::byte> incoming_;
  mutable std::vector<MPI_Request> requests_;
  MPI_Comm comm_ = MPI_COMM_NULL;
  /// Where several streams communicate, they take turns in MPI, and give way between polls.
  mutable std::unique_lock<std::mutex> turn_;
};

}  // namespace

std::unique_ptr<backends::Communicator> make_mpi_communicator(Shared& shared, const Group& group,
                                                              Wait wait) {
  return std::make_unique<MpiCommunicator>(shared, group, wait);
}

}  // namespace overlap::cpu
