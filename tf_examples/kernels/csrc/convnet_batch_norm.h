// Batch normalisation over the last axis, where no convolution takes it over. It is two ops, each with one pass either
// way: the moments, and the normalisation with its shortcut and its activation. The large tensors may be bfloat16.
#pragma once

#include "convnet_stages.h"
#include "values.h"

namespace {

// The op's first input as [rows, channels]. Where it has no such shape, the context fails.
struct Table {
  int64_t channels = 1, rows = 0;
  Parts slots{0, 1, 1};

  explicit Table(OpKernelContext* context) {
    const Tensor& x = context->input(0);
    OP_REQUIRES(context, x.dims() >= 2 && x.dim_size(x.dims() - 1), errors::InvalidArgument("batch norm needs rows and channels"));
    channels = x.dim_size(x.dims() - 1);
    rows = x.NumElements() / channels;
    slots = SlotsOf(rows, 4);
  }

  // Calls work(slot, rows, chunk) on chunks that fit in the cache.
  void EachChunk(OpKernelContext* context, const std::function<void(int64_t, int64_t, Chunk&)>& work) const {
    const int64_t most = RoundUp(Ceiling(4096, channels), 4);
    ParallelFor(context, slots.count, 2 * rows / slots.count * channels, [&](int64_t slot) {
      for (int64_t row = slots[slot].start, end = slots[slot].End(); row < end; row += most) {
        const int64_t count = std::min(most, end - row);
        Chunk chunk(row * channels, count * channels);
        work(slot, count, chunk);
      }
    });
  }
};

// It passes x on, so that the gradient op gets all that arrives at x, and can add to that in place.
class MomentsOp : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    const Table table(context);
    const int64_t channels = table.channels;
    float *mean = Out(context, 1, {channels}), *variance = Out(context, 2, {channels});
    if (!context->status().ok()) return;
    const Values x(context->input(0));
    Moments moments(table.slots.count, channels);
    table.EachChunk(context, [&](int64_t slot, int64_t rows, Chunk& chunk) { moments.Add(slot, {chunk.Read(x), channels}, rows); });
    moments.Write(mean, variance);
    context->set_output(0, context->input(0));
  }
};

// Inputs: x, dy, the mean, and the gradients of the mean and the variance.
class MomentsGradient : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    const Table table(context);
    const int64_t channels = table.channels;
    const Arrival arrival(VectorInputs(context, 2, 3, channels), false, table.rows, channels);
    OP_REQUIRES(context, context->input(1).shape() == context->input(0).shape(), errors::InvalidArgument("batch norm got mismatched shapes"));
    const Values x(context->input(0)), dy(context->input(1)), dx = Values::Output(context, 0, {1});
    if (!context->status().ok()) return;
    table.EachChunk(context, [&](int64_t, int64_t rows, Chunk& chunk) {
      arrival.Complete({chunk.Read(x), channels}, {chunk.Read(dy), channels}, {chunk.Write(dx), channels}, rows);
    });
  }
};

// Inputs: x, scale, offset, mean, variance, no shortcut or one, and backwards the gradient of the output.
template <bool IsBackward>
class Normalize : public OpKernel {
 public:
  explicit Normalize(OpKernelConstruction* context) : OpKernel(context), activation_(context, "activation") {
    OP_REQUIRES_OK(context, context->GetAttr("epsilon", &epsilon_));
    OP_REQUIRES_OK(context, context->GetAttr("S", &shortcuts_));
    OP_REQUIRES(context, shortcuts_ <= 1, errors::InvalidArgument("batch norm takes one shortcut at the most"));
  }

  void Compute(OpKernelContext* context) override {
    constexpr int kShortcut = 5;
    const Table table(context);
    const int64_t channels = table.channels;
    const Normalizer normalizer(VectorInputs(context, 1, 4, channels), channels, epsilon_, activation_);
    for (int i = kShortcut; i < context->num_inputs(); ++i) {
      OP_REQUIRES(context, context->input(i).shape() == context->input(0).shape(), errors::InvalidArgument("batch norm got mismatched shapes"));
    }
    const int last = context->num_inputs() - 1;
    const Values x(context->input(0)), shortcut = shortcuts_ ? Values(context->input(kShortcut)) : Values();
    if (!IsBackward) {
      const Values y = Values::Output(context, 0, {0});
      if (!context->status().ok()) return;
      return table.EachChunk(context, [&](int64_t, int64_t rows, Chunk& chunk) {
        normalizer.Apply({chunk.Read(x), channels}, {chunk.Read(shortcut), channels}, {chunk.Write(y), channels}, rows, {0, channels});
      });
    }
    const Values dy(context->input(last)), dx = Values::Output(context, 0, {last});
    const Values dshortcut = shortcuts_ ? Values::Output(context, kShortcut, {kShortcut}) : Values();
    if (!context->status().ok()) return;
    ChannelSums sums(2, table.slots.count, channels);
    table.EachChunk(context, [&](int64_t slot, int64_t rows, Chunk& chunk) {
      normalizer.PassBack({chunk.Read(x), channels}, {chunk.Read(shortcut), channels}, {chunk.Read(dy), channels}, {chunk.Write(dx), channels},
                          {chunk.Write(dshortcut), channels}, rows, sums, slot);
    });
    normalizer.WriteGradients(context, 1, sums);
  }

 private:
  Activation activation_;
  float epsilon_;
  int shortcuts_;
};

#define BATCH_NORM_OP(name, kernel)                               \
  REGISTER_KERNEL_BUILDER(Name(name).Device(DEVICE_CPU), kernel); \
  REGISTER_OP(name).Attr("T: {float, bfloat16}").Input("x: T")

BATCH_NORM_OP("ExamplesMoments", MomentsOp)
    .Output("y: T").Output("mean: float").Output("variance: float")
    .SetShapeFn([](InferenceContext* c) {
      for (int i = 0; i < 3; ++i) c->set_output(i, i ? c->Vector(c->Dim(c->input(0), -1)) : c->input(0));
      return Status();
    });
BATCH_NORM_OP("ExamplesMomentsGrad", MomentsGradient)
    .Input("dy: T").Input("mean: float").Input("dmean: float").Input("dvariance: float").Output("dx: T").SetShapeFn(ShapedLikeInputs);

#define NORMALIZE_OP(name, backward)                                                                                    \
  BATCH_NORM_OP(name, Normalize<backward>)                                                                              \
      .Attr("epsilon: float").Attr("activation: list(float)").Attr("S: int >= 0").SetShapeFn(ShapedLikeInputs)                  \
      .Input("scale: float").Input("offset: float").Input("mean: float").Input("variance: float").Input("shortcut: S * T")

NORMALIZE_OP("ExamplesNormalize", false).Output("y: T");
NORMALIZE_OP("ExamplesNormalizeGrad", true)
    .Input("dy: T").Output("dx: T").Output("dscale: float").Output("doffset: float").Output("dmean: float").Output("dvariance: float")
    .Output("dshortcut: S * T");

}  // namespace
