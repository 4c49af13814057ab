// CPU ops in float32 that each read memory once: layer norm, GELU, dropout, attention, decoding, particle flow, and Adam's update.

#include "common.h"
#include "dense_attention.h"
#include "dense_dropout.h"
#include "dense_elements.h"
#include "dense_events.h"
#include "dense_few_rows.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"

namespace {

// Calls work(start, count) on pieces that fit in the cache.
template <typename Work>
void InPieces(OpKernelContext* context, int64_t size, Work work) {
  constexpr int64_t kPiece = 2048;
  ParallelFor(context, RoundUp(size, kPiece) / kPiece, 4 * kPiece,
              [&](int64_t piece) { work(piece * kPiece, std::min(kPiece, size - piece * kPiece)); });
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
    constexpr int64_t kRows = 64;
    const int64_t width = vector.num_elements(), rows = shape.num_elements() / width;
    const int64_t blocks = RoundUp(rows, kRows) / kRows;
    float* out = Out(context, 0, shape);
    if (!context->status().ok()) return;
    Buffer partial(Backward ? 2 * blocks * width : 0);
    // In a short row, loops of unknown length cost more than the arithmetic.
    const auto normalize = width == 32 ? &LayerNorm::Rows<32> : width == 64 ? &LayerNorm::Rows<64> : &LayerNorm::Rows<Eigen::Dynamic>;
    ParallelFor(context, blocks, 8 * kRows * width, [&](int64_t block) {
      float* sums = Backward ? partial.data() + block * width : nullptr;
      (this->*normalize)(context, block * kRows, std::min(rows, (block + 1) * kRows), width, out, sums, blocks * width);
    });
    for (int i = 0; Backward && i < 2; ++i) {
      if (float* sum = Out(context, 1 + i, vector)) SumRows(partial.data() + i * blocks * width, blocks, width, sum);
    }
  }

 private:
  // Backwards, it adds the scale's gradient to `sums`, and the offset's `apart` floats further on.
  template <int Width>
  void Rows(OpKernelContext* context, int64_t first, int64_t end, int64_t width, float* out, float* sums, int64_t apart) const {
    using Row = Eigen::Map<Eigen::Array<float, Width, 1>>;
    using ConstRow = Eigen::Map<const Eigen::Array<float, Width, 1>>;
    const ConstRow scale(In(context, 1), width), offset(In(context, 2), width);
    const float *inputs = In(context, 0), *gradients = Backward ? In(context, 3) : nullptr;
    for (int64_t row = first; row < end; ++row) {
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
    const float *xs = In(context, 0), *dys = In(context, Backward);
    float* out = Backward ? OutInPlace(context, 1) : Out(context, 0, shape);
    if (!context->status().ok()) return;
    InPieces(context, shape.num_elements(), [&](int64_t start, int64_t count) {
      const ConstArray x(xs + start, count), dy(dys + start, count);
      Array y(out + start, count);
      float scratch[2048];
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
    const float* x = In(context, 0);
    const int64_t size = context->input(0).NumElements();
    float* y = OutInPlace(context, 0);
    if (!context->status().ok()) return;
    InPieces(context, size, [=](int64_t start, int64_t count) { mask.Apply(start, count, x + start, y + start); });
  }
};

// Inputs: the weight and its two moments, the gradient, and [rate, beta 1, beta 2, epsilon, clip, share kept].
class Adam : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    OP_REQUIRES(context, context->input(4).NumElements() == 6, errors::InvalidArgument("Adam got mismatched settings"));
    core::RefCountPtr<Var> variables[3];
    float* values[3];
    for (int i = 0; i < 3; ++i) {
      OP_REQUIRES_OK(context, LookupResource(context, HandleFromInput(context, i), &variables[i]));
      mutex_lock lock(*variables[i]->mu());
      Tensor& tensor = *variables[i]->tensor();
      OP_REQUIRES(context, tensor.dtype() == DT_FLOAT && tensor.shape() == context->input(3).shape(),
                  errors::InvalidArgument("Adam got mismatched shapes"));
      // Whoever read the variable earlier keeps the old values.
      if (!tensor.RefCountIsOne()) {
        Tensor copy;
        OP_REQUIRES_OK(context, context->allocate_temp(DT_FLOAT, tensor.shape(), &copy));
        std::copy_n(tensor.flat<float>().data(), tensor.NumElements(), copy.flat<float>().data());
        tensor = copy;
      }
      values[i] = tensor.flat<float>().data();
    }
    const float *gradient = In(context, 3), *settings = In(context, 4);
    InPieces(context, context->input(3).NumElements(), [&](int64_t start, int64_t count) {
      const float rate = settings[0], new_1 = 1 - settings[1], new_2 = 1 - settings[2];
      const float epsilon = settings[3], clip = settings[4], kept = settings[5];
      float *__restrict w = values[0] + start, *__restrict m = values[1] + start, *__restrict v = values[2] + start;
      for (int64_t i = 0; i < count; ++i) {
        const float g = gradient[start + i] * clip;
        m[i] += (g - m[i]) * new_1;
        v[i] += (g * g - v[i]) * new_2;
        w[i] = w[i] * kept - rate * m[i] / (std::sqrt(v[i]) + epsilon);
      }
    });
  }
};

#define CPU_OP(name, kernel) \
  REGISTER_KERNEL_BUILDER(Name(name).Device(DEVICE_CPU), kernel); \
  REGISTER_OP(name).SetShapeFn(ShapedLikeInputs)

CPU_OP("ExamplesLayerNorm", LayerNorm<false>)
    .Input("x: float").Input("scale: float").Input("offset: float").Attr("epsilon: float").Output("y: float");
CPU_OP("ExamplesLayerNormGrad", LayerNorm<true>)
    .Input("x: float").Input("scale: float").Input("offset: float").Input("dy: float").Attr("epsilon: float")
    .Output("dx: float").Output("dscale: float").Output("doffset: float");
CPU_OP("ExamplesGelu", Gelu<false>).Input("x: float").Attr("approximate: bool").Output("y: float");
CPU_OP("ExamplesGeluGrad", Gelu<true>).Input("x: float").Input("dy: float").Attr("approximate: bool").Output("dx: float");
CPU_OP("ExamplesDropout", Dropout).Input("x: float").Input("seed: int32").Attr("rate: float").Output("y: float");
CPU_OP("ExamplesAdam", Adam)
    .Input("weight: resource").Input("mean: resource").Input("square: resource").Input("gradient: float")
    .Input("settings: float");

}  // namespace
