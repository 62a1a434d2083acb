#include "profiler/bandwidth.h"

#include <algorithm>

#include "launch/measuring_command.h"
#include "launch/shared_flags.h"
#include "profiler/overlap.h"
#include "reports/formats/nccl_tests_table.h"
#include "support/text.h"
#include "workloads/gemm_stack.h"

namespace overlap::launch {
namespace {

class Bandwidth final : public MeasuringCommand {
  void declare_own(Flags& flags) override {
    flags.text("COLLECTIVE", "", "Our name or nccl-tests' (all_gather_perf); see `overlap list`",
               name_);
    flags.integer("-b,--minbytes,--min-bytes", "The smallest size (32M)", min_bytes_, 1, kMaxSize);
    flags.integer("-e,--maxbytes,--max-bytes", "The largest size (32M)", max_bytes_, 1, kMaxSize);
    flags.integer("-i,--stepbytes,--step-bytes", "Add this to get the next size (1M)",
                  sweep_.step_bytes, 1, kMaxSize);
    flags.integer("-f,--stepfactor,--step-factor", "Or multiply by this", sweep_.step_factor, 1,
                  4096);
    flags.integer("-n,--iters", "Timed calls (20)", options_.iterations, 1, 100'000'000);
    flags.integer("-w,--warmup-iters", "Calls before them (1)", options_.warmup, 0, 100'000'000);
    flags.integer("-c,--check", "Checked calls; 0 for none (1)", options_.checks, 0, 1'000'000);
    flags.add("-d,--datatype,--dtype", "TYPE",
              "float (default), half, bfloat16, double, an integer type, or all",
              [this](const std::string& text) {
                dtypes_ = text == "all" ? all_dtypes() : std::vector{parse_dtype(text)};
              });
    flags.add("-o,--op", "OP", "sum (default), prod, min, max, avg or all",
              [this](const std::string& text) {
                using enum ReduceOp;
                reductions_ = text == "all" ? std::vector{sum, prod, min, max, avg}
                                            : std::vector{parse_reduce_op(text)};
              });
    flags.add("-r,--root", "N", "The root rank (0), or all", [this](const std::string& text) {
      root_ = text == "all" ? -1 : Flags::parse_integer(text, "--root", -1, INT32_MAX);
    });
    flags.add("-a,--average", "N", "Whose time: 0 rank 0's, 1 the mean (default), 2 least, 3 most",
              [this](const std::string& text) {
                options_.average =
                    static_cast<profiler::Average>(Flags::parse_integer(text, "--average", 0, 3));
              });
    for (const char* names : {"-g,--ngpus", "-t,--nthreads"}) {
      flags.add(names, "1", "Only 1: start a rank per GPU", [names](const std::string& text) {
        if (text != "1")
          throw bad_input("{} can only be 1. Start a rank per GPU, as with --ranks {}.",
                          Flags::long_name(names), printable(text));
      });
    }
    groups_.declare(flags);
  }

  void set_aside(Flags& flags) override {
    flags.set_aside({"--ngpus", "--nthreads", "--threads", "--verbose"});
  }

  MpiJob::Callers mpi_callers() const override { return MpiJob::Callers::main_thread; }

  void plan(Session& session) override {
    require_peers(session);
    collective_ = &find_collective(name_, *session.device);
    group_ = groups_.resolve(session);
    if (root_ >= group_.size)
      throw bad_input("--root is {}, but the ranks are 0 to {}.", root_, group_.size - 1);
    // Where only one end is given, the other's default gives way to it.
    sweep_.min_bytes =
        min_bytes_.value_or(std::min(sweep_.min_bytes, max_bytes_.value_or(kMaxSize)));
    sweep_.max_bytes = max_bytes_.value_or(std::max(sweep_.max_bytes, sweep_.min_bytes));
    if (!collective_->reduces) reductions_ = {ReduceOp::sum};
    const bool every_root = collective_->rooted && root_ < 0;
    for (const DType dtype : dtypes_) {
      for (const ReduceOp reduction : reductions_) {
        for (const std::int64_t bytes : sweep_.sizes()) {
          for (int root = 0; root < (every_root ? group_.size : 1); ++root) {
            auto message = profiler::message_for(
                group_, dtype,
                profiler::nccl_tests_count(bytes, dtype, group_.size, collective_->sharded));
            message.reduction = reduction;
            message.root = std::max(root, root_);
            rows_.push_back(message);
          }
        }
      }
    }
    const auto largest = profiler::message_for(group_, DType::uint8,
                                               collective_->fit(sweep_.max_bytes, group_.size));
    profiler::require_memory(
        session.job, *session.device,
        profiler::reserved_bytes(workloads::collective_calls(*collective_, largest, 1),
                                 session.device->info()),
        "Lower -e.");
    if (!collective_->flat_form.empty()) {
      session.notice(
          fmt::format("{} is PyTorch's form over a list of tensors, so its time includes the "
                      "copies. nccl-tests measures {}.",
                      collective_->name, collective_->flat_form));
    }
    session.update({{key_of(&results::Header::sweep),
                     encode(results::Sweep{collective_->name, sweep_.min_bytes, sweep_.max_bytes,
                                           sweep_.step_bytes, sweep_.step_factor, options_.warmup,
                                           options_.iterations, options_.checks})}});
  }

  Exit measure(Session& session) override {
    profiler::Rig rig(session.job, *session.device, group_, {},
                      /*alone=*/true);
    const BandwidthUnit& unit = console_->options.unit;
    session.write_files([&](auto&, const Json& document) {
      console_->begin_answer(reports::nccl_tests_header(results::Launch(document), unit));
    });
    for (const collectives::Message& row : rows_) {
      const std::string size = format_bytes(row.count * size_of(row.dtype));
      session.start_case(collective_->name + ", " + size, &row - rows_.data(), rows_.size());
      const auto half = [&](bool in_place) {
        collectives::Message message = row;
        message.in_place = in_place;
        return profiler::measure_bandwidth(session, rig, *collective_, message, sweep_, options_,
                                           in_place && row.count == rows_.back().count);
      };
      const results::BandwidthCase out_of_place = half(false);
      console_->begin_answer(reports::nccl_tests_row(out_of_place, half(true), unit));
    }
    return Exit::done;
  }

  std::string name_;
  std::optional<std::int64_t> min_bytes_, max_bytes_;
  profiler::SizeSweep sweep_;
  profiler::BandwidthOptions options_;
  std::vector<DType> dtypes_{DType::fp32};
  std::vector<ReduceOp> reductions_{ReduceOp::sum};
  int root_ = 0;
  GroupFlags groups_;

  const collectives::Collective* collective_ = nullptr;
  Group group_;
  std::vector<collectives::Message> rows_;
};

const bool kBandwidth = add_command<Bandwidth>(
    "bandwidth", 2, "Sweep a collective's sizes, with nccl-tests' flags and table",
    "mpirun -n 8 overlap bandwidth all_reduce -b 8 -e 1G -f 2");

}  // namespace
}  // namespace overlap::launch
