#include "workloads/optimizer.h"

#include "launch/measuring_command.h"
#include "profiler/optimizer_row.h"
#include "profiler/step.h"
#include "reports/optimizer_sheets.h"
#include "reports/workbook.h"
#include "results/outputs.h"
#include "support/text.h"
#include "support/whole_file.h"

namespace overlap::launch {
namespace {

class Optimizer final : public MeasuringCommand {
  void declare_own(Flags& flags) override {
    const auto list = [&](const char* name, const char* help, Flags::Setter set) {
      flags.add(name, "NAME", help, std::move(set), Flag::Takes::list);
    };
    list("--optimizer", "adagrad, adamw (the default two), adam, sgd", [this](auto& text) {
      optimizers_.push_back(choose("optimizer", text, workloads::optimizer_names()));
    });
    list("--variant", "for-loop, foreach, fused (all)", [this](auto& text) {
      variants_.push_back(choose("variant", text, workloads::variant_names()));
    });
    list("--dtype", "fp16, fp32, fp64, bf16 (all)",
         [this](auto& text) { dtypes_.push_back(parse_floating_dtype(text)); });
    flags.add(
        "--shape", "SHAPE", "Repeatable (50257x768, 2048x2048, 768x3072, 4096)",
        [this](auto& text) { shapes_.push_back(parse_shape(text, "--shape")); },
        Flag::Takes::repeated);
    flags.integer("--tensors", "Tensors of that shape (10)", tensors_, 1, 10'000);
    flags.real("--lr", "RATE", "Learning rate (0.01)", lr_, 0, 100);
    flags.integer("--warmup", "Steps before any is timed (10)", options_.warmup, 1, 100'000);
    flags.integer("--steps", "Timed steps (100)", options_.steps, 1, 100'000);
    flags.real("--max-seconds", "SECONDS", "Cuts a row's steps short, down to 3 (2)",
               options_.seconds, 0, 1e6);
    flags.toggle("--check", "In place of timing, train a small network with each form", check_);
    flags.add(
        "--xlsx", "FILE", "Write a workbook (benchmark_results.xlsx, in the launch's folder)",
        [this](auto& text) { workbook_ = text; }, Flag::Takes::optional);
  }

  void plan(Session& session) override {
    session.from_first_rank([&] {
      if (workbook_ && !workbook_->empty()) {
        results::require_replaceable(*workbook_, results::Output::xlsx);
        require_writable(*workbook_);
      }
      return "";
    });
    if (optimizers_.empty())
      optimizers_ = {static_cast<std::size_t>(op::Optimizer::adagrad),
                     static_cast<std::size_t>(op::Optimizer::adamw)};
    if (variants_.empty()) variants_ = {0, 1, 2};
    if (dtypes_.empty()) dtypes_ = {DType::fp16, DType::fp32, DType::fp64, DType::bf16};
    if (shapes_.empty())
      shapes_ = {{"50257x768", 50257 * 768},
                 {"2048x2048", 2048 * 2048},
                 {"768x3072", 768 * 3072},
                 {"4096", 4096}};
    if (workbook_) reports::require_workbooks();
    if (check_ && workbook_)
      throw bad_input("--check times nothing, so there is nothing for --xlsx.");
    for (const Shape& shape : shapes_)
      checked_product({shape.count, tensors_}, "--shape times --tensors");
  }

  Exit measure(Session& session) override {
    profiler::Rig rig(session.job, *session.device, Group::whole(session.job));
    if (!check_) {
      const std::int64_t count = std::min(session.device->info().is_host ? 64 * kMiB : 256 * kMiB,
                                          session.device->free_bytes() / 16);
      memory_GBps_ = profiler::measure_memory_bandwidth(rig, workloads::stream_add(count));
      session.set("memory_GBps", memory_GBps_);
    }
    for (const std::size_t optimizer : optimizers_) {
      op::Hyper hyper = workloads::default_hyper(static_cast<op::Optimizer>(optimizer));
      hyper.lr = lr_;
      for (const DType dtype : dtypes_)
        check_ ? check(session, rig, hyper, dtype) : time(session, rig, hyper, dtype);
    }
    if (done_ > 0 && failed_ == done_)
      session.fail_at_end("every row failed. The last: " + last_failure_);
    if (workbook_) {
      session.write_files([&](const std::filesystem::path& folder, const Json& document) {
        reports::write_optimizer_workbook(workbook_->empty() ? folder / "benchmark_results.xlsx"
                                                             : std::filesystem::path(*workbook_),
                                          document);
      });
    }
    return Exit::done;
  }

  static Json keys(const op::Hyper& hyper, std::size_t variant, DType dtype,
                   const std::string& shape) {
    return {{"optimizer", workloads::optimizer_names()[static_cast<int>(hyper.optimizer)]},
            {"variant", workloads::variant_names()[variant]},
            {"dtype", name_of(dtype)},
            {"shape", shape}};
  }

  void time(Session& session, profiler::Rig& rig, const op::Hyper& hyper, DType dtype) {
    for (const Shape& shape : shapes_) {
      for (const std::size_t variant : variants_) {
        Json result = keys(hyper, variant, dtype, shape.text);
        const std::string label =
            join({result["optimizer"], result["variant"], result["dtype"], shape.text}, " ");
        session.start_case(label, done_++,
                           optimizers_.size() * dtypes_.size() * shapes_.size() * variants_.size());
        const profiler::Phase range(rig, label);
        result["tensors"] = tensors_;
        try {
          Program program;
          agree(session.job, [&] {
            program = workloads::optimizer_step(
                {hyper, static_cast<workloads::Variant>(variant), dtype, shape.count, tensors_});
          });
          profiler::require_memory(session.job, *session.device,
                                   profiler::reserved_bytes(program, session.device->info()),
                                   "Lower --tensors.");
          const Program exact =
              workloads::optimizer_step({hyper, workloads::Variant::fused, DType::fp64,
                                         std::min<std::int64_t>(shape.count, 65536)});
          result.update(
              profiler::measure_optimizer(rig, std::move(program), exact, options_, memory_GBps_));
        } catch (const AgreedError& error) {
          last_failure_ = error.what();
          ++failed_;
          result.update(profiler::failed_optimizer_row(last_failure_));
        }
        session.add_case(std::move(result));
      }
    }
  }

  void check(Session& session, profiler::Rig& rig, const op::Hyper& hyper, DType dtype) {
    std::vector<Json> forms;
    for (const std::size_t variant : variants_) {
      profiler::Executable executable(
          rig,
          workloads::small_network_step(hyper, static_cast<workloads::Variant>(variant), dtype));
      forms.push_back(keys(hyper, variant, dtype, "Linear-ReLU-Linear"));
      forms.back().update(profiler::failed_optimizer_row(""));
      forms.back().update({{"error", nullptr}, {"losses", profiler::train(executable, 5)}});
    }
    profiler::judge_losses(forms, dtype);
    for (Json& form : forms) {
      if (form["agrees"] == false)
        session.fail_at_end(
            "the optimizer's forms give different finite losses, so one of them is wrong, or --lr "
            "is so large that training amplifies rounding.");
      session.add_case(std::move(form));
    }
  }

  std::vector<std::size_t> optimizers_, variants_;
  std::vector<DType> dtypes_;
  std::vector<Shape> shapes_;
  std::int64_t tensors_ = 10;
  double lr_ = 0.01;
  profiler::RowOptions options_;
  bool check_ = false;
  std::optional<std::string> workbook_;
  double memory_GBps_ = 0;
  std::size_t done_ = 0, failed_ = 0;
  std::string last_failure_;
};

const bool kOptimizer = add_command<Optimizer>(
    "optimizer", 13, "Time optimizers as for-loop, foreach and fused",
    "overlap optimizer --optimizer adamw --dtype bf16,fp32 --shape 768x3072 --xlsx");

}  // namespace
}  // namespace overlap::launch
