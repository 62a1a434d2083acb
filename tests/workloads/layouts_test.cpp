#include <catch2/catch.hpp>
#include <numeric>
#include <set>

#include "program/memory_plan.h"
#include "tests/workloads/random_layouts.h"
#include "workloads/models/parameters.h"
#include "workloads/parallel/shards.h"

using namespace overlap;
using namespace overlap::workloads;

namespace {

/// Runs ranks' calls on paper, each rank's in the order of issue and each waiting for its partners.
/// Streams only loosen that order, so what finishes here cannot deadlock on them.
class Rehearsal {
 public:
  explicit Rehearsal(Training training) {
    for (training.rank = 0; training.rank < training.ranks; ++training.rank) {
      Rank& own = ranks_.emplace_back();
      const Program program = training_step(training);
      own.groups = program.groups;
      own.groups[0].ranks.resize(training.ranks);
      std::iota(own.groups[0].ranks.begin(), own.groups[0].ranks.end(), 0);
      for (const Op& op : program.ops) {
        if (op.communication() != nullptr) own.calls.push_back(*op.communication());
      }
    }
  }

  /// Empty where all is well.
  std::string fault() {
    for (const Rank& rank : ranks_) {
      if (rank.groups.size() != ranks_[0].groups.size()) return "ranks list different groups";
    }
    for (bool moved = true; moved && fault_.empty();) {
      moved = false;
      for (int rank = 0; rank < std::ssize(ranks_); ++rank) {
        while (ranks_[rank].waiting() && try_call(rank)) moved = true;
      }
    }
    if (fault_.empty() && std::ranges::any_of(ranks_, &Rank::waiting)) return "deadlock";
    return fault_;
  }

 private:
  struct Rank {
    std::vector<ProcessGroup> groups;
    std::vector<op::Communicate> calls;
    std::size_t next = 0;
    bool waiting() const { return next < calls.size(); }
    const op::Communicate& call() const { return calls[next]; }
    const std::vector<int>& members() const { return groups[call().group].ranks; }
  };

  /// All that a call is tied to, through any chain of partners, must be in it at once.
  bool try_call(int first) {
    std::vector<int> tied{first};
    for (std::size_t i = 0; i < tied.size(); ++i) {
      const Rank& own = ranks_[tied[i]];
      const op::Communicate& call = own.call();
      const auto meets = [&](int rank, const auto& answers) {
        const Rank& other = ranks_[rank];
        if (!other.waiting() || other.call().group != call.group || !answers(other.call()))
          return false;
        if (other.members() != own.members() || other.call().primitive != call.primitive ||
            other.call().bytes() != call.bytes())
          fault_ = "partners make different calls";
        if (std::ranges::count(tied, rank) == 0) tied.push_back(rank);
        return true;
      };
      const auto is_own = [&](View view, int peer) {
        return view && own.members().at(peer) == tied[i];
      };
      if (call.primitive != op::Primitive::sendrecv) {
        if (!std::ranges::all_of(own.members(),
                                 [&](int rank) { return meets(rank, [](auto&) { return true; }); }))
          return false;
        continue;
      }
      if (call.from && !meets(own.members().at(call.send_to),
                              [&](auto& other) { return is_own(other.to, other.receive_from); }))
        return false;
      if (call.to && !meets(own.members().at(call.receive_from),
                            [&](auto& other) { return is_own(other.from, other.send_to); }))
        return false;
    }
    for (const int rank : tied) ++ranks_[rank].next;
    return true;
  }

  std::vector<Rank> ranks_;
  std::string fault_;
};

/// The end of a pipeline whose forward and each half of whose backward take 1, and whose handoffs
/// are free but block.
std::int64_t blocking_end(const Pipeline& pipeline) {
  const std::vector<PipelineSchedule> turns = pipeline_schedules(pipeline);
  std::map<PipelineAction, std::int64_t> offered,
      wanted;  // by the PipelineAction that takes the data
  std::vector<std::int64_t> now(pipeline.stages);
  std::vector<std::size_t> next(pipeline.stages);
  for (int sweep = 0; sweep < 1000; ++sweep) {
    for (int stage = 0; stage < pipeline.stages; ++stage) {
      for (; next[stage] < turns[stage].size(); ++next[stage]) {
        const ScheduleEntry& turn = turns[stage][next[stage]];
        if (const PipelineAction* move = std::get_if<PipelineAction>(&turn)) {
          now[stage] += move->backward && !pipeline.splits_backward() ? 2 : 1;
          continue;
        }
        const auto& [sent, received] = std::get<SendRecv>(turn);
        if (sent) offered[sent->next()] = now[stage];
        if (received) wanted[*received] = now[stage];
        if ((sent && !wanted.contains(sent->next())) || (received && !offered.contains(*received)))
          break;
        now[stage] = std::max(
            {now[stage], sent ? wanted[sent->next()] : 0, received ? offered[*received] : 0});
      }
    }
  }
  for (int stage = 0; stage < pipeline.stages; ++stage) REQUIRE(next[stage] == turns[stage].size());
  return std::ranges::max(now);
}

Training llama_on(int ranks, const Layout& layout, std::int64_t accumulate = 4) {
  return {.model = llama_style("", 8, 512, 8, 8, 1024, 64),
          .seq_len = 2048,
          .batch = 1,
          .accumulate = accumulate,
          .layout = layout,
          .ranks = ranks};
}

std::int64_t bytes_of(const Training& training, Role role) {
  return plan_memory(training_step(training)).role_bytes[static_cast<int>(role)];
}

}  // namespace

