#include <numeric>
#include <random>

#include "planner/checkpoints/rotor.h"
#include "tests/training/bench.h"
#include "tests/workloads/random_layouts.h"

namespace {

struct StepConfig {
  std::vector<double> losses, parameters, gradients;
};

StepConfig train(const workloads::Training& training, int steps) {
  profiler::Executable step(bench().context, workloads::training_step(training));
  std::vector<double> losses = profiler::train(step, steps);
  return {losses, step.read(step.program().view("parameters")),
          step.read(step.program().view("gradients"))};
}

/// Rotor's schedules for the least memory and for more, nested ones among them.
std::vector<Schedule> tight_schedules(int stages) {
  const planner::Rotor rotor(planner::Chain(stages, {1, 2, 1, 3, 1, 3, 5}), 40, 1);
  return {*rotor.schedule(*rotor.least_bytes()), *rotor.schedule(*rotor.least_bytes() + 4),
          planner::periodic_schedules(stages)[3]};
}

/// A rank's FSDP shards of the flat parameters of a whole model.
std::vector<double> shards_of(const std::vector<double>& whole, const workloads::Model& model,
                              int rank, int ranks) {
  std::vector<std::vector<double>> units(model.layers + 1);
  auto next = whole.begin();
  for (const workloads::Tensor& tensor : workloads::tensors_of(model)) {
    const auto end = next + round_up(tensor.count, workloads::FlatLayout::kAlignment);
    units[tensor.unit].insert(units[tensor.unit].end(), std::exchange(next, end), end);
  }
  std::vector<double> own;
  for (std::vector<double>& unit : units) {
    const std::int64_t shard = round_up(ceil_div(std::ssize(unit), ranks), 8);
    unit.resize(shard * ranks);
    own.insert(own.end(), unit.begin() + rank * shard, unit.begin() + (rank + 1) * shard);
  }
  return own;
}

}  // namespace

TEST_CASE("the gradient is the slope of the loss, dropout included", "[one]") {
  std::mt19937 random(7);
  std::vector<workloads::Model> models = small_families(2);
  for (const workloads::Model& model : tiny_models()) models.push_back(model);
  for (const workloads::Model& model : models) {
    INFO(model.name);
    profiler::Executable step(bench().context, workloads::training_step(tiny_training(model)));
    const View parameters = step.program().view("parameters");
    std::vector<double> start = step.read(parameters);
    std::vector<double> direction(start.size());
    for (double& value : start) value += std::normal_distribution(0.0, 0.3)(random);
    for (double& value : direction) value = std::normal_distribution()(random);
    const auto loss_at = [&](double distance) {
      step.reset();
      std::vector<double> moved = start;
      for (std::size_t i = 0; i < moved.size(); ++i) moved[i] += distance * direction[i];
      step.write(parameters, moved);
      return profiler::train(step, 1)[0];
    };
    const double slope = (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6;
    loss_at(0);
    const std::vector<double> gradient = step.read(step.program().view("gradients"));
    CHECK(std::inner_product(gradient.begin(), gradient.end(), direction.begin(), 0.0) ==
          Approx(slope).epsilon(1e-6));
  }
}

TEST_CASE("a token's loss depends on no token before its window", "[one]") {
  // One layer, so the last token's gradient reaches only the embeddings within its window.
  workloads::Model model = workloads::llama_style("", 1, 16, 4, 2, 24, 11);
  model.windowed = {true};
  for (model.window = 1; model.window <= 7; ++model.window) {
    workloads::Training training = tiny_training(model);
    training.batch = 1;
    training.dropout = 0;
    profiler::Executable step(bench().context, workloads::training_step(training));
    const auto gradient_with = [&](double last_target) {
      step.reset();
      step.write(step.program().view("tokens"), {0, 1, 2, 3, 4, 5, 6});
      step.write(step.program().view("targets"), {1, 2, 3, 4, 5, 6, last_target});
      step.run_untimed();
      return step.read(step.program().view("gradients"));
    };
    const std::vector<double> one = gradient_with(7), other = gradient_with(8);
    for (std::int64_t token = 0; token < 7; ++token)
      CHECK((one[token * 16] != other[token * 16]) == (token >= 7 - model.window));
  }
}

TEST_CASE("dropout drops other elements at each step", "[one]") {
  workloads::Training training = tiny_training(tiny_models()[0]);
  training.hyper.lr = 0;
  const std::vector<double> dropped = train(training, 2).losses;
  training.dropout = 0;
  const std::vector<double> whole = train(training, 2).losses;
  CHECK(dropped[0] != dropped[1]);
  CHECK(whole[0] == whole[1]);
}

TEST_CASE("Adam's weight decay goes through the gradient, and AdamW's does not", "[one]") {
  for (const auto& [optimizer, expected] :
       {std::pair(op::Optimizer::adam, 2 - 0.1),
        std::pair(op::Optimizer::adamw, 2 * (1 - 0.1 * 0.25) + 0.1)}) {
    Program program = workloads::optimizer_step(
        {{optimizer, 0.1, 0.25, 0},
         GENERATE(workloads::Variant::for_loop, workloads::Variant::fused),
         DType::fp64,
         1});
    program.refresh.clear();
    profiler::Executable step(bench().context, std::move(program));
    step.write(step.program().view("parameters"), {2});
    step.write(step.program().view("gradients"), {-0.1});
    step.run_untimed();
    CHECK(step.read(step.program().view("parameters"))[0] == Approx(expected));
  }
}

TEST_CASE("checkpointing changes no bit of the loss or the gradients", "[one]") {
  for (const workloads::Model& model : tiny_models()) {
    workloads::Training training = tiny_training(model);
    training.dtype = GENERATE(DType::bf16, DType::fp64);
    training.accumulate = 2;
    const StepConfig plain = train(training, 2);
    for (const Schedule& schedule : tight_schedules(training.sublayers())) {
      REQUIRE(std::ssize(schedule) > 2 * training.sublayers());
      training.schedule = schedule;
      const StepConfig recomputed = train(training, 2);
      CHECK(recomputed.losses == plain.losses);
      CHECK(largest_difference(recomputed.gradients, plain.gradients) == 0);
    }
  }
}

TEST_CASE("several ranks end with the parameters of one rank on the whole batch", "[ranks]") {
  const Job& job = bench().job;
  const auto parallel = GENERATE(workloads::Parallel::ddp, workloads::Parallel::fsdp);
  const int accumulate = GENERATE(1, 2);
  for (const workloads::Model& model : tiny_models()) {
    workloads::Training alone = tiny_training(model);
    workloads::Training split = alone;
    alone.batch *= job.size * accumulate;
    split.accumulate = accumulate;
    split.layout.parallel = parallel;
    split.bucket_bytes = 4096;
    split.rank = job.rank;
    split.ranks = job.size;
    const StepConfig expected = train(alone, 2);
    for (const Schedule& schedule : {Schedule{}, tight_schedules(split.sublayers())[1]}) {
      split.schedule = schedule;
      const StepConfig found = train(split, 2);
      CHECK(largest_difference(found.losses, expected.losses) < 1e-12);
      CHECK(largest_difference(found.parameters, parallel == workloads::Parallel::ddp
                                                     ? expected.parameters
                                                     : shards_of(expected.parameters, model,
                                                                 job.rank, job.size)) < 1e-12);
    }
  }
}
