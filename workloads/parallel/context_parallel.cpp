#include "workloads/parallel/context_parallel.h"

namespace overlap::workloads {

View ContextParallel::gather(View own, bool again) {
  if (size() == 1) return own;
  const op::Communicate call{op::Primitive::all_gather, own, tape_.buffer(own.count, size())};
  again ? ranks_.call_in_turn(call) : ranks_.add(call);
  return call.to;
}

op::Rearrange ContextParallel::ordering(View gathered, View whole, bool late) const {
  const std::int64_t width = whole.count / size() / tokens_.rows;
  const std::int64_t part = tokens_.part_length * width, batch = tape_.training.batch;
  const std::int64_t sequence = 2 * part * size();
  return {gathered,
          whole,
          width,
          {{{size(), 2 * batch * part, late ? -part : part},
            {batch, part, sequence},
            {tokens_.part_length, width, width}}},
          late ? batch * part : 0,
          late ? sequence - part : 0};
}

View ContextParallel::in_order(View gathered) {
  if (size() == 1) return gathered;
  const View whole = tape_.buffer(gathered.count);
  for (const bool late : {false, true}) tape_.program.add(ordering(gathered, whole, late));
  return whole;
}

View ContextParallel::blank_gradient(View whole) {
  const View blank = tape_.buffer(whole.count);
  if (size() > 1) tape_.program.add(op::Fill{blank, Pattern::constant(0)});
  return blank;
}

View ContextParallel::scatter(View d_whole) {
  if (size() == 1) return d_whole;
  const View by_rank = tape_.buffer(d_whole.count), own = tape_.buffer(d_whole.count / size());
  for (const bool late : {false, true})
    tape_.program.add(ordering(by_rank, d_whole, late).transposed(d_whole, by_rank));
  ranks_.call(op::Primitive::reduce_scatter, by_rank, own);
  return own;
}

}  // namespace overlap::workloads
