#include "launch/shared_flags.h"

#include "support/text.h"

namespace overlap::launch {

void declare_dtype(Flags& flags, std::optional<DType>& target, const std::string& default_text) {
  flags.add("--dtype", "TYPE", fmt::format("bf16, fp16, fp32 or fp64 ({})", default_text),
            [&target](const std::string& text) { target = parse_floating_dtype(text); });
}

void declare_imbalance(Flags& flags, std::optional<double>& target) {
  flags.real("--imbalance", "F", "all_to_all_v: the busiest rank receives F times the mean", target,
             1, 1 << 20);
}

collectives::Traffic imbalanced_traffic(double imbalance, const Group& group) {
  if (imbalance > group.size) {
    throw bad_input(
        "--imbalance is {}, but of {} ranks, one that receives everything has only {} times the "
        "mean.",
        imbalance, group.size, group.size);
  }
  return collectives::Traffic::imbalanced(imbalance);
}

void declare_settings(Flags& flags, profiler::Settings& target, bool backend_only) {
  flags.group = "Settings";
  for (const profiler::Knob& knob : profiler::knobs()) {
    if (backend_only && knob.of_run) continue;
    const std::vector<std::string> owners = profiler::backends_with(knob.key);
    if (!owners.empty() && knob.backend != owners[0]) continue;
    std::string help = (owners.empty() ? "" : join(owners, ", ") + ": ") + knob.help;
    if (!knob.choices.empty()) {
      help += fmt::format(": {} (default), {}", knob.choices[0],
                          join({knob.choices.begin() + 1, knob.choices.end()}, ", "));
    }
    const auto set = [&](const std::string& text) {
      knob.set(target, knob.choices.empty()
                           ? std::to_string(Flags::parse_integer(text, knob.flag(), 1, knob.most))
                       : knob.bare && text.empty()
                           ? knob.choices[1]
                           : knob.choices[choose(knob.flag(), text, knob.choices)]);
    };
    flags.add(knob.flag(), knob.choices.empty() ? "N" : "NAME", help, set,
              knob.bare ? Flag::Takes::optional : Flag::Takes::one);
  }
}

void GroupFlags::declare(Flags& flags) {
  flags.integer("--group-size", "Run the collective in groups of this many ranks, all at once",
                size, 2, 1 << 20);
  flags.add("--group-layout", "NAME",
            "consecutive (default), as tensor parallelism, or strided, as data parallelism",
            [this](const std::string& text) {
              strided = choose("group layout", text, {"consecutive", "strided"}) == 1;
            });
}

Group GroupFlags::resolve(Session& session) const {
  const Job& job = session.job;
  const auto group = Group::of(job.rank, job.size, size.value_or(job.size), strided);
  session.update(
      {{key_of(&results::Header::groups),
        encode(results::Groups{group.count, group.size, strided ? "strided" : "consecutive"})}});
  return group;
}

const collectives::Collective& find_collective(const std::string& name,
                                               const backends::Device& device) {
  const collectives::Collective& collective = collectives::find(name);
  if (!collective.backend.empty() && collective.backend != device.info().backend) {
    throw bad_input("the plug-in collective {} is for the {} back end, and this job runs on {}.",
                    collective.name, collective.backend, device.info().backend);
  }
  return collective;
}

}  // namespace overlap::launch
