// The op of a convolution or a dense layer together with the layers around it, and the op of all its gradients.
#pragma once

#include "convnet_depthwise.h"
#include "convnet_ops.h"
#include "convnet_pointwise.h"

namespace {

class LayerOp : public ConvolvingOp {
 public:
  explicit LayerOp(OpKernelConstruction* context) : ConvolvingOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("B", &before_count_));
    OP_REQUIRES_OK(context, context->GetAttr("before_epsilon", &before_epsilon_));
    before_activation_ = Activation(context, "before_activation");
    after_activation_ = Activation(context, "after_activation");
    OP_REQUIRES(context, before_count_ == 4 || (!before_count_ && before_activation_.IsLinear()),
                errors::InvalidArgument("what comes before a convolution is a whole batch norm, or nothing"));
  }

 protected:
  // The first inputs are x, the kernel, and the vectors of the batch norm before.
  static constexpr int kBefore = 2;

  Normalizer Before(OpKernelContext* context, int64_t channels) const {
    return {VectorInputs(context, kBefore, before_count_, channels), channels, before_epsilon_, before_activation_};
  }

  int before_count_;
  float before_epsilon_;
  Activation before_activation_, after_activation_;
};

// Further inputs: the bias or the vectors of the batch norm after, and a shortcut. The moments are empty unless asked for.
class Layer : public LayerOp {
 public:
  explicit Layer(OpKernelConstruction* context) : LayerOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("A", &after_count_));
    OP_REQUIRES_OK(context, context->GetAttr("S", &shortcuts_));
    OP_REQUIRES_OK(context, context->GetAttr("after_epsilon", &after_epsilon_));
    OP_REQUIRES_OK(context, context->GetAttr("moments", &moments_));
    OP_REQUIRES(context, (after_count_ <= 1 || after_count_ == 4) && shortcuts_ <= 1,
                errors::InvalidArgument("what comes after a convolution is a bias or a whole batch norm, and one shortcut"));
  }

  void Compute(OpKernelContext* context) override {
    TensorShape shape;
    const Convolution convolution = Describe(context, context->input(0).shape(), context->input(1).shape(), shape);
    if (!context->status().ok()) return;
    const int64_t filters = convolution.filters;
    const int last = context->num_inputs() - 1;
    OP_REQUIRES(context, !shortcuts_ || context->input(last).shape() == shape, errors::InvalidArgument("the shortcut has a mismatched shape"));
    const Normalizer before = Before(context, convolution.windows.channels);
    const Normalizer after(VectorInputs(context, kBefore + before_count_, after_count_, filters), filters, after_epsilon_, after_activation_);
    if (!context->status().ok()) return;
    float *y = Out(context, 0, shape), *mean = Out(context, 1, {moments_ * filters}), *variance = Out(context, 2, {moments_ * filters});
    if (!context->status().ok()) return;

    const Forward pass{convolution, In(context, 0), In(context, 1), shortcuts_ ? In(context, last) : nullptr,
                       before,      after,          y,              moments_ ? mean : nullptr,                variance};
    if (Depthwise::Suits(convolution)) return Depthwise(convolution).Run(context, pass);
    if (Pointwise::Suits(convolution, !before_count_)) return Pointwise(convolution).Run(context, pass);
    InPasses::Run(context, pass);
  }

 private:
  int after_count_, shortcuts_;
  float after_epsilon_;
  bool moments_;
};

// Further inputs: dy; y, if it had a ReLU or moments; and then its mean, and the gradients of its mean and its variance.
// A gradient that is not wanted is empty.
class LayerGradient : public LayerOp {
 public:
  explicit LayerGradient(OpKernelConstruction* context) : LayerOp(context) {
    int results;
    OP_REQUIRES_OK(context, context->GetAttr("Y", &results));
    OP_REQUIRES_OK(context, context->GetAttr("M", &moment_count_));
    OP_REQUIRES_OK(context, context->GetAttr("of_input", &of_input_));
    OP_REQUIRES_OK(context, context->GetAttr("of_kernel", &of_kernel_));
    OP_REQUIRES_OK(context, context->GetAttr("of_bias", &of_bias_));
    OP_REQUIRES(context, (after_activation_.IsLinear() || after_activation_.IsPlainRelu()) && (!moment_count_ || moment_count_ == 3) &&
                             results == (moment_count_ || after_activation_.IsPlainRelu()) && (of_input_ || !before_count_),
                errors::InvalidArgument("a convolution's gradient got a mismatched set of inputs"));
  }

