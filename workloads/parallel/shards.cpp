#include "workloads/parallel/shards.h"

#include <algorithm>
#include <numeric>

#include "support/units.h"

namespace overlap::workloads {
namespace {

/// More would hide more of each collective, and make each GEMM less efficient.
constexpr int kMostChunks = 4;

Tensor share_of(Tensor tensor, const Mesh& mesh, int rank) {
  const Axis axis = tensor.experts > 0 ? Axis::etp : Axis::tp;
  const int index = mesh.index(axis, rank), parts = mesh.size(axis);
  const std::int64_t matrix = tensor.count / std::max<std::int64_t>(tensor.experts, 1);
  Pattern& values = tensor.initial;
  tensor.experts /= mesh.ep;
  values.base += mesh.index(Axis::ep, rank) * tensor.experts * matrix;
  tensor.count = matrix * std::max<std::int64_t>(tensor.experts, 1);
  if (parts == 1 || (tensor.split != Split::inputs && tensor.split != Split::outputs))
    return tensor;
  // Only the vocabulary may not divide.
  const bool by_row = tensor.split == Split::outputs;
  values.stride = by_row ? matrix : tensor.columns;
  values.run =
      by_row ? ceil_div(matrix / tensor.columns, parts) * tensor.columns : tensor.columns / parts;
  values.base += index * values.run;
  tensor.count = tensor.count / values.stride * values.run;
  tensor.padding =
      std::clamp<std::int64_t>((index + 1) * values.run - values.stride, 0, values.run);
  return tensor;
}

}  // namespace

std::vector<Tensor> own_tensors(const Training& training) {
  const Mesh mesh = training.mesh();
  const int stage = mesh.index(Axis::pp, training.rank);
  const Pipeline pipeline = training.pipeline();
  const std::vector<std::int64_t> starts = chunk_starts(pipeline, training.model.layers);
  std::vector<Tensor> own;
  for (const Tensor& tensor : tensors_of(training.model)) {
    const auto chunk = std::ranges::upper_bound(starts, tensor.unit - 1) - starts.begin() - 1;
    const bool here = tensor.unit > 0 ? pipeline.stage_of(static_cast<int>(chunk)) == stage
                                      : (tensor.at_input && stage == 0) ||
                                            (tensor.at_output && stage == pipeline.head_stage());
    if (here) own.push_back(share_of(tensor, mesh, training.rank));
  }
  return own;
}

Tokens::Tokens(const Training& training) : training_(training) {
  const Mesh mesh = training.mesh();
  const Layout& layout = training.layout;
  rows =
      checked_product({training.batch, training.seq_len}, "--batch-size times --seq-len") / mesh.cp;
  own_rows = layout.sequence_parallel ? rows / mesh.tp : rows;
  if (mesh.tp > 1 && layout.comm_overlap == CommOverlap::all) {
    // A share of a chunk is routed by itself, unless it goes round the experts evenly.
    const std::int64_t least = own_rows < rows ? training.model.experts.period() : 1;
    for (chunks = kMostChunks; chunks > 1 && own_rows % (chunks * least) != 0;) --chunks;
  }
  const int index = mesh.index(Axis::cp, training.rank);
  part_length = mesh.cp == 1 ? training.seq_len : training.seq_len / mesh.cp / 2;
  part_starts = {index * part_length};
  if (mesh.cp > 1) part_starts.push_back(training.seq_len - (index + 1) * part_length);
  first_sample_ = checked_product({mesh.index(Axis::dp, training.rank) + 1, training.accumulate,
                                   training.batch, training.seq_len},
                                  "the batch") /
                      training.seq_len -
                  training.accumulate * training.batch;
  share_ = mesh.index(Axis::tp, training.rank);
}

std::vector<Run> Tokens::runs(std::int64_t micro_batch) const {
  const std::int64_t first = (first_sample_ + micro_batch * training_.batch) * training_.seq_len;
  if (part_starts.size() == 1) return {{0, rows, first}};
  std::vector<Run> all;
  for (const std::int64_t start : part_starts) {
    for (std::int64_t sample = 0; sample < training_.batch; ++sample)
      all.push_back(
          {std::ssize(all) * part_length, part_length, first + sample * training_.seq_len + start});
  }
  return all;
}

std::vector<Run> Tokens::own_runs(std::int64_t micro_batch) const {
  if (own_rows == rows) return runs(micro_batch);
  const std::int64_t piece = own_rows / chunks;
  std::vector<Run> own;
  for (const Run& run : runs(micro_batch)) {
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const std::int64_t start = chunk * (rows / chunks) + share_ * piece;
      const std::int64_t begin = std::max(start, run.row),
                         end = std::min(start + piece, run.row + run.count);
      if (begin < end)
        own.push_back({chunk * piece + begin - start, end - begin, run.token + begin - run.row});
    }
  }
  return own;
}

std::int64_t Tokens::grain() const {
  const bool cut = part_starts.size() > 1, shared = own_rows < rows && (cut || chunks > 1);
  return std::gcd(cut ? part_length : 0, shared ? own_rows / chunks : 0);
}

}  // namespace overlap::workloads
