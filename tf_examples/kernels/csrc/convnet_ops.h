// A convolution alone, and its two gradients. Each op is linear in both its tensors, so the three are also each other's
// gradients. The input's gradient is a transposed convolution, or without axes a product with a transposed matrix.
#pragma once

#include "convnet_general.h"

namespace {

// What the ops of this library that convolve have in common.
class ConvolvingOp : public OpKernel {
 public:
  explicit ConvolvingOp(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("strides", &strides_));
    OP_REQUIRES_OK(context, context->GetAttr("same", &same_));
    OP_REQUIRES_OK(context, context->GetAttr("groups", &groups_));
    const bool positive = std::all_of(strides_.begin(), strides_.end(), [](int stride) { return stride > 0; });
    OP_REQUIRES(context, strides_.size() <= 3 && positive, errors::InvalidArgument("give up to three positive strides"));
  }

 protected:
  // Describes the convolution of x by a kernel, and sets the shape of y. Where they do not fit, the context fails.
  Convolution Describe(OpKernelContext* context, const TensorShape& x, const TensorShape& kernel, TensorShape& y) const {
    const int spatial = strides_.size(), leading = x.dims() - spatial - 1;
    bool fits = leading >= 0 && kernel.dims() == spatial + 2 && kernel.num_elements() &&
                kernel.dim_size(spatial) * groups_ == x.dim_size(x.dims() - 1) && kernel.dim_size(spatial + 1) % groups_ == 0;
    for (int i = 0; fits && i < spatial; ++i) fits = same_ || x.dim_size(leading + i) >= kernel.dim_size(i);
    if (!fits) {
      context->SetStatus(errors::InvalidArgument("a kernel of shape ", kernel.DebugString(), " does not fit inputs of shape ", x.DebugString()));
      return {};
    }
    Convolution convolution{{1, x.dim_size(x.dims() - 1)}, kernel.dim_size(spatial + 1), groups_};
    for (int i = 0; i < leading; ++i) convolution.windows.images *= x.dim_size(i);
    y = x;
    y.set_dim(y.dims() - 1, convolution.filters);
    for (int i = 0; i < spatial; ++i) {
      const int64_t size = x.dim_size(leading + i), taps = kernel.dim_size(i), stride = strides_[i];
      const int64_t count = Ceiling(same_ ? size : size - taps + 1, stride);
      convolution.windows.axes[3 - spatial + i] = {size, taps, stride, PadBefore(size, taps, stride, count), count};
      y.set_dim(leading + i, count);
    }
    return convolution;
  }

 private:
  std::vector<int> strides_;
  bool same_;
  int64_t groups_;
};

// Of x, the kernel and y, the op computes number `Wanted` from the other two. A gradient also gets its shape.
template <int Wanted>
class ConvolutionOp : public ConvolvingOp {
 public:
  using ConvolvingOp::ConvolvingOp;

  void Compute(OpKernelContext* context) override {
    TensorShape shapes[3], y;
    for (int i = 0; i < 2; ++i) shapes[i < Wanted ? i : i + 1] = context->input(i).shape();
    if (Wanted != 2) {
      const auto sizes = context->input(2).flat<int32_t>();
      OP_REQUIRES_OK(context, TensorShapeUtils::MakeShape(sizes.data(), sizes.size(), &shapes[Wanted]));
    }
    const Convolution convolution = Describe(context, shapes[0], shapes[1], y);
    if (!context->status().ok()) return;
    if (Wanted == 2) shapes[2] = y;
    OP_REQUIRES(context, shapes[2] == y, errors::InvalidArgument("a convolution got a gradient of mismatched shape"));
    float* out = Out(context, 0, shapes[Wanted]);
    if (!context->status().ok()) return;
    if (Wanted == 0) InputGradient(context, convolution, In(context, 0), In(context, 1), out);
    if (Wanted == 1) KernelGradient(context, convolution, In(context, 0), In(context, 1), out);
    if (Wanted == 2) Convolve(context, convolution, In(context, 0), In(context, 1), out);
  }
};

Status ShapeOfResult(InferenceContext* c) {
  std::vector<int> strides;
  bool same;
  TF_RETURN_IF_ERROR(c->GetAttr("strides", &strides));
  TF_RETURN_IF_ERROR(c->GetAttr("same", &same));
  const int spatial = strides.size();
  shape_inference::ShapeHandle y, kernel;
  TF_RETURN_IF_ERROR(c->WithRankAtLeast(c->input(0), spatial + 1, &y));
  TF_RETURN_IF_ERROR(c->WithRank(c->input(1), spatial + 2, &kernel));
  TF_RETURN_IF_ERROR(c->ReplaceDim(y, -1, c->Dim(kernel, -1), &y));
  for (int i = 0; i < spatial; ++i) {
    const int64_t size = c->Value(c->Dim(y, i - spatial - 1)), taps = same ? 1 : c->Value(c->Dim(kernel, i));
    const bool known = taps > 0 && size >= taps && strides[i] > 0;
    TF_RETURN_IF_ERROR(c->ReplaceDim(y, i - spatial - 1, c->MakeDim(known ? Ceiling(size - taps + 1, strides[i]) : -1), &y));
  }
  c->set_output(0, y);
  return Status();
}

Status ShapeAsGiven(InferenceContext* c) {
  shape_inference::ShapeHandle shape;
  TF_RETURN_IF_ERROR(c->MakeShapeFromShapeTensor(2, &shape));
  c->set_output(0, shape);
  return Status();
}

#define CONVOLUTION_OP(name, wanted, first, second)                                \
  REGISTER_KERNEL_BUILDER(Name(name).Device(DEVICE_CPU), ConvolutionOp<wanted>); \
  REGISTER_OP(name).Attr("strides: list(int)").Attr("same: bool").Attr("groups: int >= 1 = 1").Input(first).Input(second).Output("result: float")

CONVOLUTION_OP("ExamplesConvolveInput", 0, "kernel: float", "dy: float").Input("shape: int32").SetShapeFn(ShapeAsGiven);
CONVOLUTION_OP("ExamplesConvolveKernel", 1, "x: float", "dy: float").Input("shape: int32").SetShapeFn(ShapeAsGiven);
CONVOLUTION_OP("ExamplesConvolve", 2, "x: float", "kernel: float").SetShapeFn(ShapeOfResult);

}  // namespace
