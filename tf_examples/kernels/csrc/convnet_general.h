// Any convolution over up to three axes, channels last, and its two gradients. Over no axes it is a dense layer.
#pragma once

#include <numeric>

#include "convnet_winograd.h"
#include "few_rows.h"

namespace {

struct Convolution {
  Windows windows;
  int64_t filters, groups = 1;
  // More than `filters` where these are one group of each output pixel's.
  int64_t output_step = filters;

  bool HasFewRows() const {
    return windows.IsPointwise() && output_step == filters && windows.Rows() && windows.Rows() <= kFewRows && filters % kLanes == 0;
  }
};

// Narrow groups would leave most of each vector empty. So neighbours are joined into one ordinary convolution, a block,
// whose kernel is zero outside its diagonal.
class GroupBlocks {
 public:
  GroupBlocks(OpKernelContext* context, const Convolution& whole)
      : context_(context), whole_(whole), channels_(whole.windows.channels / whole.groups), filters_(whole.filters / whole.groups),
        joined_(std::gcd(whole.groups, std::max<int64_t>(1, 32 / channels_))), block{whole.windows, joined_ * filters_, 1, whole.filters},
        size_(whole.windows.Taps() * joined_ * channels_ * block.filters), kernels_(Temporary(context, Count() * size_, holder_)) {
    block.windows.channels = joined_ * channels_;
  }

  int64_t Count() const { return context_->status().ok() ? whole_.groups / joined_ : 0; }
  int64_t FirstChannel(int64_t number) const { return number * block.windows.channels; }
  int64_t FirstFilter(int64_t number) const { return number * block.filters; }
  float* Kernel(int64_t number) const { return kernels_ + number * size_; }

  void FillFrom(const float* kernel) const {
    ParallelFor(context_, Count(), size_, [&](int64_t number) {
      std::fill_n(Kernel(number), size_, 0.f);
      EachRun(number, [&](int64_t at, float* in_block) { CopyFloats(kernel + at, filters_, in_block); });
    });
  }

  void CopyTo(float* kernel) const {
    ParallelFor(context_, Count(), size_, [&](int64_t number) {
      EachRun(number, [&](int64_t at, float* in_block) { CopyFloats(in_block, filters_, kernel + at); });
    });
  }

 private:
  // Calls work(place in the grouped kernel, place in the block's) for each group's filters of one tap and channel.
  template <typename Work>
  void EachRun(int64_t number, Work work) const {
    float* row = Kernel(number);
    for (int64_t tap = 0; tap < whole_.windows.Taps(); ++tap) {
      for (int64_t group = 0; group < joined_; ++group) {
        for (int64_t channel = 0; channel < channels_; ++channel, row += block.filters) {
          work((tap * channels_ + channel) * whole_.filters + FirstFilter(number) + group * filters_, row + group * filters_);
        }
      }
    }
  }

  OpKernelContext* context_;
  const Convolution& whole_;
  const int64_t channels_, filters_, joined_;

 public:
  Convolution block;

