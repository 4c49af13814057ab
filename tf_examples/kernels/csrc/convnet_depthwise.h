// Depthwise convolution with "same" padding and one filter a channel, forward and backward.
#pragma once

#include "common.h"

namespace {

struct Depthwise {
  int64_t images, height, width, channels, side, stride, out_height, out_width, top, left;

  Depthwise(const TensorShape& x, int64_t side, int64_t stride)
      : images(x.dim_size(0)), height(x.dim_size(1)), width(x.dim_size(2)), channels(x.dim_size(3)), side(side),
        stride(stride), out_height(RoundUp(height, stride) / stride), out_width(RoundUp(width, stride) / stride),
        top(std::max<int64_t>(0, (out_height - 1) * stride + side - height) / 2),
        left(std::max<int64_t>(0, (out_width - 1) * stride + side - width) / 2) {}

  // Calls work(tap, input offset, output offset, pixels) for each run of one output row that a tap reaches.
  template <typename Work>
  void EachRun(int64_t image, int64_t row, Work work) const {
    for (int64_t i = 0; i < side; ++i) {
      const int64_t source = row * stride + i - top;
      for (int64_t j = 0; source >= 0 && source < height && j < side; ++j) {
        const int64_t first = std::max<int64_t>(0, left - j + stride - 1) / stride;
        const int64_t end = std::min(out_width, std::max<int64_t>(0, width + left - j + stride - 1) / stride);
        work((i * side + j) * channels, ((image * height + source) * width + first * stride + j - left) * channels,
             ((image * out_height + row) * out_width + first) * channels, end - first);
      }
    }
  }
};

// to[pixel] += from[pixel] * factors. A row of either fits in the cache.
inline void AddScaled(float* __restrict to, int64_t to_step, const float* from, int64_t from_step, const float* factors,
                      int64_t pixels, int64_t channels) {
  for (int64_t p = 0; p < pixels; ++p, to += to_step, from += from_step) {
    int64_t c = 0;
    for (; c + kLanes <= channels; c += kLanes) Store(to + c, Load(to + c) + Load(from + c) * Load(factors + c));
    for (; c < channels; ++c) to[c] += from[c] * factors[c];
  }
}

// Inputs: x, the kernel, and backwards the gradient of the output.
template <bool Backward>
class DepthwiseOp : public OpKernel {
 public:
  explicit DepthwiseOp(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("stride", &stride_));
  }

  void Compute(OpKernelContext* context) override {
    const Tensor &input = context->input(0), &weights = context->input(1);
    OP_REQUIRES(context,
                input.dims() == 4 && weights.dims() == 4 &&
                    weights.shape() == TensorShape({weights.dim_size(0), weights.dim_size(0), input.dim_size(3), 1}),
                errors::InvalidArgument("the depthwise convolution got mismatched shapes"));
    const Depthwise d(input.shape(), weights.dim_size(0), stride_);
    const TensorShape shape({d.images, d.out_height, d.out_width, d.channels});
    const int64_t channels = d.channels, step = d.stride * channels, row_size = d.out_width * channels;
    const float *x = In(context, 0), *kernel = In(context, 1);
    float* out = Out(context, 0, Backward ? input.shape() : shape);
    if (!context->status().ok()) return;

    if (!Backward) {
      ParallelFor(context, d.images * d.out_height, 9 * row_size, [&](int64_t row) {
        std::fill_n(out + row * row_size, row_size, 0.f);
        d.EachRun(row / d.out_height, row % d.out_height, [&](int64_t tap, int64_t in, int64_t at, int64_t pixels) {
          AddScaled(out + at, channels, x + in, step, kernel + tap, pixels, channels);
        });
      });
      return;
    }
    OP_REQUIRES(context, context->input(2).shape() == shape,
                errors::InvalidArgument("the depthwise convolution got a gradient of mismatched shape"));
    float* of_kernel = Out(context, 1, weights.shape());
    if (!context->status().ok()) return;
    const float* dy = In(context, 2);
    const int64_t taps = weights.NumElements(), in_row = d.width * channels;
    Buffer partial(d.images * taps);
    ParallelFor(context, d.images, 20 * d.out_height * row_size, [&](int64_t image) {
      float* sums = partial.data() + image * taps;
      for (int64_t row = 0, cleared = 0; row < d.out_height; ++row) {
        // Rows are zeroed just before their first use, while they can stay in the cache.
        const int64_t reach = row + 1 == d.out_height ? d.height : std::min(d.height, row * d.stride + d.side);
        std::fill_n(out + (image * d.height + cleared) * in_row, (reach - cleared) * in_row, 0.f);
        cleared = reach;
        d.EachRun(image, row, [&](int64_t tap, int64_t in, int64_t at, int64_t pixels) {
          AddScaled(out + in, step, dy + at, channels, kernel + tap, pixels, channels);
          int64_t c = 0;
          for (; c + kLanes <= channels; c += kLanes) {
            Floats even{}, odd{};
            const float *a = x + in + c, *b = dy + at + c;
            int64_t p = 0;
            for (; p + 2 <= pixels; p += 2, a += 2 * step, b += 2 * channels) {
              even += Load(a) * Load(b), odd += Load(a + step) * Load(b + channels);
            }
            if (p < pixels) even += Load(a) * Load(b);
            Store(sums + tap + c, Load(sums + tap + c) + even + odd);
          }
          for (; c < channels; ++c) {
            for (int64_t p = 0; p < pixels; ++p) sums[tap + c] += x[in + p * step + c] * dy[at + p * channels + c];
          }
        });
      }
    });
    SumRows(partial.data(), d.images, taps, of_kernel);
  }

 private:
  int stride_;
};

REGISTER_OP("ExamplesDepthwise")
    .Input("x: float")
    .Input("kernel: float")
    .Attr("stride: int >= 1")
    .Output("y: float")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->UnknownShapeOfRank(4));
      return Status();
    });
REGISTER_OP("ExamplesDepthwiseGrad")
    .Input("x: float")
    .Input("kernel: float")
    .Input("dy: float")
    .Attr("stride: int >= 1")
    .Output("dx: float")
    .Output("dkernel: float")
    .SetShapeFn(ShapedLikeInputs);
REGISTER_KERNEL_BUILDER(Name("ExamplesDepthwise").Device(DEVICE_CPU), DepthwiseOp<false>);
REGISTER_KERNEL_BUILDER(Name("ExamplesDepthwiseGrad").Device(DEVICE_CPU), DepthwiseOp<true>);

}  // namespace
