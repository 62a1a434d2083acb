#pragma once

#include <mpi.h>

#include "job/job.h"
#include "job/watchdog.h"

namespace overlap {

/// The job over MPI, under a watchdog from before MPI starts until after it has ended.
class MpiJob final : public Job {
 public:
  /// Which threads call MPI. Open MPI takes locks at every level but the first, which costs small
  /// messages a quarter of their speed, and at the last it drops a UCX that lacks thread support.
  enum class Callers {
    main_thread = MPI_THREAD_SINGLE,
    one_at_a_time = MPI_THREAD_SERIALIZED,
    any = MPI_THREAD_MULTIPLE,
  };

  MpiJob(const Launcher& launcher, double timeout, Callers callers = Callers::one_at_a_time);
  MpiJob(const MpiJob&) = delete;
  MpiJob& operator=(const MpiJob&) = delete;
  ~MpiJob() override;

  void set_advice_for_hang(std::string advice) override {
    watchdog_.set_advice_for_hang(std::move(advice));
  }
  void set_subject(std::string subject) override { watchdog_.set_subject(std::move(subject)); }
  void on_last_words(LastWords callback) override { watchdog_.on_last_words(std::move(callback)); }
  static std::string library_version();

  void barrier() override;
  std::string broadcast(std::string bytes, int root) override;
  std::vector<std::string> gather(std::string_view bytes) override { return gather_to(0, bytes); }
  std::vector<std::string> share_on_host(std::string_view bytes) override;
  void max(std::span<double> values) override { reduce(values, MPI_MAX); }
  void sum(std::span<double> values) override { reduce(values, MPI_SUM); }
  void send(int to, std::string_view bytes) override;
  std::string receive(int from) override;

  void set_phase(std::string phase) override { watchdog_.set_phase(std::move(phase)); }
  void note_progress() override { watchdog_.note_progress(); }
  bool ending() const override { return watchdog_.ending(); }
  void announce(const Error& error) override { watchdog_.announce(error.what()); }

 private:
  void check(int status);
  void reduce(std::span<double> values, MPI_Op op);
  std::vector<std::string> gather_to(int root, std::string_view bytes);
  /// `exchange` fills the joined bytes of all ranks, given each one's length and offset.
  template <class Exchange>
  std::vector<std::string> collect(const std::vector<int>& lengths, Exchange exchange);

  Watchdog watchdog_;
  MPI_Comm all_ = MPI_COMM_NULL;
  MPI_Comm on_host_ = MPI_COMM_NULL;
};

}  // namespace overlap
