#include "workloads/coupled_gemms.h"

#include <cmath>

#include "support/units.h"

namespace overlap::workloads {
namespace {

/// About the root mean square of a message's values, which are spread evenly up to 127 in size.
constexpr double kMessageSize = 64;

class Coupled {
 public:
  Coupled(const GemmShape& shape, Coupling coupling, int rank, int ranks, int chunks)
      : shape_(shape),
        coupling_(coupling),
        rank_(rank),
        ranks_(ranks),
        chunks_(chunks),
        layers_(program, shape, brings() ? kMessageSize : 1) {
    const std::int64_t count =
        checked_product({shape.seq_len, shape.d_model}, "--seq-len times --d-model");
    rows_.push_back(
        tensor("input", count, brings() ? Pattern::poison() : Pattern::uniform(1, std::sqrt(3.0))));
    if (brings()) sent_ = tensor("sent", gathers() ? count / ranks : count, message_of(rank));
    if (!gathers()) result_ = tensor("result", brings() ? count : count / ranks, Pattern::poison());
    for (int layer = 0; layer < shape.layers; ++layer) {
      layers_.add_layer(layer + 1 == shape.layers ? factor_of(rank) : 1);
      rows_.push_back(tensor("output", count, Pattern::poison()));
    }
    bring(0);
    for (int chunk = 0; chunk < chunks; ++chunk) {
      if (chunk + 1 < chunks) bring(chunk + 1);
      multiply(chunk);
      take(chunk);
    }
  }

  ProgramBuilder program;

 private:
  bool gathers() const { return coupling_ == Coupling::all_gather_gemm; }
  bool brings() const { return coupling_ != Coupling::gemm_reduce_scatter; }
  Pattern message_of(int rank) const { return {Pattern::Kind::message, {}, rank, ranks_, 1}; }
  /// Ranks' last layers differ by a power of two, so each can work out the others' results.
  static double factor_of(int rank) { return 1 << rank % 3; }

  View tensor(const char* name, std::int64_t count, Pattern values) {
    const View view = program.buffer(name, shape_.activation_dtype(), count);
    program.initialise(view, values);
    return view;
  }

  /// Every chunk has as many rows for each rank.
  View piece(const View& all, int chunk) const {
    const std::int64_t each = shape_.seq_len / ranks_, unit = all.count / each;
    const std::int64_t first = each * chunk / chunks_;
    return all.slice(first * unit, (each * (chunk + 1) / chunks_ - first) * unit);
  }

  void expect_product(View x, int layer, View y, double scale = 1, int terms = 1) {
    program.check(layers_.check(x, layer, y, scale, terms));
  }

  void communicate(View from, View to) {
    program.side = Side::comm;
    program.module = collectives::of(primitive_of(coupling_)).name;
    program.add(op::Communicate{primitive_of(coupling_), from, to});
  }

  void bring(int chunk) {
    if (!brings()) return;
    const View from = piece(sent_, chunk), to = piece(rows_[0], chunk);
    communicate(from, to);
    for (int rank = 0; rank < ranks_; ++rank)
      program.expect(
          to.part(rank, ranks_),
          message_of(rank).from(gathers() ? from.offset : from.part(rank_, ranks_).offset));
  }

  void multiply(int chunk) {
    program.side = Side::compute;
    for (int layer = 0; layer < shape_.layers; ++layer) {
      program.module = fmt::format("layers.{}", layer);
      const View x = piece(rows_[layer], chunk), y = piece(rows_[layer + 1], chunk);
      for (Work& work : layers_.product(x, layer, y)) program.add(std::move(work));
      expect_product(x, layer, y);
    }
  }

  void take(int chunk) {
    if (gathers()) return;
    const int last = shape_.layers - 1;
    const View to = piece(result_, chunk);
    communicate(piece(rows_.back(), chunk), to);
    if (!brings()) {
      double sum = 0;
      for (int rank = 0; rank < ranks_; ++rank) sum += factor_of(rank);
      return expect_product(piece(rows_[last], chunk).part(rank_, ranks_), last, to,
                            sum / factor_of(rank_), ranks_);
    }
    // What the others have made of this rank's rows is worked out again here.
    View x = piece(sent_, chunk);
    for (int layer = 0; layer < last; ++layer) {
      View& spare = spare_[layer % 2];
      if (!spare) spare = program.buffer("check", x.dtype, piece(sent_, chunks_ - 1).count);
      const View y = spare.slice(0, x.count);
      for (Work& work : layers_.product(std::exchange(x, y), layer, y))
        program.check(std::move(work));
    }
    for (int rank = 0; rank < ranks_; ++rank)
      expect_product(x.part(rank, ranks_), last, to.part(rank, ranks_),
                     factor_of(rank) / factor_of(rank_));
  }

  const GemmShape& shape_;
  Coupling coupling_;
  int rank_, ranks_, chunks_;
  LinearLayers layers_;
  View sent_, result_;
  std::vector<View> rows_;  // the input and each layer's output
  std::array<View, 2> spare_;
};

}  // namespace

std::vector<std::string> coupling_names() {
  return {"independent", "all-gather-gemm", "gemm-reduce-scatter", "all-to-all-gemm"};
}

op::Primitive primitive_of(Coupling coupling) {
  using op::Primitive;
  return coupling == Coupling::all_gather_gemm       ? Primitive::all_gather
         : coupling == Coupling::gemm_reduce_scatter ? Primitive::reduce_scatter
                                                     : Primitive::all_to_all;
}

Program coupled_gemms(const GemmShape& shape, Coupling coupling, int rank, int ranks, int chunks) {
  if (shape.seq_len / ranks < chunks) {
    throw bad_input("a rank's {} rows of --seq-len {} cannot be split into {} chunks",
                    shape.seq_len / ranks, shape.seq_len, chunks);
  }
  return Coupled(shape, coupling, rank, ranks, chunks).program.finish();
}

}  // namespace overlap::workloads
