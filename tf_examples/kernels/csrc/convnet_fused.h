// A convolution with its stages, as the three ways to compute one take it: pointwise, depthwise, and in separate passes.
#pragma once

#include "convnet_general.h"
#include "convnet_stages.h"

namespace {

// y = after(convolve(before(x)) + shortcut), and perhaps the moments of y.
struct Forward {
  Convolution convolution;
  const float *x, *kernel, *shortcut;
  const Normalizer &before, &after;
  // Without moments, the last two are null.
  float *y, *mean, *variance;

  // From some complete rows of the convolution, which start at y's row `first`, to y. They may be in their place already.
  void Close(ConstRows sums, int64_t first, int64_t rows, Moments& moments, int64_t slot) const {
    const int64_t filters = convolution.filters, at = first * filters;
    const bool is_done = sums.data == y + at && after.IsIdentity() && !shortcut;
    if (!is_done) after.Apply(sums, {shortcut ? shortcut + at : nullptr, filters}, {y + at, filters}, rows, {0, filters});
    if (mean) moments.Add(slot, {y + at, filters}, rows);
  }
};

// The gradients of a `Forward` that has no more after it than a bias and a ReLU. Any that is null is not wanted.
struct Backward {
  Convolution convolution;
  // `y` is null unless the arrival needs it.
  const float *x, *kernel, *y, *dy;
  const Normalizer& before;
  const Arrival& arrival;
  float *dx, *dkernel, *dbias;

  // The complete gradient of some rows of y.
  void Open(int64_t first, int64_t rows, Rows total) const {
    const int64_t filters = convolution.filters, at = first * filters;
    arrival.Complete({y ? y + at : nullptr, filters}, {dy + at, filters}, total, rows);
  }

  // From the gradient of some rows of before(x) to that of x.
  void Close(ConstRows gradient, int64_t first, int64_t rows, ChannelSums& sums, int64_t slot) const {
    const int64_t channels = convolution.windows.channels, at = first * channels;
    if (!before.IsIdentity()) return before.PassBack({x + at, channels}, {}, gradient, {dx + at, channels}, {}, rows, sums, slot);
    if (gradient.data != dx + at) before.Apply(gradient, {dx + at, channels}, rows);
  }
};

// What a backward pass adds up over the rows: for the four vectors of `before`, and for the bias.
struct BackwardSums {
  ChannelSums before, bias;

  BackwardSums(const Backward& pass, int64_t before_slots, int64_t bias_slots)
      : before(2, pass.before.IsIdentity() ? 0 : before_slots, pass.convolution.windows.channels),
        bias(1, pass.dbias ? bias_slots : 0, pass.convolution.filters) {}
};

// Calls work(slot, first row, rows) on all threads.
inline void EachSlot(OpKernelContext* context, const Parts& slots, int64_t channels, const std::function<void(int64_t, int64_t, int64_t)>& work) {
  ParallelFor(context, slots.count, slots.total / slots.count * channels, [&](int64_t slot) { work(slot, slots[slot].start, slots[slot].size); });
}

// Any convolution. Where its arithmetic outweighs its memory, as it does for all but the other two, passes cost little.
class InPasses {
 public:
  static void Run(OpKernelContext* context, const Forward& pass) {
    const int64_t filters = pass.convolution.filters;
    Tensor holder;
    const float* x = Normalized(context, pass.convolution.windows, pass.before, pass.x, holder);
    if (!context->status().ok()) return;
    const Finish finish = [&](Span rows, Span columns) {
      const int64_t at = rows.start * filters + columns.start;
      pass.after.Apply({pass.y + at, filters}, {pass.shortcut ? pass.shortcut + at : nullptr, filters}, {pass.y + at, filters}, rows.size, columns);
    };
    Convolve(context, pass.convolution, x, pass.kernel, pass.y, pass.after.IsIdentity() && !pass.shortcut ? nullptr : finish);
    if (!pass.mean) return;
    const Parts slots = SlotsOf(pass.convolution.windows.Rows(), 4);
    Moments moments(slots.count, filters);
    EachSlot(context, slots, filters, [&](int64_t slot, int64_t first, int64_t rows) { moments.Add(slot, {pass.y + first * filters, filters}, rows); });
    moments.Write(pass.mean, pass.variance);
  }

  // `total` takes the complete gradient of y if the arrival changes it, and may be `dy`.
  static BackwardSums Run(OpKernelContext* context, const Backward& pass, float* total) {
    const Windows& windows = pass.convolution.windows;
    const int64_t filters = pass.convolution.filters, channels = windows.channels;
    const Parts output_slots = SlotsOf(windows.Rows(), 4), input_slots = SlotsOf(windows.Pixels(), 4);
    BackwardSums sums(pass, input_slots.count, output_slots.count);
    const float* dy = pass.arrival.NeedsY() ? total : pass.dy;
    if (pass.arrival.NeedsY() || pass.dbias) {
      EachSlot(context, output_slots, filters, [&](int64_t slot, int64_t first, int64_t rows) {
        if (pass.arrival.NeedsY()) pass.Open(first, rows, {total + first * filters, filters});
        if (pass.dbias) AddRows({dy + first * filters, filters}, rows, filters, sums.bias.Of(slot));
      });
    }
    if (pass.dkernel) {
      Tensor holder;
      const float* x = Normalized(context, windows, pass.before, pass.x, holder);
      if (context->status().ok()) KernelGradient(context, pass.convolution, x, dy, pass.dkernel);
    }
    if (pass.dx) InputGradient(context, pass.convolution, pass.kernel, dy, pass.dx);
    if (pass.dx && !pass.before.IsIdentity()) {
      EachSlot(context, input_slots, channels, [&](int64_t slot, int64_t first, int64_t rows) {
        pass.Close({pass.dx + first * channels, channels}, first, rows, sums.before, slot);
      });
    }
    return sums;
  }

 private:
  static const float* Normalized(OpKernelContext* context, const Windows& windows, const Normalizer& before, const float* x, Tensor& holder) {
    if (before.IsIdentity()) return x;
    const int64_t channels = windows.channels;
    float* normalized = Temporary(context, windows.Pixels() * channels, holder);
    if (!normalized) return nullptr;
    EachSlot(context, SlotsOf(windows.Pixels(), 4), channels, [&](int64_t, int64_t first, int64_t rows) {
      before.Apply({x + first * channels, channels}, {normalized + first * channels, channels}, rows);
    });
    return normalized;
  }
};

}  // namespace
