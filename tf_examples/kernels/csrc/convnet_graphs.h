// The ops of MLPF's graph convolution: a product for each bin, and the gate that mixes an element with its neighbours.
#pragma once

#include "product.h"

namespace {

// Inputs: a and b, each [bins, rows, columns] before any transposition.
class BinProducts : public OpKernel {
 public:
  explicit BinProducts(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("transpose_a", &transpose_a_));
    OP_REQUIRES_OK(context, context->GetAttr("transpose_b", &transpose_b_));
  }

  void Compute(OpKernelContext* context) override {
    const Tensor &a = context->input(0), &b = context->input(1);
    OP_REQUIRES(context, a.dims() == 3 && b.dims() == 3 && a.dim_size(0) == b.dim_size(0) && a.dim_size(2 - transpose_a_) == b.dim_size(1 + transpose_b_),
                errors::InvalidArgument("the bins' products got mismatched shapes"));
    const int64_t bins = a.dim_size(0);
    const Sizes sizes{a.dim_size(1 + transpose_a_), a.dim_size(2 - transpose_a_), b.dim_size(2 - transpose_b_)};
    float* c = Out(context, 0, {bins, sizes.rows, sizes.columns});
    if (!context->status().ok()) return;
    ParallelFor(context, bins, sizes.Multiplications() / 8, [&](int64_t bin) {
      Product(context, {In(context, 0) + bin * sizes.rows * sizes.depth, a.dim_size(2), transpose_a_},
              {In(context, 1) + bin * sizes.depth * sizes.columns, b.dim_size(2), transpose_b_},
              {c + bin * sizes.rows * sizes.columns, sizes.columns}, sizes);
    });
  }

 private:
  bool transpose_a_, transpose_b_;
};

// y = elu(own + sigmoid(gate) * (near - own)). Inputs: own, near and gate, and backwards the gradient of y.
template <bool Backward>
class GatedMix : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    const TensorShape shape = context->input(0).shape();
    for (int i = 1; i < context->num_inputs(); ++i) {
      OP_REQUIRES(context, context->input(i).shape() == shape, errors::InvalidArgument("the gate got mismatched shapes"));
    }
    const float *owns = In(context, 0), *nears = In(context, 1), *gates = In(context, 2), *dy = Backward ? In(context, 3) : nullptr;
    float* outputs[3];
    for (int i = 0; i < context->num_outputs(); ++i) outputs[i] = Out(context, i, shape);
    if (!context->status().ok()) return;
    const Parts pieces = Parts::AtMost(4096, shape.num_elements(), kLine);
    ParallelFor(context, pieces.count, 4 * 4096, [&](int64_t piece) {
      EachVector(pieces[piece].size, [=, start = pieces[piece].start](int64_t i, auto lanes) ALWAYS_INLINE {
        const int64_t at = start + i;
        const Floats own = lanes.Read(owns + at), lead = lanes.Read(nears + at) - own, gate = 1 / (1 + Exp(-lanes.Read(gates + at)));
        const Floats mixed = own + gate * lead, curve = Exp(AtMost(mixed, Floats{}));
        if (!Backward) return lanes.Write(outputs[0] + at, mixed > 0 ? mixed : curve - 1);
        const Floats dmixed = lanes.Read(dy + at) * curve;
        lanes.Write(outputs[0] + at, dmixed * (1 - gate));
        lanes.Write(outputs[1] + at, dmixed * gate);
        lanes.Write(outputs[2] + at, dmixed * gate * (1 - gate) * lead);
      });
    });
  }
};

REGISTER_KERNEL_BUILDER(Name("ExamplesBinProducts").Device(DEVICE_CPU), BinProducts);
REGISTER_OP("ExamplesBinProducts")
    .Attr("transpose_a: bool = false").Attr("transpose_b: bool = false").Input("a: float").Input("b: float").Output("c: float")
    .SetShapeFn([](InferenceContext* c) {
      bool transpose_a, transpose_b;
      TF_RETURN_IF_ERROR(c->GetAttr("transpose_a", &transpose_a));
      TF_RETURN_IF_ERROR(c->GetAttr("transpose_b", &transpose_b));
      shape_inference::ShapeHandle a, b;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 3, &a));
      TF_RETURN_IF_ERROR(c->WithRank(c->input(1), 3, &b));
      c->set_output(0, c->MakeShape({c->Dim(a, 0), c->Dim(a, 1 + transpose_a), c->Dim(b, 2 - transpose_b)}));
      return Status();
    });

#define GATE_OP(name, backward)                                               \
  REGISTER_KERNEL_BUILDER(Name(name).Device(DEVICE_CPU), GatedMix<backward>); \
  REGISTER_OP(name).SetShapeFn(ShapedLikeInputs).Input("own: float").Input("near: float").Input("gate: float")

GATE_OP("ExamplesGatedMix", false).Output("y: float");
GATE_OP("ExamplesGatedMixGrad", true).Input("dy: float").Output("down: float").Output("dnear: float").Output("dgate: float");

}  // namespace
