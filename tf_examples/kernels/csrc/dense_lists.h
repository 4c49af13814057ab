// Arithmetic on whole lists of tensors, such as all of a model's gradients. One op takes the place of hundreds, each of
// which would have to be traced, optimised and scheduled. Results do not depend on the thread count.
#pragma once

#include "common.h"
#include "tensorflow/core/framework/resource_mgr.h"
#include "tensorflow/core/framework/resource_var.h"

namespace {

// Some of the elements of one tensor of a list.
struct Piece {
  int64_t tensor, start, size;
};

// Those of `count` inputs from number `first` on.
inline std::vector<Piece> PiecesOf(OpKernelContext* context, int first, int count) {
  constexpr int64_t kMost = 1 << 14;
  std::vector<Piece> pieces;
  for (int tensor = 0; tensor < count; ++tensor) {
    const int64_t size = context->input(first + tensor).NumElements();
    for (int64_t start = 0; start < size; start += kMost) pieces.push_back({tensor, start, std::min(kMost, size - start)});
  }
  return pieces;
}

inline void EachPiece(OpKernelContext* context, const std::vector<Piece>& pieces, const std::function<void(int64_t, Piece)>& work) {
  ParallelFor(context, pieces.size(), 1 << 12, [&](int64_t i) { work(i, pieces[i]); });
}

// The variables that an op changes in place. Where one is not float32 of the given shape, the context fails.
class Variables {
 public:
  void Add(OpKernelContext* context, int input, const TensorShape& shape) {
    core::RefCountPtr<Var>& variable = held_.emplace_back();
    OP_REQUIRES_OK(context, LookupResource(context, HandleFromInput(context, input), &variable));
    mutex_lock lock(*variable->mu());
    Tensor& tensor = *variable->tensor();
    OP_REQUIRES(context, tensor.dtype() == DT_FLOAT && tensor.shape() == shape, errors::InvalidArgument("a variable has a mismatched shape"));
    // Whoever read the variable earlier keeps the old values.
    if (!tensor.RefCountIsOne()) {
      Tensor copy;
      OP_REQUIRES_OK(context, context->allocate_temp(DT_FLOAT, shape, &copy));
      std::copy_n(tensor.flat<float>().data(), tensor.NumElements(), copy.flat<float>().data());
      tensor = copy;
    }
    values_.push_back(tensor.flat<float>().data());
  }

  float* operator[](int64_t number) const { return values_[number]; }

 private:
  std::vector<core::RefCountPtr<Var>> held_;
  std::vector<float*> values_;
};

// The square root of the sum of all squares.
class Norm : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    const std::vector<Piece> pieces = PiecesOf(context, 0, context->num_inputs());
    std::vector<double> squares(pieces.size());
    EachPiece(context, pieces, [&](int64_t i, Piece piece) {
      squares[i] = ConstArray(In(context, piece.tensor) + piece.start, piece.size).matrix().squaredNorm();
    });
    double total = 0;
    for (const double square : squares) total += square;
    if (float* norm = Out(context, 0, {})) *norm = std::sqrt(float(total));
  }
};

// Inputs: the lists a and b, and the factors [keep, gain]. Each result is keep * a + gain * (b - toward * a), and is 0
// where both factors are. With `InPlace`, a is a list of variables, which take the results.
template <bool InPlace>
class Blend : public OpKernel {
 public:
  explicit Blend(OpKernelConstruction* context) : OpKernel(context) { OP_REQUIRES_OK(context, context->GetAttr("toward", &toward_)); }

  void Compute(OpKernelContext* context) override {
    const int count = context->num_inputs() / 2;
    OP_REQUIRES(context, context->input(2 * count).NumElements() == 2, errors::InvalidArgument("a blend takes two factors"));
    Variables variables;
    std::vector<float*> results;
    for (int i = 0; i < count; ++i) {
      const TensorShape& shape = context->input(count + i).shape();
      Tensor* output = nullptr;
      if (InPlace) {
        variables.Add(context, i, shape);
      } else {
        OP_REQUIRES(context, context->input(i).shape() == shape, errors::InvalidArgument("a blend got mismatched shapes"));
        OP_REQUIRES_OK(context, context->forward_input_or_allocate_output({i}, i, shape, &output));
      }
      if (!context->status().ok()) return;
      results.push_back(InPlace ? variables[i] : output->flat<float>().data());
    }
    const float keep = In(context, 2 * count)[0], gain = In(context, 2 * count)[1];
    EachPiece(context, PiecesOf(context, count, count), [&](int64_t, Piece piece) {
      Array result(results[piece.tensor] + piece.start, piece.size);
      const ConstArray a(InPlace ? result.data() : In(context, piece.tensor) + piece.start, piece.size);
      const ConstArray b(In(context, count + piece.tensor) + piece.start, piece.size);
      if (!keep && !gain) {
        result.setZero();
      } else if (toward_) {
        result = keep * a + gain * (b - a);
      } else {
        result = keep * a + gain * b;
      }
    });
  }

 private:
  bool toward_;
};

REGISTER_KERNEL_BUILDER(Name("ExamplesNorm").Device(DEVICE_CPU), Norm);
REGISTER_OP("ExamplesNorm").Attr("N: int >= 1").Input("tensors: N * float").Output("norm: float").SetShapeFn([](InferenceContext* c) {
  c->set_output(0, c->Scalar());
  return Status();
});

#define BLEND_OP(name, in_place, first)                                    \
  REGISTER_KERNEL_BUILDER(Name(name).Device(DEVICE_CPU), Blend<in_place>); \
  REGISTER_OP(name).Attr("N: int >= 1").Attr("toward: bool").Input(first).Input("b: N * float").Input("factors: float").SetShapeFn(ShapedLikeInputs)

BLEND_OP("ExamplesBlend", false, "a: N * float").Output("results: N * float");
BLEND_OP("ExamplesBlendInto", true, "a: N * resource");

}  // namespace
