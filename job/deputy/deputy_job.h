#pragma once

#include <mutex>

#include "job/deputy/channel.h"
#include "job/job.h"

namespace overlap {

/// The job as a Deputy's process sees it. Its rank watches it, and ends it.
class DeputyJob final : public Job {
 public:
  /// Whether a Deputy started this process.
  static bool is_wanted();
  DeputyJob();

  /// Answers each request. An AgreedError refuses that one, and any other error ends the deputies.
  [[noreturn]] void serve(const std::function<std::string(const std::string&)>& answer);

  void barrier() override { call(deputy::Kind::barrier); }
  std::string broadcast(std::string bytes, int root) override;
  std::vector<std::string> gather(std::string_view bytes) override;
  std::vector<std::string> share_on_host(std::string_view bytes) override;
  void max(std::span<double> values) override { reduce(deputy::Kind::max, values); }
  void sum(std::span<double> values) override { reduce(deputy::Kind::sum, values); }
  void send(int to, std::string_view bytes) override;
  std::string receive(int from) override;

  void set_subject(std::string /*subject*/) override {}
  void on_last_words(LastWords /*callback*/) override {}
  void set_phase(std::string /*phase*/) override {}
  void note_progress() override {}
  bool ending() const override { return false; }
  void announce(const Error& error) override { say(deputy::Kind::failure, {error.what()}); }

 private:
  void say(deputy::Kind kind, deputy::Parts parts);
  deputy::Parts hear();
  deputy::Parts call(deputy::Kind kind, deputy::Parts parts = {});
  void reduce(deputy::Kind kind, std::span<double> values);

  deputy::Channel channel_{Descriptor(STDIN_FILENO)};
  std::mutex saying_;
};

}  // namespace overlap
