// Depthwise convolution with "same" padding and one filter a channel, forward and backward.
#pragma once

#include "windows.h"

namespace {

// A tap, and the pixel that it joins another to, each as an offset along one axis or both.
struct Link {
  int64_t tap, pixel;
};

// For each pixel along an axis of the output, its links to the input. With `backward`, the other way round.
std::vector<std::vector<Link>> LinksAlong(int64_t size, int64_t side, int64_t stride, bool backward) {
  const int64_t count = Ceiling(size, stride), pad = PadBefore(size, side, stride, count);
  std::vector<std::vector<Link>> links(backward ? size : count);
  for (int64_t out = 0; out < count; ++out) {
    for (int64_t tap = 0, in = out * stride - pad; tap < side; ++tap, ++in) {
      if (in >= 0 && in < size) links[backward ? in : out].push_back({tap, backward ? out : in});
    }
  }
  return links;
}

// `Vectors` of one pixel's channels, or with 0 the last `count` of them. Backwards, it also adds to the kernel's `sums`.
template <bool Backward, int Vectors>
inline __attribute__((always_inline)) void Gather(const Link* links, const Link* end, const float* from, const float* kernel,
                                                  const float* x, float* sums, float* to, int count) {
  constexpr int kCount = std::max(1, Vectors);
  const auto load = [=](const float* at, int v) { return Vectors ? Load(at + v * kLanes) : LoadFirst(at, count); };
  const auto store = [=](float* at, int v, Floats values) { Vectors ? Store(at + v * kLanes, values) : StoreFirst(at, values, count); };
  const int64_t newest = links == end ? 0 : end[-1].pixel, middle = links == end ? 0 : links[(end - links) / 2].pixel;
  Floats total[kCount] = {}, own[kCount];
  for (int v = 0; Backward && v < kCount; ++v) own[v] = load(x, v);
  // With this much arithmetic for each line, the processor does not look far enough ahead by itself.
  constexpr int64_t kAhead = 768;
  for (int v = 0; v < kCount; ++v) {
    __builtin_prefetch(to + kAhead + v * kLanes, 1), __builtin_prefetch(from + newest + kAhead + v * kLanes);
    __builtin_prefetch((Backward ? x : from + middle) + kAhead + v * kLanes);
  }
  for (; links != end; ++links) {
    const auto [tap, pixel] = *links;
#pragma GCC unroll 4
    for (int v = 0; v < kCount; ++v) {
      const Floats values = load(from + pixel, v);
      total[v] += values * load(kernel + tap, v);
      if (Backward) store(sums + tap, v, load(sums + tap, v) + values * own[v]);
    }
  }
  for (int v = 0; v < kCount; ++v) store(to, v, total[v]);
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
    const int64_t images = input.dim_size(0), channels = input.dim_size(3), side = weights.dim_size(0), taps = weights.NumElements();
    const TensorShape output({images, Ceiling(input.dim_size(1), stride_), Ceiling(input.dim_size(2), stride_), channels});
    OP_REQUIRES(context, !Backward || context->input(2).shape() == output,
                errors::InvalidArgument("the depthwise convolution got a gradient of mismatched shape"));
    float *out = Out(context, 0, Backward ? input.shape() : output), *of_kernel = Backward ? Out(context, 1, weights.shape()) : nullptr;
    if (!context->status().ok()) return;
    const auto rows = LinksAlong(input.dim_size(1), side, stride_, Backward), columns = LinksAlong(input.dim_size(2), side, stride_, Backward);
    const Tensor& source = context->input(Backward ? 2 : 0);
    const int64_t height = rows.size(), width = columns.size(), source_height = source.dim_size(1), source_width = source.dim_size(2);
    const float *x = In(context, 0), *kernel = In(context, 1), *from = source.flat<float>().data();

    constexpr int64_t kBandRows = 32;
    const int64_t bands = Ceiling(height, kBandRows);
    Buffer partial(Backward ? images * bands * taps : 0);
    ParallelFor(context, images * bands, side * side * std::min(height, kBandRows) * width * channels, [=, &rows, &columns, partial = partial.data()](int64_t piece) {
      const int64_t image = piece / bands, first = piece % bands * kBandRows;
      float* sums = Backward ? partial + piece * taps : out;
      std::vector<Link> links(side * side);
      for (int64_t row = first, at = (image * height + first) * width * channels; row < std::min(height, first + kBandRows); ++row) {
        for (int64_t column = 0; column < width; ++column, at += channels) {
          Link* end = links.data();
          for (const Link down : rows[row]) {
            const int64_t line = (image * source_height + down.pixel) * source_width;
            for (const Link across : columns[column]) *end++ = {(down.tap * side + across.tap) * channels, (line + across.pixel) * channels};
          }
          int64_t c = 0;
          const auto gather = [&](auto vectors, int count = 0) __attribute__((always_inline)) {
            Gather<Backward, vectors>(links.data(), end, from + c, kernel + c, Backward ? x + at + c : x, sums + c, out + at + c, count);
          };
          for (; c + 4 * kLanes <= channels; c += 4 * kLanes) gather(std::integral_constant<int, 4>());
          for (; c + 2 * kLanes <= channels; c += 2 * kLanes) gather(std::integral_constant<int, 2>());
          for (; c < channels; c += kLanes) gather(std::integral_constant<int, 0>(), std::min<int64_t>(kLanes, channels - c));
        }
      }
    });
    if (Backward) SumRows(partial.data(), images * bands, taps, of_kernel);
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
