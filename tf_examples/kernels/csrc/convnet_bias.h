// A convolution's bias and ReLU in one pass, and their gradients in another.
#pragma once

#include "common.h"

namespace {

// Inputs: x and the bias. Backwards: the gradient of the output, and the output.
template <bool Backward>
class BiasRelu : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    const TensorShape shape = context->input(0).shape();
    const int64_t channels = shape.dims() ? shape.dim_size(shape.dims() - 1) : 0;
    OP_REQUIRES(context, channels && context->input(1).shape() == (Backward ? shape : TensorShape({channels})),
                errors::InvalidArgument("the bias and ReLU got mismatched shapes"));
    constexpr int64_t kRows = 256;
    const int64_t rows = shape.num_elements() / channels, blocks = Ceiling(rows, kRows);
    const float *first = In(context, 0), *second = In(context, 1);
    float *out = OutInPlace(context, 0), *of_bias = Backward ? Out(context, 1, {channels}) : nullptr;
    if (!context->status().ok()) return;
    Buffer partial(Backward ? blocks * channels : 0);
    ParallelFor(context, blocks, kRows * channels, [=, partial = partial.data()](int64_t block) {
      for (int64_t at = block * kRows * channels; at < std::min(rows, (block + 1) * kRows) * channels; at += channels) {
        // The output may be the first input itself, element for element.
#pragma GCC ivdep
        for (int64_t c = 0; c < channels; ++c) {
          const float value = first[at + c], other = second[Backward ? at + c : c];
          if (Backward) {
            partial[block * channels + c] += out[at + c] = other > 0 ? value : 0;
          } else {
            out[at + c] = value + other < 0 ? 0 : value + other;
          }
        }
      }
    });
    if (Backward) SumRows(partial.data(), blocks, channels, of_bias);
  }
};

REGISTER_OP("ExamplesBiasRelu").Input("x: float").Input("bias: float").Output("y: float").SetShapeFn(ShapedLikeInputs);
REGISTER_OP("ExamplesBiasReluGrad")
    .Input("dy: float").Input("y: float").Output("dx: float").Output("dbias: float")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->input(0));
      c->set_output(1, c->Vector(c->Dim(c->input(0), -1)));
      return Status();
    });
REGISTER_KERNEL_BUILDER(Name("ExamplesBiasRelu").Device(DEVICE_CPU), BiasRelu<false>);
REGISTER_KERNEL_BUILDER(Name("ExamplesBiasReluGrad").Device(DEVICE_CPU), BiasRelu<true>);

}  // namespace
