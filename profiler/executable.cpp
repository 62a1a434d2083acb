#include "profiler/executable.h"

#include <algorithm>

#include "backends/reference.h"
#include "profiler/fused_attention.h"
#include "program/dependencies.h"
#include "support/clock.h"
#include "support/text.h"
#include "support/units.h"

namespace overlap::profiler {

namespace {

/// A launch that fails on one rank leaves the others waiting in work that is in flight, and
/// unwinding would wait for that too. Only a refusal, which all ranks get, may be thrown.
template <class F>
void launch_or_fail(Job& job, F launch) {
  try {
    launch();
  } catch (const Error& error) {
    if (error.status() == Exit::bad_input) throw;
    job.fail(error);
  }
}

}  // namespace

Executable::Executable(Rig& rig, Program program)
    : rig_(rig), program_(std::move(program)), plan_(plan_memory(program_)) {
  const auto communicates = [](const Op& op) { return op.communication() != nullptr; };
  for (const Op& op : program_.ops) takes_whole(rig, op);  // its check needs the memory first
  const std::int64_t bytes = plan_.arena_bytes + kBufferAlignment;
  if (std::any_of(program_.ops.begin(), program_.ops.end(), communicates))
    arena_ = rig.communicator().allocate_registered(bytes);

  const Phase phase(rig, "allocating and preparing");
  agree(rig.job, [&] {
    if (!arena_) arena_ = rig.device.allocate(bytes);
    for (const std::int64_t offset : plan_.offsets)
      addresses_.buffers.push_back(arena_.get() + offset);
    addresses_.wrong = reinterpret_cast<unsigned long long*>(arena_.get() + plan_.arena_bytes);
    setup_ = prepare(program_.setup, StreamId::compute);
    refresh_ = prepare(program_.refresh, StreamId::compute);
    checks_ = prepare(program_.checks, StreamId::compute);
    steps_ = prepare(program_.ops, std::nullopt);
    const std::vector<int> waits = cross_stream_waits(program_);
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      steps_[i].waits_for = waits[i];
      if (waits[i] != kNoOp) steps_[waits[i]].done = rig.device.make_event();
    }
    for (auto& end : ends_) end = rig.device.make_event();
  });
  reset();
}

std::vector<Executable::Step> Executable::prepare(const std::vector<Op>& ops,
                                                  std::optional<StreamId> stream) {
  std::vector<Step> steps;
  for (const Op& op : ops) {
    backends::Stream& target = rig_.stream(stream.value_or(op.stream));
    Step step{.stream = op.stream, .name = op.module + " " + op.name()};
    std::vector<backends::Prepared> calls;
    if (takes_whole(rig_, op)) {
      calls.push_back(target.prepare_whole(*backends::attention_call(op, addresses_)));
      step.calls = 4;  // such a kernel comes with helpers
    } else {
      for (const backends::Call& call : backends::lower(op, addresses_)) {
        const auto* shared = std::get_if<backends::CommCall>(&call);
        calls.push_back(shared ? rig_.communicator().prepare(*shared, target)
                               : target.prepare(std::get<backends::LocalCall>(call)));
        step.calls += shared ? rig_.communicator().weight(*shared) : 1;
      }
    }
    if (calls.size() == 1) {
      step.work = std::move(calls[0]);
    } else {
      step.work = [calls = std::move(calls)] {
        for (const backends::Prepared& call : calls) call();
      };
    }
    steps.push_back(std::move(step));
  }
  return steps;
}

void Executable::capture_graphs() {
  if (!rig_.stream(StreamId::compute).replays()) return;
  if (std::any_of(steps_.begin(), steps_.end(),
                  [](const Step& step) { return step.waits_for != kNoOp; }))
    throw std::logic_error("graphs of streams that wait for each other");
  const Phase phase(rig_, "capturing graphs");
  launch_or_fail(rig_.job, [&] {
    for (const Step& first : steps_) {
      const auto of_stream = [&](const Step& step) { return step.stream == first.stream; };
      if (std::any_of(graphs_.begin(), graphs_.end(), of_stream)) continue;
      const backends::Prepared all = [&] {
        for (const Step& step : steps_) {
          if (of_stream(step)) step.work();
        }
      };
      graphs_.push_back({rig_.stream(first.stream).capture(all), first.stream, "graph", 1});
    }
  });
  run_untimed();
}

void Executable::reset() {
  for (const Step& step : setup_) rig_.stream(StreamId::compute).launch(step.work, {});
  rig_.synchronize();
}

void Executable::refresh() {
  if (refresh_.empty()) return;
  for (const Step& step : refresh_) rig_.stream(StreamId::compute).launch(step.work, {});
  rig_.synchronize();
}

void Executable::issue(Repeats repeats, std::int64_t first_tag,
                       const std::function<void(const Step&)>& before) {
  const StreamId first = steps_.empty() ? StreamId::compute : steps_.front().stream;
  for (std::int64_t pass = 0; pass < std::max(repeats.compute, repeats.comm); ++pass) {
    for (std::size_t i = 0; i < iteration().size(); ++i) {
      const Step& step = iteration()[i];
      if (pass >= repeats.of(step.stream)) continue;
      before(step);
      backends::Stream& stream = rig_.stream(step.stream);
      if (step.waits_for != kNoOp && pass < repeats.of(steps_[step.waits_for].stream)) {
        stream.wait(*steps_[step.waits_for].done);
      }
      stream.launch(step.work, {first_tag == 0 ? 0 : first_tag + static_cast<std::int64_t>(i),
                                step.name.c_str()});
      if (step.done) stream.record(*step.done);
    }
    // A stream's end is marked at once, not after the other's repeats have been issued.
    // Where all streams share one queue, the one that was issued first must be marked first.
    for (const StreamId id :
         {first, first == StreamId::comm ? StreamId::compute : StreamId::comm}) {
      if (pass + 1 == repeats.of(id)) rig_.stream(id).record(*ends_[static_cast<int>(id)]);
    }
  }
}

