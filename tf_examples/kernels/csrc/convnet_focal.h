// The focal loss of a detector's anchors (Lin et al., 2017), in one pass each way over millions of logits.
#pragma once

#include "common.h"

namespace {

// log(1 + x) for x from 0 to 1, as 2 artanh(x / (2 + x)). It keeps its precision where x is tiny.
inline Floats LogOfOnePlus(Floats x) {
  const Floats z = x / (2 + x), s = z * z;
  return 2 * z * (1 + s * (1 / 3.f + s * (1 / 5.f + s * (1 / 7.f + s * (1 / 9.f + s * (1 / 11.f + s * (1 / 13.f)))))));
}

// Inputs: the logits, [..., classes]; the true class of each row, which may be none of them; and backwards the gradient
// of each row's loss. A row's loss is the sum over its classes.
template <bool Backward>
class FocalLoss : public OpKernel {
 public:
  explicit FocalLoss(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("alpha", &alpha_));
    OP_REQUIRES_OK(context, context->GetAttr("gamma", &gamma_));
  }

  void Compute(OpKernelContext* context) override {
    const TensorShape shape = context->input(0).shape(), of_rows = context->input(1).shape();
    OP_REQUIRES(context, shape.dims() == of_rows.dims() + 1 && TensorShapeUtils::StartsWith(shape, of_rows) && (!Backward || context->input(2).shape() == of_rows),
                errors::InvalidArgument("the focal loss got mismatched shapes"));
    const int64_t classes = shape.dim_size(of_rows.dims());
    const float *logits = In(context, 0), *dy = Backward ? In(context, 2) : nullptr, alpha = alpha_, gamma = gamma_;
    const int32_t* labels = context->input(1).flat<int32_t>().data();
    float* out = Out(context, 0, Backward ? shape : of_rows);
    if (!context->status().ok()) return;
    Floats places;
    for (int i = 0; i < kLanes; ++i) places[i] = i;

    const Parts pieces = Parts::AtMost(256, of_rows.num_elements(), 1);
    ParallelFor(context, pieces.count, 4 * 256 * classes, [&](int64_t piece) {
      for (int64_t row = pieces[piece].start, end = pieces[piece].End(); row < end; ++row) {
        Floats sums{};
        EachVector(classes, [&](int64_t c, auto lanes) ALWAYS_INLINE {
          const auto is_true = places == float(labels[row] - c);
          const Floats sign = is_true ? Spread(-1) : Spread(1), wrong = sign * lanes.Read(logits + row * classes + c);
          const Floats positive = AtLeast(wrong, Floats{}), negative = AtMost(wrong, Floats{});
          const Floats small = Exp(negative - positive), rest = LogOfOnePlus(small), entropy = positive + rest;
          // The chance of the wrong answer, to the power of gamma.
          const Floats weight = (is_true ? Spread(alpha) : Spread(1 - alpha)) * Exp(gamma * (negative - rest));
          if (!Backward) {
            sums += places < float(classes - c) ? weight * entropy : Floats{};
            return;
          }
          const Floats likelier = 1 / (1 + small), unlikelier = small * likelier;
          const Floats slope = wrong > 0 ? likelier + gamma * entropy * unlikelier : unlikelier + gamma * entropy * likelier;
          lanes.Write(out + row * classes + c, dy[row] * sign * weight * slope);
        });
        if (!Backward) out[row] = SumOfLanes(sums);
      }
    });
  }

 private:
  float alpha_, gamma_;
};

#define FOCAL_OP(name, backward)                                               \
  REGISTER_KERNEL_BUILDER(Name(name).Device(DEVICE_CPU), FocalLoss<backward>); \
  REGISTER_OP(name).Attr("alpha: float").Attr("gamma: float").Input("logits: float").Input("labels: int32")

FOCAL_OP("ExamplesFocalLoss", false).Output("losses: float").SetShapeFn([](InferenceContext* c) {
  c->set_output(0, c->input(1));
  return Status();
});
FOCAL_OP("ExamplesFocalLossGrad", true).Input("dy: float").Output("dlogits: float").SetShapeFn(ShapedLikeInputs);

}  // namespace
