// Convolution over up to three axes in float32, channels last, with its two gradients. Each op is linear in both its
// tensors, so the three are also each other's gradients.
#pragma once

#include "convnet_winograd.h"

namespace {

void Convolve(OpKernelContext* context, const Windows& windows, int64_t filters, const float* x, const float* kernel, float* y) {
  if (Winograd::Suits(windows, filters)) return Winograd(context, windows, filters).Convolve(x, kernel, false, y);
  Product(context, Matrix::Of(x, windows), {kernel, filters}, {y, filters}, windows.Rows(), windows.Columns(), filters);
}

void KernelGradient(OpKernelContext* context, const Windows& windows, int64_t filters, const float* x, const float* dy, float* to) {
  if (Winograd::Suits(windows, filters)) return Winograd(context, windows, filters).KernelGradient(x, dy, to);
  Product(context, Matrix::Of(x, windows).Transposed(), {dy, filters}, {to, filters}, windows.Columns(), windows.Rows(), filters);
}

// Pixels that are a whole stride apart meet the same taps, so each such phase is one convolution over dy.
void InputGradient(OpKernelContext* context, const Windows& windows, int64_t filters, const float* kernel, const float* dy, float* dx) {
  const auto& axes = windows.axes;
  const int64_t channels = windows.channels;
  for (int64_t phase = 0; phase < axes[0].stride * axes[1].stride * axes[2].stride; ++phase) {
    Windows read{windows.images, filters}, written{windows.images, channels};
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
      ParallelFor(context, written.Rows(), channels, [&](int64_t row) { std::fill_n(dx + written.Offset(row), channels, 0.f); });
      continue;
    }
    if (written.IsPointwise() && read.Taps() == windows.Taps() && Winograd::Suits(read, channels)) {
      return Winograd(context, read, channels).Convolve(dy, kernel, true, dx);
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
    Tensor gathered;
    if (read.Taps() > 1) {
      OP_REQUIRES_OK(context, context->allocate_temp(DT_FLOAT, {channels, read.Columns()}, &gathered));
      float* to = gathered.flat<float>().data();
      ParallelFor(context, read.Taps(), channels * filters, [&](int64_t tap) {
        const float* from = tap_at(tap);
        for (int64_t c = 0; c < channels; ++c) CopyFloats(from + c * filters, filters, to + (c * read.Taps() + tap) * filters);
      });
      weights.data = to;
    }
    Product(context, Matrix::Of(dy, read), weights.Transposed(), Matrix::Of(dx, written), read.Rows(), read.Columns(), channels);
  }
}

// Of x, the kernel and y, the op computes number `Wanted` from the other two. A gradient also gets its shape.
template <int Wanted>
class ConvolutionOp : public OpKernel {
 public:
  explicit ConvolutionOp(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("strides", &strides_));
    OP_REQUIRES_OK(context, context->GetAttr("same", &same_));
    const bool positive = std::all_of(strides_.begin(), strides_.end(), [](int stride) { return stride > 0; });
    OP_REQUIRES(context, strides_.size() <= 3 && positive, errors::InvalidArgument("give up to three positive strides"));
  }

  void Compute(OpKernelContext* context) override {
    TensorShape shapes[3];
    for (int i = 0; i < 2; ++i) shapes[i < Wanted ? i : i + 1] = context->input(i).shape();
    if (Wanted != 2) {
      const auto sizes = context->input(2).flat<int32_t>();
      OP_REQUIRES_OK(context, TensorShapeUtils::MakeShape(sizes.data(), sizes.size(), &shapes[Wanted]));
    }
    const TensorShape &x = shapes[0], &kernel = shapes[1];
    const int spatial = strides_.size(), leading = x.dims() - spatial - 1;
    OP_REQUIRES(context, leading >= 0 && kernel.dims() == spatial + 2 && kernel.num_elements() &&
                             kernel.dim_size(spatial) == x.dim_size(x.dims() - 1),
                Mismatch(shapes));
    Windows windows{1, kernel.dim_size(spatial)};
    for (int i = 0; i < leading; ++i) windows.images *= x.dim_size(i);
    const int64_t filters = kernel.dim_size(spatial + 1);
    TensorShape y = x;
    y.set_dim(y.dims() - 1, filters);
    for (int i = 0; i < spatial; ++i) {
      const int64_t size = x.dim_size(leading + i), taps = kernel.dim_size(i), stride = strides_[i];
      OP_REQUIRES(context, same_ || size >= taps, Mismatch(shapes));
      const int64_t count = Ceiling(same_ ? size : size - taps + 1, stride);
      windows.axes[3 - spatial + i] = {size, taps, stride, PadBefore(size, taps, stride, count), count};
      y.set_dim(leading + i, count);
    }
    if (Wanted == 2) shapes[2] = y;
    OP_REQUIRES(context, shapes[2] == y, Mismatch(shapes));
    float* out = Out(context, 0, shapes[Wanted]);
    if (!context->status().ok()) return;
    (Wanted == 0 ? InputGradient : Wanted == 1 ? KernelGradient : Convolve)(context, windows, filters, In(context, 0), In(context, 1), out);
  }

 private:
  static Status Mismatch(const TensorShape* shapes) {
    return errors::InvalidArgument("a kernel of shape ", shapes[1].DebugString(), " does not fit inputs of shape ",
                                   shapes[0].DebugString(), ", or their gradient");
  }

  std::vector<int> strides_;
  bool same_;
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
  REGISTER_OP(name).Attr("strides: list(int)").Attr("same: bool").Input(first).Input(second).Output("result: float")

CONVOLUTION_OP("ExamplesConvolveInput", 0, "kernel: float", "dy: float").Input("shape: int32").SetShapeFn(ShapeAsGiven);
CONVOLUTION_OP("ExamplesConvolveKernel", 1, "x: float", "dy: float").Input("shape: int32").SetShapeFn(ShapeAsGiven);
CONVOLUTION_OP("ExamplesConvolve", 2, "x: float", "kernel: float").SetShapeFn(ShapeOfResult);

}  // namespace