 private:
  const int64_t size_;
  Tensor holder_;
  float* const kernels_;
};

void Convolve(OpKernelContext* context, const Convolution& convolution, const float* x, const float* kernel, float* y,
              const Finish& finish = nullptr) {
  const auto& [windows, filters, groups, step] = convolution;
  if (groups > 1) {
    const GroupBlocks blocks(context, convolution);
    blocks.FillFrom(kernel);
    ParallelFor(context, blocks.Count(), windows.Rows() * blocks.block.windows.Columns(), [&](int64_t i) {
      const Finish own = [&](Span rows, Span columns) { finish(rows, columns.From(blocks.FirstFilter(i))); };
      Convolve(context, blocks.block, x + blocks.FirstChannel(i), blocks.Kernel(i), y + blocks.FirstFilter(i), finish ? own : nullptr);
    });
  } else if (convolution.HasFewRows()) {
    MultiplyFewRows(context, x, kernel, windows.Rows(), windows.channels, filters, y);
    if (finish) finish({0, windows.Rows()}, {0, filters});
  } else if (Winograd::Suits(windows, filters)) {
    Winograd(context, windows, filters, step).Convolve(x, kernel, false, y, finish);
  } else {
    Product(context, Matrix::Of(x, windows), {kernel, filters}, {y, step}, {windows.Rows(), windows.Columns(), filters}, finish);
  }
}

void KernelGradient(OpKernelContext* context, const Convolution& convolution, const float* x, const float* dy, float* dkernel) {
  const auto& [windows, filters, groups, step] = convolution;
  if (groups > 1) {
    const GroupBlocks blocks(context, convolution);
    ParallelFor(context, blocks.Count(), windows.Rows() * blocks.block.windows.Columns(), [&](int64_t i) {
      KernelGradient(context, blocks.block, x + blocks.FirstChannel(i), dy + blocks.FirstFilter(i), blocks.Kernel(i));
    });
    blocks.CopyTo(dkernel);
  } else if (Winograd::Suits(windows, filters)) {
    Winograd(context, windows, filters, step).KernelGradient(x, dy, dkernel);
  } else {
    Product(context, Matrix::Of(x, windows).Transposed(), {dy, step}, {dkernel, filters}, {windows.Columns(), windows.Rows(), filters});
  }
}

// Pixels that are a whole stride apart meet the same taps, so each such phase is one convolution over dy.
void InputGradientOfPhase(OpKernelContext* context, const Convolution& convolution, int64_t phase, const float* kernel,
                          const float* dy, float* dx) {
  const Windows& windows = convolution.windows;
  const auto& axes = windows.axes;
  const int64_t channels = windows.channels, filters = convolution.filters;
  Windows read{windows.images, filters, {}, convolution.output_step}, written{windows.images, channels, {}, windows.pixel_step};
  int64_t last_tap[3];
  for (int64_t i = 0, rest = phase; i < 3; rest /= axes[i++].stride) {
    const auto [size, taps, stride, pad, count] = axes[i];
    const int64_t first = rest % stride, first_tap = (first + pad) % stride;
    const int64_t met = Ceiling(taps - first_tap, stride), pixels = Ceiling(size - first, stride);
    read.axes[i] = {count, met, 1, met - 1 - (first + pad) / stride, pixels};
    written.axes[i] = {size, 1, stride, -first, pixels};
    last_tap[i] = first_tap + (met - 1) * stride;
  }
  if (!read.Taps()) {
    return ParallelFor(context, written.Rows(), channels, [&](int64_t row) { std::fill_n(dx + written.Offset(row), channels, 0.f); });
  }
  if (written.IsPointwise() && read.Taps() == windows.Taps() && Winograd::Suits(read, channels)) {
    return Winograd(context, read, channels, windows.pixel_step).Convolve(dy, kernel, true, dx);
  }
  const auto tap_at = [&](int64_t number) {
    int64_t tap = 0, later = read.Taps();
    for (int i = 0; i < 3; ++i) {
      later /= read.axes[i].taps;
      tap = tap * axes[i].taps + last_tap[i] - number / later % read.axes[i].taps * axes[i].stride;
    }
    return kernel + tap * channels * filters;
  };
  Matrix weights{tap_at(0), read.Columns()};
  Tensor holder;
  if (read.Taps() > 1) {
    float* gathered = Temporary(context, channels * read.Columns(), holder);
    if (!context->status().ok()) return;
    ParallelFor(context, read.Taps(), channels * filters, [&](int64_t tap) {
      const float* from = tap_at(tap);
      for (int64_t c = 0; c < channels; ++c) CopyFloats(from + c * filters, filters, gathered + (c * read.Taps() + tap) * filters);
    });
    weights.data = gathered;
  }
  Product(context, Matrix::Of(dy, read), weights.Transposed(), Matrix::Of(dx, written), {read.Rows(), read.Columns(), channels});
}

void InputGradient(OpKernelContext* context, const Convolution& convolution, const float* kernel, const float* dy, float* dx) {
  const Windows& windows = convolution.windows;
  if (convolution.groups > 1) {
    const GroupBlocks blocks(context, convolution);
    blocks.FillFrom(kernel);
    ParallelFor(context, blocks.Count(), windows.Rows() * blocks.block.windows.Columns(), [&](int64_t i) {
      InputGradient(context, blocks.block, blocks.Kernel(i), dy + blocks.FirstFilter(i), dx + blocks.FirstChannel(i));
    });
  } else if (convolution.HasFewRows()) {
    MultiplyFewRowsByTable(context, dy, kernel, windows.Rows(), convolution.filters, windows.channels, dx);
  } else {
    const int64_t phases = windows.axes[0].stride * windows.axes[1].stride * windows.axes[2].stride;
    for (int64_t phase = 0; phase < phases; ++phase) InputGradientOfPhase(context, convolution, phase, kernel, dy, dx);
  }
}

}  // namespace
