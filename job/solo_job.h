#pragma once

#include <stdexcept>

#include "job/job.h"

namespace overlap {

/// One process with no MPI and no device, so with nothing to wait for and nothing to watch.
class SoloJob final : public Job {
 public:
  void barrier() override {}
  std::string broadcast(std::string bytes, int /*root*/) override { return bytes; }
  std::vector<std::string> gather(std::string_view bytes) override { return {std::string(bytes)}; }
  std::vector<std::string> share_on_host(std::string_view bytes) override { return gather(bytes); }
  void max(std::span<double> /*values*/) override {}
  void sum(std::span<double> /*values*/) override {}
  void send(int /*to*/, std::string_view /*bytes*/) override {
    throw std::logic_error("no other rank");
  }
  std::string receive(int /*from*/) override { throw std::logic_error("no other rank"); }
  void set_phase(std::string /*phase*/) override {}
  void note_progress() override {}
  bool ending() const override { return false; }
  void announce(const Error& error) override { throw error; }
  void set_subject(std::string /*subject*/) override {}
  void on_last_words(LastWords /*callback*/) override {}
};

}  // namespace overlap