  void Compute(OpKernelContext* context) override {
    TensorShape shape;
    const TensorShape &x = context->input(0).shape(), &kernel = context->input(1).shape(), nothing({0});
    const Convolution convolution = Describe(context, x, kernel, shape);
    if (!context->status().ok()) return;
    const int64_t filters = convolution.filters;
    const int dy = kBefore + before_count_, y = dy + 1;
    const Normalizer before = Before(context, convolution.windows.channels);
    const Arrival arrival(VectorInputs(context, y + 1, moment_count_, filters), after_activation_.IsPlainRelu(), convolution.windows.Rows(), filters);
    if (!context->status().ok()) return;
    OP_REQUIRES(context, context->input(dy).shape() == shape && (!arrival.NeedsY() || context->input(y).shape() == shape),
                errors::InvalidArgument("a convolution got a gradient of mismatched shape"));
    const auto output = [&](int index, bool is_wanted, const TensorShape& sizes) {
      float* values = Out(context, index, is_wanted ? sizes : nothing);
      return is_wanted ? values : nullptr;
    };
    const Backward pass{convolution, In(context, 0), In(context, 1), arrival.NeedsY() ? In(context, y) : nullptr, In(context, dy), before,
                        arrival,     output(0, of_input_, x), output(1, of_kernel_, kernel), output(2, of_bias_, {filters})};
    const bool is_depthwise = Depthwise::Suits(convolution), is_pointwise = Pointwise::Suits(convolution, !of_input_);
    Tensor total;
    if (arrival.NeedsY() && !is_depthwise && !is_pointwise) OP_REQUIRES_OK(context, context->forward_input_or_allocate_temp({dy}, DT_FLOAT, shape, &total));
    if (!context->status().ok()) return;

    BackwardSums sums = is_depthwise   ? Depthwise(convolution).Run(context, pass)
                        : is_pointwise ? Pointwise(convolution).Run(context, pass)
                                       : InPasses::Run(context, pass, arrival.NeedsY() ? total.flat<float>().data() : nullptr);
    if (of_bias_) std::copy_n(sums.bias.Total().begin(), filters, pass.dbias);
    if (before_count_) before.WriteGradients(context, 3, sums.before);
  }

 private:
  int moment_count_;
  bool of_input_, of_kernel_, of_bias_;
};

#define LAYER_OP(name, kernel)                                                                                       \
  REGISTER_KERNEL_BUILDER(Name(name).Device(DEVICE_CPU), kernel);                                                    \
  REGISTER_OP(name).Attr("strides: list(int)").Attr("same: bool").Attr("groups: int >= 1").Attr("B: int >= 0")       \
      .Attr("before_epsilon: float").Attr("before_activation: list(float)").Attr("after_activation: list(float)").Input("x: float") \
      .Input("kernel: float").Input("before: B * float")

LAYER_OP("ExamplesLayer", Layer)
    .Attr("A: int >= 0").Attr("S: int >= 0").Attr("after_epsilon: float").Attr("moments: bool")
    .Input("after: A * float").Input("shortcut: S * float").Output("y: float").Output("mean: float").Output("variance: float")
    .SetShapeFn([](InferenceContext* c) {
      bool moments;
      TF_RETURN_IF_ERROR(c->GetAttr("moments", &moments));
      TF_RETURN_IF_ERROR(ShapeOfResult(c));
      for (int i = 1; i < 3; ++i) c->set_output(i, moments ? c->Vector(c->Dim(c->input(1), -1)) : c->Vector(0));
      return Status();
    });

LAYER_OP("ExamplesLayerGrad", LayerGradient)
    .Attr("Y: int >= 0").Attr("M: int >= 0").Attr("of_input: bool").Attr("of_kernel: bool").Attr("of_bias: bool")
    .Input("dy: float").Input("y: Y * float").Input("moments: M * float")
    .Output("dx: float").Output("dkernel: float").Output("dbias: float").Output("dbefore: B * float")
    .SetShapeFn([](InferenceContext* c) {
      const char* const wishes[] = {"of_input", "of_kernel", "of_bias"};
      for (int i = 0; i < 3; ++i) {
        bool is_wanted;
        TF_RETURN_IF_ERROR(c->GetAttr(wishes[i], &is_wanted));
        c->set_output(i, !is_wanted ? c->Vector(0) : i < 2 ? c->input(i) : c->Vector(c->Dim(c->input(1), -1)));
      }
      for (int i = 3; i < c->num_outputs(); ++i) c->set_output(i, c->input(i - 1));
      return Status();
    });

}  // namespace
