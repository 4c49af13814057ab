// A 1 x 1 convolution, or a stem, whose kernel stays in the cache. Its time would be that of its memory, so a chunk of
// rows goes through all stages at once, and through both gradients, while the next chunk is fetched.
#pragma once

#include "convnet_fused.h"

namespace {

class Pointwise {
 public:
  // `is_stem` says that nothing comes before the convolution, and that its input needs no gradient.
  static bool Suits(const Convolution& convolution, bool is_stem) {
    constexpr int64_t kMostWeights = 256 * 256, kFewestRows = 512, kMostChannelsOfAStem = 4;
    const Windows& windows = convolution.windows;
    const bool is_simple = windows.IsPointwise() || (is_stem && windows.channels <= kMostChannelsOfAStem);
    return is_simple && convolution.groups == 1 && windows.Columns() * convolution.filters <= kMostWeights && windows.Rows() >= kFewestRows;
  }

  explicit Pointwise(const Convolution& convolution)
      : windows_(convolution.windows), channels_(windows_.Columns()), filters_(convolution.filters),
        input_step_(StepFor(channels_ + (windows_.IsPointwise() ? 0 : kLanes))), output_step_(StepFor(filters_)),
        chunk_(channels_ + filters_ > 64 ? 48 : 96), slots_(SlotsOf(convolution.windows.Rows(), chunk_)) {}

  void Run(OpKernelContext* context, const Forward& pass) const {
    const PackedMatrix weights({pass.kernel, filters_}, channels_, filters_);
    Moments moments(pass.mean ? slots_.count : 0, filters_);
    const Parts tasks(slots_.count, 64, 1);
    ParallelFor(context, tasks.count, slots_.total / tasks.count * (channels_ + filters_), [&](int64_t task) {
      float *normalized = Scratch(chunk_ * (input_step_ + output_step_)), *padded = normalized + chunk_ * input_step_;
      EachChunk(tasks[task], [&](int64_t slot, Span rows, Span next) {
        Ahead ahead(Ahead::Fetches(rows.size, channels_, filters_));
        if (windows_.IsPointwise()) ahead.Add(pass.x + next.start * channels_, next.size * channels_);
        ahead.Add(pass.y + next.start * filters_, next.size * filters_);
        if (pass.shortcut) ahead.Add(pass.shortcut + rows.start * filters_, rows.size * filters_);
        const bool is_ready = windows_.IsPointwise() && pass.before.IsIdentity();
        if (!is_ready) CopyInputs(pass.x, pass.before, rows, normalized);
        const Left inputs = is_ready ? Left{pass.x + rows.start * channels_, channels_, 1} : Left{normalized, input_step_, 1};
        const Rows sums = filters_ % kLanes ? Rows{padded, output_step_} : Rows{pass.y + rows.start * filters_, filters_};
        weights.MultiplyInto(inputs, rows.size, sums.data, sums.step, &ahead);
        pass.Close({sums.data, sums.step}, rows.start, rows.size, moments, slot);
      });
    });
    if (pass.mean) moments.Write(pass.mean, pass.variance);
  }

  BackwardSums Run(OpKernelContext* context, const Backward& pass) const {
    const PackedMatrix transposed({pass.kernel, filters_, true}, filters_, pass.dx ? channels_ : 0);
    BackwardSums sums(pass, slots_.count, slots_.count);
    // Each task has a kernel's gradient of its own, so it needs many rows. Their number follows from the shape alone.
    const Parts tasks(slots_.count, std::clamp<int64_t>(slots_.total / 768, 2, 64), 1);
    const int64_t width = RoundUp(filters_, kLanes), size = pass.dkernel ? channels_ * output_step_ : 0;
    Tensor holder;
    float* partial = Temporary(context, tasks.count * size, holder);
    if (!context->status().ok()) return sums;

    ParallelFor(context, tasks.count, slots_.total / tasks.count * (channels_ + filters_), [&](int64_t task) {
      float *normalized = Scratch(chunk_ * (input_step_ + output_step_)), *total = normalized + chunk_ * input_step_;
      // The lanes past the last filter are multiplied too, and stale values there could be slow.
      if (width != filters_) std::fill_n(total, chunk_ * output_step_, 0.f);
      bool has_begun = false;
      EachChunk(tasks[task], [&](int64_t slot, Span rows, Span next) {
        Ahead ahead(Ahead::Fetches(channels_, rows.size, filters_) * !!pass.dkernel + Ahead::Fetches(rows.size, filters_, channels_) * !!pass.dx);
        if (windows_.IsPointwise()) ahead.Add(pass.x + next.start * channels_, next.size * channels_);
        ahead.Add(pass.dy + next.start * filters_, next.size * filters_);
        if (pass.y) ahead.Add(pass.y + next.start * filters_, next.size * filters_);
        if (pass.dx) ahead.Add(pass.dx + rows.start * channels_, rows.size * channels_);

        pass.Open(rows.start, rows.size, {total, output_step_});
        if (pass.dbias) AddRows({total, output_step_}, rows.size, filters_, sums.bias.Of(slot));
        if (pass.dkernel) {
          // A copy spreads the rows over the cache's sets, which matters where they are read as columns.
          CopyInputs(pass.x, pass.before, rows, normalized);
          Multiply({normalized, 1, input_step_}, {total, output_step_}, channels_, rows.size, width,
                   Into{partial + task * size, output_step_, std::exchange(has_begun, true)}, &ahead);
        }
        if (pass.dx) {
          const Rows gradient = channels_ % kLanes ? Rows{normalized, input_step_} : Rows{pass.dx + rows.start * channels_, channels_};
          transposed.MultiplyInto({total, output_step_, 1}, rows.size, gradient.data, gradient.step, &ahead);
          pass.Close({gradient.data, gradient.step}, rows.start, rows.size, sums.before, slot);
        }
      });
    });
    ParallelFor(context, pass.dkernel ? channels_ : 0, tasks.count * filters_, [&](int64_t channel) {
      SumRows(partial + channel * output_step_, tasks.count, filters_, pass.dkernel + channel * filters_, size);
    });
    return sums;
  }

 private:
  static int64_t StepFor(int64_t channels) { return channels % 64 ? RoundUp(channels, kLanes) : OddLines(channels); }

  void CopyInputs(const float* x, const Normalizer& before, Span rows, float* to) const {
    if (!windows_.IsPointwise()) return windows_.Copy(x, rows, {0, channels_}, to, input_step_);
    before.Apply({x + rows.start * channels_, channels_}, {to, input_step_}, rows.size);
  }

  // Calls work(slot, rows, the next rows) for each chunk of some slots.
  template <typename Work>
  void EachChunk(Span slots, Work work) const {
    const int64_t end = slots_[slots.End() - 1].End();
    for (int64_t slot = slots.start; slot < slots.End(); ++slot) {
      const Span rows = slots_[slot];
      for (int64_t row = rows.start; row < rows.End(); row += chunk_) {
        work(slot, {row, std::min(chunk_, rows.End() - row)}, {row + chunk_, std::clamp<int64_t>(end - row - chunk_, 0, chunk_)});
      }
    }
  }

  Windows windows_;
  // For a stem, the channels are those of all taps.
  int64_t channels_, filters_, input_step_, output_step_, chunk_;
  Parts slots_;
};

}  // namespace