void Executable::run_untimed(Repeats repeats, const std::function<void()>& meanwhile) {
  refresh();
  launch_or_fail(rig_.job, [&] { issue(repeats, 0, [](const Step&) {}); });
  if (meanwhile) meanwhile();
  rig_.synchronize();
}

Timing Executable::run_timed(Repeats repeats, std::int64_t first_tag) {
  refresh();
  Timing timing;
  backends::Gate& gate = rig_.gate();
  bool closed = true;
  const auto open = [&] {
    const std::int64_t arrived_ns = now_ns();
    rig_.job.barrier();
    timing.barrier_s = seconds_since(arrived_ns);
    gate.open();
    closed = false;
  };
  try {
    const auto leader = std::find_if(steps_.begin(), steps_.end(),
                                     [&](const Step& step) { return repeats.of(step.stream) > 0; });
    const bool comm_leads = leader != steps_.end() && leader->stream == StreamId::comm;
    gate.close(rig_.stream(comm_leads ? StreamId::comm : StreamId::compute),
               rig_.stream(comm_leads ? StreamId::compute : StreamId::comm));
    std::int64_t queued = 0;
    issue(repeats, first_tag, [&](const Step& step) {
      queued += step.calls;
      if (closed && queued > gate.capacity()) open();
    });
    if (closed) open();
  } catch (const std::exception& exception) {
    // Work is in flight and the other ranks are waiting for it, so there is no way back.
    gate.open();
    rig_.job.fail(as_error(exception));
  }
  rig_.synchronize();
  if (repeats.compute > 0) timing.compute_s = ends_[0]->seconds_since(gate.start());
  if (repeats.comm > 0) timing.comm_s = ends_[1]->seconds_since(gate.start());
  return timing;
}

double Executable::run_back_to_back(std::int64_t count) {
  backends::Stream& stream = rig_.stream(steps_.front().stream);
  rig_.job.barrier();
  const std::int64_t start_ns = now_ns();
  launch_or_fail(rig_.job, [&] {
    for (std::int64_t i = 0; i < count; ++i) stream.launch(steps_[i % steps_.size()].work, {});
  });
  stream.synchronize();
  return seconds_since(start_ns);
}

std::int64_t Executable::count_wrong(Repeats ran) {
  unsigned long long wrong = 0;
  rig_.device.transfer(addresses_.wrong, &wrong, sizeof wrong);
  for (const Step& step : checks_) {
    if (ran.of(step.stream) > 0) rig_.stream(StreamId::compute).launch(step.work, {});
  }
  rig_.synchronize();
  rig_.device.transfer(&wrong, addresses_.wrong, sizeof wrong);
  return static_cast<std::int64_t>(wrong);
}

std::vector<double> Executable::read(const View& view) {
  std::vector<std::byte> bytes(view.bytes());
  rig_.device.transfer(bytes.data(), addresses_.of(view), view.bytes());
  return backends::to_doubles(view.dtype, bytes);
}

void Executable::write(const View& view, const std::vector<double>& values) {
  if (std::ssize(values) != view.count) throw std::logic_error("values that do not fit their view");
  rig_.device.transfer(addresses_.of(view), backends::from_doubles(view.dtype, values).data(),
                       view.bytes());
}

std::int64_t workspace_bytes(const Program& program, const backends::DeviceInfo& device) {
  const auto multiplies = std::find_if(program.ops.begin(), program.ops.end(),
                                       [](const Op& op) { return op.flops() > 0; });
  if (multiplies == program.ops.end()) return 0;
  return device.workspace_bytes.at(static_cast<int>(multiplies->accesses()[0].view.dtype));
}

std::int64_t reserved_bytes(const Program& program, const backends::DeviceInfo& device) {
  return plan_memory(program).arena_bytes + workspace_bytes(program, device);
}

void require_memory(Job& job, backends::Device& device, std::int64_t bytes,
                    const std::string& advice) {
  // The rank with the least room speaks for all.
  const std::int64_t free = device.free_bytes();
  const std::int64_t library = device.info().comm_bytes;
  const auto shortage = static_cast<double>(bytes + library - free);
  const double worst = max_over_ranks(job, shortage);
  if (worst <= 0) return;
  const int speaker =
      -static_cast<int>(max_over_ranks(job, shortage == worst ? -job.rank : -job.size));
  const std::string message = fmt::format(
      "rank {} ({}) needs {}{} but {} {} free{}. {}", job.rank, printable(job.host),
      format_bytes(bytes),
      library > 0
          ? fmt::format(", and about {} for {},", format_bytes(library), device.info().comm_library)
          : "",
      device.info().is_host ? "its host has" : "its GPU has", format_bytes(free),
      device.info().is_host && job.local_size > 1 ? " for each of its ranks" : "", advice);
  throw AgreedError(Error(Exit::bad_input, job.broadcast(message, speaker)));
}

}  // namespace overlap::profiler
