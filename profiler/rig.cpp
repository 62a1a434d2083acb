#include "profiler/rig.h"

#include "profiler/settings.h"

namespace overlap::profiler {

std::shared_ptr<backends::Communicator>& Communicators::for_settings(const Settings& settings) {
  const Settings own = communicator_settings(settings);
  for (auto& [key, communicator] : all_) {
    if (key == own) return communicator;
  }
  return all_.emplace_back(own, nullptr).second;
}

Rig::Rig(Job& ranks, backends::Device& own, const Group& members, const Settings& chosen,
         bool alone, Communicators* kept)
    : job(ranks), device(own), group(members), settings(chosen), alone_(alone), kept_(kept) {
  agree(job, [&] {
    gate_ = device.make_gate();
    for (const StreamId id : {StreamId::compute, StreamId::comm}) {
      streams_[static_cast<int>(id)] = device.make_stream({id, settings, alone});
    }
  });
}

backends::Communicator& Rig::communicator() {
  if (!communicator_) {
    const Phase phase(*this, "connecting the ranks");
    if (kept_ != nullptr) communicator_ = kept_->for_settings(settings);
    if (!communicator_) communicator_ = device.make_communicator(group, settings, alone_);
    if (kept_ != nullptr) kept_->for_settings(settings) = communicator_;
    if (!alone_) gate_->align_with(group);
  }
  return *communicator_;
}

void Rig::synchronize() {
  for (const auto& stream : streams_) stream->synchronize();
  job.note_progress();
}

Phase::Phase(Rig& rig, const std::string& name) : rig_(rig) {
  rig.job.set_phase(name);
  rig.device.push_range(name);
}

Phase::~Phase() { rig_.device.pop_range(); }

}  // namespace overlap::profiler
