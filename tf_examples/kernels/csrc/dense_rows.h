// Layer norm, GELU and dropout, each in one pass over memory. They compute in float32, and their tensors may be bfloat16.
#pragma once

#include "dense_dropout.h"
#include "values.h"

namespace {

constexpr int64_t kPiece = 2048;

// Calls work(start, count, chunk) on pieces that fit in the cache.
template <typename Work>
void InPieces(OpKernelContext* context, int64_t size, Work work) {
  ParallelFor(context, Ceiling(size, kPiece), 2 * kPiece, [&](int64_t piece) {
    const int64_t start = piece * kPiece, count = std::min(kPiece, size - start);
    Chunk chunk(start, count);
    work(start, count, chunk);
  });
}

// Inputs: x, scale, offset, and backwards the gradient of the output.
template <bool Backward>
class LayerNorm : public OpKernel {
 public:
  explicit LayerNorm(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("epsilon", &epsilon_));
  }

  void Compute(OpKernelContext* context) override {
    const TensorShape shape = context->input(0).shape(), vector = context->input(1).shape();
    OP_REQUIRES(context,
                shape.dims() && vector == TensorShape({shape.dim_size(shape.dims() - 1)}) && vector.num_elements() &&
                    context->input(2).shape() == vector && (!Backward || context->input(3).shape() == shape),
                errors::InvalidArgument("layer norm got mismatched shapes"));
    constexpr int64_t kRows = 32;
    const int64_t width = vector.num_elements(), rows = shape.num_elements() / width;
    const int64_t blocks = RoundUp(rows, kRows) / kRows;
    const Values x(context->input(0)), dy = Backward ? Values(context->input(3)) : Values(), out = Values::Output(context, 0, {});
    if (!context->status().ok()) return;
    Buffer partial(Backward ? 2 * blocks * width : 0);
    // In a short row, loops of unknown length cost more than the arithmetic.
    const auto normalize = width == 32 ? &LayerNorm::Rows<32> : width == 64 ? &LayerNorm::Rows<64> : &LayerNorm::Rows<Eigen::Dynamic>;
    ParallelFor(context, blocks, 8 * kRows * width, [&](int64_t block) {
      float* sums = Backward ? partial.data() + block * width : nullptr;
      const int64_t count = std::min(kRows, rows - block * kRows);
      Chunk chunk(block * kRows * width, count * width);
      (this->*normalize)(context, chunk.Read(x), chunk.Read(dy), count, width, chunk.Write(out), sums, blocks * width);
    });
    for (int i = 0; Backward && i < 2; ++i) {
      if (float* sum = Out(context, 1 + i, vector)) SumRows(partial.data() + i * blocks * width, blocks, width, sum);
    }
  }

 private:
  // Backwards, it adds the scale's gradient to `sums`, and the offset's `apart` floats further on.
  template <int Width>
  void Rows(OpKernelContext* context, const float* inputs, const float* gradients, int64_t rows, int64_t width, float* out,
            float* sums, int64_t apart) const {
    using Row = Eigen::Map<Eigen::Array<float, Width, 1>>;
    using ConstRow = Eigen::Map<const Eigen::Array<float, Width, 1>>;
    const ConstRow scale(In(context, 1), width), offset(In(context, 2), width);
    for (int64_t row = 0; row < rows; ++row) {
      const ConstRow x(inputs + row * width, width);
      Row y(out + row * width, width);
      y = x - x.mean();
      const float inverse = 1 / std::sqrt(y.square().mean() + epsilon_);
      if (!Backward) {
        y = y * inverse * scale + offset;
        continue;
      }
      const ConstRow dy(gradients + row * width, width);
      y *= inverse;
      Row(sums, width) += dy * y;
      Row(sums + apart, width) += dy;
      const float centre = (dy * scale).mean(), slope = (dy * scale * y).mean();
      y = inverse * (dy * scale - centre - slope * y);
    }
  }

  float epsilon_;
};

// Inputs: x, and backwards the gradient of the output.
template <bool Backward>
class Gelu : public OpKernel {
 public:
  explicit Gelu(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("approximate", &approximate_));
  }

  void Compute(OpKernelContext* context) override {
    const TensorShape shape = context->input(0).shape();
    OP_REQUIRES(context, context->input(Backward).shape() == shape, errors::InvalidArgument("GELU got mismatched shapes"));
    const Values xs(context->input(0)), dys = Backward ? Values(context->input(1)) : Values(), out = Values::Output(context, 0, {Backward});
    if (!context->status().ok()) return;
    InPieces(context, shape.num_elements(), [&](int64_t, int64_t count, Chunk& chunk) {
      const ConstArray x(chunk.Read(xs), count), dy(chunk.Read(dys), count);
      Array y(chunk.Write(out), count);
      float scratch[kPiece];
      Array odd(scratch, count);
      constexpr float kRoot = 0.7978845608f, kCubic = 0.044715f;
      if (approximate_) {
        odd = (kRoot * x * (1 + kCubic * x.square())).tanh();
      } else {
        odd = (x * 0.7071067812f).erf();
      }
      if (!Backward) {
        y = 0.5f * x * (1 + odd);
      } else if (approximate_) {
        y = dy * 0.5f * (1 + odd + x * (1 - odd.square()) * kRoot * (1 + 3 * kCubic * x.square()));
      } else {
        y = dy * 0.5f * (1 + odd + x * kRoot * (-0.5f * x.square()).exp());
      }
    });
  }

 private:
  bool approximate_;
};

// It is its own gradient.
class Dropout : public DroppingOp {
 public:
  using DroppingOp::DroppingOp;

  void Compute(OpKernelContext* context) override {
    OP_REQUIRES(context, context->input(1).NumElements() == 2, errors::InvalidArgument("dropout got a mismatched seed"));
    const DropoutMask mask(context->input(1), rate_);
    const Values x(context->input(0)), y = Values::Output(context, 0, {0});
    if (!context->status().ok()) return;
    InPieces(context, context->input(0).NumElements(),
             [&](int64_t start, int64_t count, Chunk& chunk) { mask.Apply(start, count, chunk.Read(x), chunk.Write(y)); });
  }
};

#define CPU_OP(name, kernel) \
  REGISTER_KERNEL_BUILDER(Name(name).Device(DEVICE_CPU), kernel); \
  REGISTER_OP(name).Attr("T: {float, bfloat16}").SetShapeFn(ShapedLikeInputs)

CPU_OP("ExamplesLayerNorm", LayerNorm<false>)
    .Input("x: T").Input("scale: float").Input("offset: float").Attr("epsilon: float").Output("y: T");
CPU_OP("ExamplesLayerNormGrad", LayerNorm<true>)
    .Input("x: T").Input("scale: float").Input("offset: float").Input("dy: T").Attr("epsilon: float")
    .Output("dx: T").Output("dscale: float").Output("doffset: float");
CPU_OP("ExamplesGelu", Gelu<false>).Input("x: T").Attr("approximate: bool").Output("y: T");
CPU_OP("ExamplesGeluGrad", Gelu<true>).Input("x: T").Input("dy: T").Attr("approximate: bool").Output("dx: T");
CPU_OP("ExamplesDropout", Dropout).Input("x: T").Input("seed: int32").Attr("rate: float").Output("y: T");

}  // namespace
