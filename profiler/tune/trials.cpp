#include "profiler/tune/trials.h"

#include "profiler/conditions.h"

namespace overlap::profiler {
namespace {

struct OwnTrial final : Trial {
  Rig rig;
  Executable executable;

  OwnTrial(Session& session, const Group& group, const Settings& settings, Program program,
           int warmup, Communicators& kept)
      : rig(session.job, *session.device, group, settings, Streams::together, &kept),
        executable(rig, std::move(program)) {
    rig.job.set_phase("trying a setting");
    // NCCL refuses a setting that it cannot follow only here, and on every rank.
    agree(rig.job, [&] { executable.run_untimed(); });
    executable.capture_graphs();
    wrong = std::llround(sum_over_ranks(rig.job, executable.count_wrong()));
    for (int i = 0; i < warmup; ++i) executable.run_timed(kBoth);
  }

  double sample() override { return slowest_rank(rig.job, executable.run_timed(kBoth)).both_s(); }
};

class DeputysTrial final : public Trial {
 public:
  DeputysTrial(Deputy& deputy, int number, Json start) : deputy_(deputy), number_(number) {
    wrong = ask("start", std::move(start));
  }
  DeputysTrial(const DeputysTrial&) = delete;
  DeputysTrial& operator=(const DeputysTrial&) = delete;

  ~DeputysTrial() override {
    if (std::uncaught_exceptions() > 0) return;  // the other ranks may not be here
    try {
      ask("drop");
    } catch (const std::exception&) {
      return;  // the deputy says it again, if it is needed again
    }
  }

  double sample() override { return ask("sample"); }

 private:
  Json ask(const char* verb, Json request = Json::object()) {
    request["verb"] = verb;
    request["trial"] = number_;
    return Json::parse(deputy_.ask(compact_json(request)));
  }

  Deputy& deputy_;
  int number_;
};

}  // namespace

bool Trials::needs_deputy(const Settings& settings) const {
  return settings_where(&Knob::of_process, settings) !=
         settings_where(&Knob::of_process, task_.base);
}

std::unique_ptr<Trial> Trials::start(std::size_t item, const Settings& settings, int warmup,
                                     bool in_deputy) {
  if (in_deputy) {
    session_.job.set_phase("trying a setting in a second process");
    return std::make_unique<DeputysTrial>(
        deputy_for(settings), ++started_,
        Json{{"item", item}, {"settings", settings.changed}, {"warmup", warmup}});
  }
  Program program;
  agree(session_.job, [&] { program = task_.cases.at(item).program(settings); });
  auto trial = std::make_unique<OwnTrial>(session_, task_.group, settings, std::move(program),
                                          warmup, kept_);
  if (!conditions_) conditions_ = conditions_under_load(trial->executable, kBoth);
  return trial;
}

void Trials::make_room(std::size_t item) {
  const backends::DeviceInfo& device = session_.device->info();
  const std::int64_t needed =
      2 * (reserved_bytes(task_.cases.at(item).program(task_.base), device) + device.comm_bytes);
  if (max_over_ranks(session_.job, needed - session_.device->free_bytes()) <= 0) return;
  kept_.clear();
  end_deputies();
}

Deputy& Trials::deputy_for(const Settings& settings) {
  const Settings own = settings_where(&Knob::of_process, settings);
  deputies_.remove_if([](const auto& entry) { return entry.second.worth_replacing(); });
  for (auto& [key, deputy] : deputies_) {
    if (key == own) return deputy;
  }
  return deputies_
      .emplace_back(std::piecewise_construct, std::tie(own),
                    std::tie(session_.job, session_.arguments))
      .second;
}

std::string Trials::answer(const std::string& request) {
  const Json asked = Json::parse(request);
  const int number = asked["trial"];
  if (asked["verb"] == "sample") return Json(held_.at(number)->sample()).dump();
  if (asked["verb"] == "drop") return std::to_string(held_.erase(number));
  const Settings settings{asked["settings"].get<decltype(Settings::changed)>()};
  held_[number] = start(asked["item"], settings, asked["warmup"], false);
  return std::to_string(held_[number]->wrong);
}

}  // namespace overlap::profiler
