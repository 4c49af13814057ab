// The passes of squeeze-and-excitation over [images, pixels..., channels], with a value for each image and channel.
// The three ops are linear in each tensor, so they are also each other's gradients.
#pragma once

#include "convnet_stages.h"

namespace {

// The pixels of each image, in slots. Where the shapes do not fit, the context fails.
struct Images {
  int64_t count = 0, pixels = 0, channels = 0;
  Parts slots{0, 1, 1};

  Images(OpKernelContext* context, const TensorShape& shape) {
    OP_REQUIRES(context, shape.dims() >= 2, errors::InvalidArgument("a gate needs images and channels"));
    count = shape.dim_size(0), channels = shape.dim_size(shape.dims() - 1), pixels = 1;
    for (int i = 1; i < shape.dims() - 1; ++i) pixels *= shape.dim_size(i);
    slots = SlotsOf(pixels, 4);
  }

  // Calls work(task, image, the first float, rows) on all threads.
  template <typename Work>
  void EachSlot(OpKernelContext* context, Work work) const {
    ParallelFor(context, count * slots.count, 2 * pixels / slots.count * channels, [&](int64_t task) {
      const int64_t image = task / slots.count;
      const Span rows = slots[task % slots.count];
      work(task, image, (image * pixels + rows.start) * channels, rows.size);
    });
  }
};

// y = x * gate, or without `Scales` the gate alone, spread over the pixels of x. The gate is [images, channels].
template <bool Scales>
class Gate : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    const Images images(context, context->input(0).shape());
    const int64_t channels = images.channels;
    OP_REQUIRES(context, context->input(1).shape() == TensorShape({images.count, channels}), errors::InvalidArgument("a gate got mismatched shapes"));
    const float *x = In(context, 0), *gates = In(context, 1);
    float* y = OutInPlace(context, 0);
    if (!context->status().ok()) return;
    images.EachSlot(context, [=](int64_t, int64_t image, int64_t first, int64_t rows) {
      EachTile(rows, channels, [=](int64_t row, auto count, int64_t c, auto lanes) ALWAYS_INLINE {
        const Floats gate = lanes.Read(gates + image * channels + c);
        for (int64_t i = 0, at = first + row * channels + c; i < count; ++i, at += channels) lanes.Write(y + at, Scales ? lanes.Read(x + at) * gate : gate);
      });
    });
  }
};

// The sum over each image's pixels of one tensor, or of the product of two.
class PixelSums : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    const Images images(context, context->input(0).shape());
    const int64_t channels = images.channels, slots = images.slots.count, last = context->num_inputs() - 1;
    OP_REQUIRES(context, last <= 1 && context->input(last).shape() == context->input(0).shape(), errors::InvalidArgument("a gate got mismatched shapes"));
    const float *a = In(context, 0), *b = last ? In(context, 1) : nullptr;
    float* sums = Out(context, 0, {images.count, channels});
    if (!context->status().ok()) return;
    ChannelVectors partial(images.count * slots, channels);
    images.EachSlot(context, [&](int64_t task, int64_t, int64_t first, int64_t rows) {
      EachTile(rows, channels, [=, own = partial[task]](int64_t row, auto count, int64_t c, auto lanes) ALWAYS_INLINE {
        Floats sum{};
        for (int64_t i = 0, at = first + row * channels + c; i < count; ++i, at += channels) sum += b ? lanes.Read(a + at) * lanes.Read(b + at) : lanes.Read(a + at);
        Store(own + c, Load(own + c) + sum);
      });
    });
    for (int64_t image = 0; image < images.count; ++image) SumRows(partial[image * slots], slots, channels, sums + image * channels, partial[1] - partial[0]);
  }
};

#define SPREADING_OP(name, scales)                                      \
  REGISTER_KERNEL_BUILDER(Name(name).Device(DEVICE_CPU), Gate<scales>); \
  REGISTER_OP(name).Input("x: float").Input("gate: float").Output("y: float").SetShapeFn(ShapedLikeInputs)

SPREADING_OP("ExamplesGate", true);
SPREADING_OP("ExamplesSpread", false);

REGISTER_KERNEL_BUILDER(Name("ExamplesPixelSums").Device(DEVICE_CPU), PixelSums);
REGISTER_OP("ExamplesPixelSums").Attr("N: int >= 1").Input("factors: N * float").Output("sums: float").SetShapeFn([](InferenceContext* c) {
  shape_inference::ShapeHandle x;
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(0), 2, &x));
  c->set_output(0, c->Matrix(c->Dim(x, 0), c->Dim(x, -1)));
  return Status();
});

}  // namespace
