#include "workloads/parallel/expert_parallel.h"

namespace overlap::workloads {
namespace {

/// The rank's tokens in equal pieces, each of which is routed by itself. A token's experts follow
/// from its place in the job's batch, so a piece may have only such gaps as leave the experts'
/// turns in step. Where transfers may overlap, one piece travels while another is worked on.
std::vector<op::Routing> routed_pieces(const Experts& experts, const Tokens& tokens,
                                       std::int64_t micro_batch, bool overlaps) {
  const std::int64_t period = experts.period();
  const std::int64_t length = tokens.grain() % period != 0 ? tokens.grain()
                              : overlaps && tokens.own_rows % (2 * period) == 0
                                  ? tokens.own_rows / 2
                                  : tokens.own_rows;
  std::vector<op::Routing> pieces;
  for (const Run& run : tokens.own_runs(micro_batch)) {
    for (std::int64_t row = std::ssize(pieces) * length; row < run.row + run.count; row += length)
      pieces.push_back(
          {length, experts.count, experts.top_k,
           (run.token + row - run.row) % experts.count * experts.top_k % experts.count});
  }
  return pieces;
}

/// It is its own backward.
View all_to_all(Tape& tape, const GroupStream& ranks, View x) {
  if (ranks.size() == 1) return x;
  const View y = tape.buffer(x.count);
  ranks.call(op::Primitive::all_to_all, x, y);
  tape.record([&tape, ranks, x, y] {
    ranks.call(op::Primitive::all_to_all, tape.gradient(y), tape.place_for(x).first);
  });
  return y;
}

std::vector<View> dispatch(Tape& tape, const std::vector<op::Routing>& pieces, View x) {
  const std::int64_t count = std::ssize(pieces);
  std::vector<View> slots;
  for (std::int64_t i = 0; i < count; ++i) {
    slots.push_back(tape.buffer(pieces[i].slots(), tape.model.d_model));
    tape.program.add(op::Dispatch{x.part(i, count), slots[i], pieces[i]});
  }
  tape.record([&tape, pieces, slots, x, count] {
    const auto [dx, add] = tape.place_for(x);
    for (std::int64_t i = count; i-- > 0;)
      tape.program.add(op::Combine{tape.gradient(slots[i]), dx.part(i, count), pieces[i], {}, add});
  });
  return slots;
}

View combine(Tape& tape, const std::vector<op::Routing>& pieces, const std::vector<View>& slots,
             View logits) {
  const std::int64_t count = std::ssize(pieces);
  const View y = tape.buffer(count * pieces[0].tokens, tape.model.d_model);
  for (std::int64_t i = 0; i < count; ++i)
    tape.program.add(op::Combine{slots[i], y.part(i, count), pieces[i], logits.part(i, count)});
  tape.record([&tape, pieces, slots, logits, y, count] {
    const View d_logits = tape.place_for(logits).first;
    for (std::int64_t i = count; i-- > 0;) {
      tape.program.add(op::Dispatch{tape.gradient(y).part(i, count), tape.place_for(slots[i]).first,
                                    pieces[i], logits.part(i, count), slots[i],
                                    d_logits.part(i, count)});
    }
  });
  return y;
}

/// `x` has each sender's slots for this rank's experts in turn, and so has the result.
View run_experts(Tape& tape, const std::string& module, View x, std::int64_t senders) {
  const Model& model = tape.model;
  const Mesh mesh = tape.training.mesh();
  const std::int64_t own = model.experts.count / mesh.ep;
  const std::string prefix = module + ".experts.";
  tape.at(module);
  x = swap_axes(tape, x, senders, own);
  std::vector<View> first;
  for (const Linear& layer : mlp_inputs(model, prefix, own))
    first.push_back(linear(tape, layer, x));
  const View y = linear(tape, {prefix + model.modules().down, model.experts.ffn / mesh.etp, own},
                        activate(tape, prefix + model.modules().activation, first));
  tape.at(module);
  return swap_axes(tape, y, own, senders);
}

}  // namespace

View mixture_of_experts(Tape& tape, const Tokens& tokens, TensorParallel& tensor,
                        const GroupStream& ranks, const Mixture& mixture, View x) {
  const Model& model = tape.model;
  const bool overlaps = tape.training.layout.comm_overlap == CommOverlap::all &&
                        tape.training.dispatch_overlap == DispatchOverlap::halves &&
                        ranks.size() * tensor.size() > 1;
  const auto pieces = routed_pieces(model.experts, tokens, mixture.micro_batch, overlaps);
  const std::int64_t senders = std::int64_t{ranks.size()} * tensor.gathered_ranks();
  const View logits = linear(tape, {mixture.module + ".gate", model.d_model}, x);

  tape.at(mixture.module);
  std::vector<View> slots = dispatch(tape, pieces, x);
  for (View& piece : slots) piece = all_to_all(tape, ranks, piece);
  const View shared = model.experts.shared_width() > 0 ? mixture.shared_experts() : View{};
  tape.at(mixture.module);
  for (View& piece : slots) piece = tensor.enter(piece, /*tokens=*/false);
  for (View& piece : slots) piece = run_experts(tape, mixture.module, piece, senders);
  for (View& piece : slots) piece = tensor.leave(piece, /*tokens=*/false);
  for (View& piece : slots) piece = all_to_all(tape, ranks, piece);
  const View y = combine(tape, pieces, slots, logits);
  return shared ? add(tape, y, shared) : y;
}

}  // namespace overlap::workloads