TEST_CASE("every call of any layout finds its partners, in one order, and nothing deadlocks") {
  std::mt19937 random(11);
  const std::vector<Model> models = small_families(9);
  for (int trial = 0; trial < 80; ++trial) {
    const int ranks = std::array{2, 3, 4, 6, 8, 12, 16, 24, 32, 64}[trial % 10];
    const Training training = random_layout(random, ranks, models);
    INFO(in_words(training));
    CHECK(Rehearsal(training).fault().empty());
  }
}

TEST_CASE("a pipeline's bubble is the textbook's, even where every send blocks") {
  for (int stages = 1; stages <= 8; ++stages) {
    for (int chunks = 1; chunks <= (stages > 1 ? 4 : 1); ++chunks) {
      for (int count = 1; count <= 3 * stages; ++count) {
        if (chunks > 1 && count % stages != 0) continue;
        CAPTURE(stages, chunks, count);
        CHECK(blocking_end({stages, chunks, count}) == 3 * (count * chunks + stages - 1));
      }
    }
  }
}

TEST_CASE("a split backward takes a third off the bubble, even where every send blocks") {
  for (int stages = 2; stages <= 8; ++stages) {
    for (const int count : {2 * stages, 2 * stages + 1, 5 * stages}) {
      CAPTURE(stages, count);
      // Sends that do not block halve this bubble.
      CHECK(blocking_end({stages, 1, count, ScheduleKind::zero_bubble}) ==
            3 * count + 2 * (stages - 1));
      CHECK(blocking_end({stages, 2, count, ScheduleKind::dualpipe_v}) <=
            6 * count + 2 * (stages - 1));
      if (count % stages == 0)
        CHECK(blocking_end({stages, 3, count, ScheduleKind::zero_bubble}) ==
              9 * count + 2 * (stages - 1));
    }
  }
}

TEST_CASE("every schedule runs each pass once, and a weight's gradient after its backward") {
  for (const ScheduleKind kind :
       {ScheduleKind::one_f_one_b, ScheduleKind::zero_bubble, ScheduleKind::dualpipe_v}) {
    for (int stages = 2; stages <= 5; ++stages) {
      const Pipeline pipeline{stages, 2, 3 * std::int64_t{stages}, kind};
      std::set<PipelineAction> seen;
      for (int stage = 0; stage < stages; ++stage) {
        for (const PipelineAction& pass : pass_order(pipeline, stage)) {
          CHECK(pipeline.stage_of(pass.chunk) == stage);
          if (pass.backward) CHECK(seen.contains({pass.micro_batch, pass.chunk, pass.weights}));
          CHECK(seen.insert(pass).second);
        }
      }
      CHECK(std::ssize(seen) ==
            pipeline.micro_batches * pipeline.all_chunks() * (pipeline.splits_backward() ? 3 : 2));
    }
  }
}

TEST_CASE("the embedding and the head may have chunks to themselves, as in Llama 3.1 405B") {
  const std::vector<std::int64_t> given = parse_stage_layers("0,1x126,0");
  CHECK(stage_layers_text(given) == "0,1x126,0");
  const std::vector<std::int64_t> starts = chunk_starts({16, 8}, 126);
  CHECK(starts == chunk_starts({.stages = 16, .chunks = 8, .layers = given}, 126));
  CHECK(starts ==
        chunk_starts({.stages = 16, .chunks = 8, .layers = parse_stage_layers("7,8x14,7")}, 126));
  CHECK((starts[1] == 0 && starts[127] == 126));
}

