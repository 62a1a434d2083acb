#include "launch/local_links.h"

#include <map>

#include "launch/overlap_flags.h"
#include "results/load.h"

namespace overlap::launch {

Json measure_links(Session& session, profiler::Rig& rig, const Program& step) {
  const bool on_cpu = session.device->info().is_host;
  std::map<op::Primitive, View> largest;
  for (const Op& op : step.ops) {
    const op::Communicate* call = op.communication();
    if (call == nullptr || call->bytes() <= largest[call->primitive].bytes()) continue;
    largest[call->primitive] = call->from.count > call->to.count ? call->from : call->to;
  }
  Json cases = Json::array();
  for (const auto& [primitive, view] : largest) {
    const collectives::Collective& collective = collectives::of(primitive);
    const std::int64_t most = std::min(view.count, on_cpu ? 4 * kMiB : 64 * kMiB);
    for (const std::int64_t count : {most / 8, most}) {
      const OverlapCase item{{view.dtype, on_cpu ? 256 : 4096, on_cpu ? 512 : 4096, 3},
                             &collective,
                             message_for(rig.group, view.dtype,
                                         collective.fit(count + rig.group.size, rig.group.size))};
      session.progress("timing " + item.label());
      profiler::Executable executable(rig, item.program({}));
      const profiler::OverlapResult result = profiler::measure_overlap(
          executable, item.subject({}, *session.device),
          {.warmup = 1, .active = 0, .stopping = {.rounds = 5}}, [](int) {});
      session.note_wrong(result.wrong);
      cases.push_back(result.figures);
    }
  }
  const auto hosts =
      static_cast<std::size_t>(sum_over_ranks(session.job, session.job.local_rank == 0 ? 1 : 0));
  const Json document{{"environment",
                       {{"backend", session.device->info().backend},
                        {"ranks", session.job.size},
                        {"hosts", std::vector<std::string>(hosts)}}},
                      {"cases", cases}};
  return Json::parse(session.job.broadcast(compact_json(document), 0));
}

std::vector<Json> load_link_results(Session& session, const std::vector<std::string>& paths,
                                    const std::string& collective) {
  const auto load = [&] {
    const results::Loaded loaded = results::load_results(paths, collective);
    for (const std::string& notice : loaded.notices) session.notice(notice);
    return compact_json(loaded.launches);
  };
  return Json::parse(session.from_first_rank(load)).get<std::vector<Json>>();
}

}  // namespace overlap::launch
