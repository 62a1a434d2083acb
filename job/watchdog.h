#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <thread>

#include "job/diagnosis.h"
#include "job/job.h"
#include "job/launcher.h"
#include "job/mailbox.h"

namespace overlap {

/// A thread in each rank that ends the job on a time-out, a signal or one rank's failure.
///
/// The watchdogs then hold a roll call through mailboxes of their own. Rank 0 collects the
/// answers and gives the one message; the last rank stands in where rank 0 is the silent one.
class Watchdog {
 public:
  using LastWords = Job::LastWords;

  Watchdog(Launcher launcher, double timeout_s);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

  /// Finds the other ranks' watchdogs; every rank calls it. Where it cannot, it leaves a notice.
  /// `hosts` is needed on the first and the last rank.
  void connect(Job& job, std::vector<std::string> hosts);
  void disconnect();

  void on_last_words(LastWords callback);
  /// What the job is working on, such as "all_reduce, 16 MiB".
  void set_subject(std::string subject);
  void set_advice_for_hang(std::string advice);
  void set_phase(std::string phase);
  void note_progress() { progress_.store(true, std::memory_order_relaxed); }
  void note_meeting() { meetings_.fetch_add(1, std::memory_order_relaxed); }
  void announce(const std::string& failure);
  bool ending() const { return ending_; }

 private:
  enum Tag { kHello, kWelcome, kReport, kRollCall, kVerdict };

  void watch();
  bool collects() const { return rank_ == 0 || rank_ == size_ - 1; }
  void ask_who_is_alive();
  bool shown_alive(int rank) const;
  double roll_call_window_s(std::int64_t start_ns) const;
  RankReport own_report(double stalled_s) const;
  std::optional<Mailbox::Letter> next_letter();
  [[noreturn]] void end_alone(const RankReport& own);
  [[noreturn]] void end_together(const RankReport& own, std::optional<Mailbox::Letter> letter);
  void speak_last(const std::string& verdict, bool aloud, bool rank_lost = false);
  [[noreturn]] void leave(const std::string& verdict, bool speak, bool abort_others = false);

  const Launcher launcher_;
  const double timeout_s_;
  const double roll_call_s_;
  std::atomic<bool> progress_ = false;
  std::atomic<bool> ending_ = false;
  std::atomic<std::int64_t> meetings_ = 0;

  std::mutex mutex_;  // guards the rest
  bool stopping_ = false;
  bool finished_ = false;  // a launcher then signals only because another rank has left first
  std::optional<Mailbox> mailbox_;
  int rank_ = 0;
  int size_ = 1;
  std::vector<std::string> hosts_;
  std::map<int, std::int64_t> last_heard_ns_;  // by rank
  std::string phase_ = "waiting for all ranks to start";
  std::string subject_;
  std::string advice_for_hang_;
  std::string failure_;
  LastWords last_words_;
  std::thread thread_;
};

}  // namespace overlap
