#pragma once

#include <list>

#include "job/deputy/deputy.h"
#include "profiler/overlap.h"
#include "profiler/settings.h"

namespace overlap::profiler {

/// One candidate, set up and warm.
class Trial {
 public:
  virtual ~Trial() = default;
  /// One time together, of the slowest rank.
  virtual double sample() = 0;

  std::int64_t wrong = 0;
};

/// What a search is for, as a rank and its deputies all know it from the same arguments.
struct TuneTask {
  const Group& group;
  const Settings& base;
  const std::vector<OverlapCase>& cases;
};

/// Sets candidates up: in this process, or in a deputy's where a library reads a setting only once.
class Trials {
 public:
  Trials(Session& session, const TuneTask& task) : session_(session), task_(task) {}

  /// Whether this process, which has the task's own settings, cannot have these.
  bool needs_deputy(const Settings& settings) const;
  /// Throws an AgreedError where the settings cannot run.
  std::unique_ptr<Trial> start(std::size_t item, const Settings& settings, int warmup,
                               bool in_deputy);
  /// Under the load of the first trial in this process.
  const std::optional<results::Conditions>& conditions() const { return conditions_; }
  /// Drops the communicators that were kept for later trials, if two would not fit beside them.
  void make_room(std::size_t item);
  /// And with them any trial that an error left there.
  void end_deputies() { deputies_.clear(); }

  /// The deputy's side of `start`, and of what it returns.
  std::string answer(const std::string& request);

 private:
  Deputy& deputy_for(const Settings& settings);

  Session& session_;
  const TuneTask task_;
  Communicators kept_;
  std::optional<results::Conditions> conditions_;
  std::list<std::pair<Settings, Deputy>> deputies_;
  std::map<int, std::unique_ptr<Trial>> held_;  // by a deputy, under the numbers that its rank gave
  int started_ = 0;
};

}  // namespace overlap::profiler