TEST_CASE("stages and chunks differ by at most a layer, and the ends take fewer") {
  CHECK(chunk_starts({4}, 61) == std::vector<std::int64_t>{0, 15, 31, 46, 61});
  CHECK(chunk_starts({4}, 62) == std::vector<std::int64_t>{0, 15, 31, 47, 62});
  std::mt19937 random(5);
  for (int trial = 0; trial < 300; ++trial) {
    const Pipeline pipeline{2 + static_cast<int>(random() % 15),
                            1 + static_cast<int>(random() % 5)};
    const std::int64_t layers = std::int64_t{pipeline.stages} * pipeline.chunks + random() % 100;
    std::vector<std::int64_t> sizes = chunk_starts(pipeline, layers), held(pipeline.stages);
    REQUIRE(sizes.back() == layers);
    std::adjacent_difference(sizes.begin(), sizes.end(), sizes.begin());
    sizes.erase(sizes.begin());
    for (std::size_t i = 0; i < sizes.size(); ++i) held[i % pipeline.stages] += sizes[i];
    CHECK(std::ranges::max(sizes) - std::ranges::min(sizes) <= 1);
    CHECK(std::ranges::max(held) - std::ranges::min(held) <= 1);
    CHECK(held.back() == std::ranges::min(held));
    CHECK(held[0] <=
          *std::min_element(held.begin() + (pipeline.stages > 2 ? 1 : 0), held.end() - 1));
  }
}

TEST_CASE("the ranks' tokens are the job's batch, each once, with as much causal work on each") {
  std::mt19937 random(2);
  for (int trial = 0; trial < 100; ++trial) {
    Training training = random_layout(random, 8, small_families());
    training.layout.sequence_parallel = false;
    const Mesh mesh = training.mesh();
    std::multiset<std::int64_t> tokens;
    std::set<std::int64_t> work;
    for (const int rank : mesh.group(Axis::replicas, 0)) {
      training.rank = rank;
      std::int64_t keys = 0;
      for (const Run& run : Tokens(training).runs(0)) {
        for (std::int64_t i = 0; i < run.count; ++i) {
          tokens.insert(run.token + i);
          keys += (run.token + i) % training.seq_len;
        }
      }
      work.insert(keys);
    }
    CHECK(std::ssize(std::set(tokens.begin(), tokens.end())) ==
          mesh.dp * training.batch * training.seq_len);
    CHECK(std::ssize(tokens) == mesh.dp * training.batch * training.seq_len);
    CHECK(work.size() == 1);
  }
}

TEST_CASE("memory falls with each kind of parallelism, and 1F1B's does not grow with the batch") {
  const auto share = [](int ranks, const Layout& layout, Role role) {
    return 1.0 * bytes_of(llama_on(ranks, layout), role) / bytes_of(llama_on(1, {}), role);
  };
  for (const Layout& layout : {Layout{.tp = 4}, Layout{.pp = 4}})
    CHECK(share(4, layout, Role::optimizer_state) == Approx(0.25).margin(0.005));
  CHECK(share(4, {.parallel = Parallel::zero1}, Role::optimizer_state) ==
        Approx(0.25).margin(0.001));
  CHECK(share(4, {.parallel = Parallel::zero1}, Role::parameter) == Approx(1));
  CHECK(share(4, {.parallel = Parallel::hsdp, .node_size = 2}, Role::optimizer_state) ==
        Approx(0.5));
  CHECK(share(4, {.tp = 4, .sequence_parallel = true}, Role::activation) ==
        Approx(0.25).margin(0.03));
  CHECK(share(4, {.cp = 4}, Role::activation) == Approx(0.25).margin(0.12));
  CHECK(share(1, {.recompute = Recompute::full}, Role::activation) < 0.3);
  for (const CommOverlap overlap : {CommOverlap::none, CommOverlap::all}) {
    for (const int chunks : {1, 2}) {
      const Layout layout{.tp = 2,
                          .pp = 4,
                          .virtual_stages = chunks,
                          .sequence_parallel = true,
                          .comm_overlap = overlap};
      for (const int rank : {0, 2, 6}) {
        Training few = llama_on(8, layout, 12), many = llama_on(8, layout, 48);
        few.rank = many.rank = rank;
        CHECK(bytes_of(many, Role::activation) == bytes_of(few, Role::activation));
        CHECK(plan_memory(training_step(many)).arena_bytes ==
              Approx(plan_memory(training_step(few)).arena_bytes).epsilon(0.03));
      }
    }
  }
}

TEST_CASE("a layout that cannot work is refused with one that does") {
  const auto refusal = [](const Training& training) {
    try {
      require_workable(training);
    } catch (const Error& error) {
      return std::string(error.what());
    }
    return std::string();
  };
  CHECK(refusal(llama_on(6, {.tp = 3})) ==
        "--tp 3 does not divide the 8 heads. The nearest layout that works on 6 ranks has --tp 2.");
  CHECK_THAT(refusal(llama_on(4, {.pp = 4, .virtual_stages = 2}, 6)),
             Catch::EndsWith("has --accumulate 8."));
  CHECK_THAT(refusal(llama_on(16, {.pp = 16})), Catch::EndsWith("has --pp 8."));
  CHECK_THAT(refusal(llama_on(4, {.ep = 2})), Catch::EndsWith("has --ep 1."));
  CHECK_THAT(refusal(llama_on(4, {.tp = 8})), Catch::EndsWith("has --tp 4."));
}
