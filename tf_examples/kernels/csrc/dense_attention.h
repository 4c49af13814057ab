// softmax(scale q k' + bias) v, with dropout on the weights. A few rows of scores exist at a time, and the backward pass
// computes them again, so memory grows with the length and not with its square.
#pragma once

#include "dense_dropout.h"
#include "matmul.h"

namespace {

// One head's rows of a tensor of [batch, length, heads, size], copied together and padded with zeros to whole vectors.
inline void CopyRows(const float* from, int64_t step, int64_t rows, int64_t size, float* to) {
  for (int64_t row = 0; row < rows; ++row) CopyFloats(from + row * step, size, to + row * size);
  std::fill(to + rows * size, to + RoundUp(rows, kLanes) * size, 0.f);
}

inline void Transpose(const float* from, int64_t rows, int64_t size, float* to, int64_t step) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t i = 0; i < size; i += kLanes) TransposeSquare(from + row * size + i, size, to + i * step + row, step);
  }
}

// Inputs: q, k and v as [batch, length, heads, size], a bias that broadcasts to [batch, heads, queries, keys] but has
// every key, the seed, and backwards the gradient of the output. `of_scores` asks for the gradient that the bias needs.
template <bool Backward>
class Attention : public DroppingOp {
 public:
  explicit Attention(OpKernelConstruction* context) : DroppingOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("scale", &scale_));
    if (Backward) OP_REQUIRES_OK(context, context->GetAttr("of_scores", &of_scores_));
  }

  void Compute(OpKernelContext* context) override {
    OP_REQUIRES(context, Fits(context), errors::InvalidArgument("attention got mismatched shapes"));
    const TensorShape shape = context->input(0).shape(), seen = context->input(1).shape(), biased = context->input(3).shape();
    const int64_t batch = shape.dim_size(0), queries = shape.dim_size(1), heads = shape.dim_size(2), size = shape.dim_size(3);
    const int64_t keys = seen.dim_size(1), step = heads * size, padded = RoundUp(keys, kLanes), line = RoundUp(keys, 16) | 16;
    float *out = Out(context, 0, shape), *dk = Backward ? Out(context, 1, seen) : nullptr, *dv = Backward ? Out(context, 2, seen) : nullptr;
    float* dscores = Backward ? Out(context, 3, {of_scores_ ? batch : 0, heads, queries, keys}) : nullptr;
    if (!context->status().ok()) return;
    const DropoutMask mask(context->input(4), rate_);

    ParallelFor(context, batch * heads, queries * keys * size / 4, [&](int64_t number) {
      const int64_t example = number / heads, head = number % heads, whole = line * size;
      const int64_t own = example * queries * step + head * size, other = example * keys * step + head * size;
      const float* bias = In(context, 3) + (example % biased.dim_size(0) * biased.dim_size(1) + head % biased.dim_size(1)) * biased.dim_size(2) * keys;
      float *k = Scratch(6 * whole + 2 * kRows * (line + size)), *v = k + whole, *k_across = v + whole, *v_across = k_across + whole;
      float *of_k = v_across + whole, *of_v = of_k + whole, *weights = of_v + whole, *slopes = weights + kRows * line;
      float *q = slopes + kRows * line, *dy = q + kRows * size;
      CopyRows(In(context, 1) + other, step, keys, size, k), CopyRows(In(context, 2) + other, step, keys, size, v);
      Transpose(k, keys, size, k_across, line);
      if (Backward) Transpose(v, keys, size, v_across, line), std::fill_n(of_k, 2 * whole, 0.f);

      for (int64_t first = 0; first < queries; first += kRows) {
        const int64_t rows = std::min(kRows, queries - first), at = own + first * step;
        CopyRows(In(context, 0) + at, step, rows, size, q);
        Array(q, rows * size) *= scale_;
        Multiply({q, size, 1}, {k_across, line}, rows, size, padded, Into{weights, line});
        if (Backward) {
          CopyRows(In(context, 5) + at, step, rows, size, dy);
          Multiply({dy, size, 1}, {v_across, line}, rows, size, padded, Into{slopes, line});
        }
        for (int64_t row = 0; row < rows; ++row) {
          const int64_t position = (number * queries + first + row) * keys;
          Array weight(weights + row * line, keys), slope(slopes + row * line, keys), all(weight.data(), padded);
          weight += ConstArray(bias + (first + row) % biased.dim_size(2) * keys, keys);
          all = (all - weight.maxCoeff()).exp();
          weight *= 1 / weight.sum();
          if (Backward) {
            if (rate_) mask.Apply(position, keys, slope.data(), slope.data());
            slope = weight * (slope - (weight * slope).sum());
            if (of_scores_) CopyFloats(slope.data(), keys, dscores + position);
          }
          if (rate_) mask.Apply(position, keys, weight.data(), weight.data());
        }
        if (!Backward) {
          Multiply({weights, line, 1}, {v, size}, rows, keys, size, Into{out + at, step});
          continue;
        }
        Multiply({weights, 1, line}, {dy, size}, keys, rows, size, Into{of_v, size, true});
        Multiply({slopes, 1, line}, {q, size}, keys, rows, size, Into{of_k, size, true});
        Multiply({slopes, line, 1}, {k, size}, rows, keys, size, Into{q, size});
        for (int64_t row = 0; row < rows; ++row) Array(out + at + row * step, size) = ConstArray(q + row * size, size) * scale_;
      }
      for (int64_t key = 0; Backward && key < keys; ++key) {
        CopyFloats(of_k + key * size, size, dk + other + key * step), CopyFloats(of_v + key * size, size, dv + other + key * step);
      }
    });
  }

 private:
  static constexpr int64_t kRows = 48;

  static bool Fits(OpKernelContext* context) {
    const TensorShape q = context->input(0).shape(), k = context->input(1).shape(), bias = context->input(3).shape();
    if (q.dims() != 4 || k.dims() != 4 || bias.dims() != 4 || context->input(4).NumElements() != 2) return false;
    const auto spreads = [&](int axis, int64_t size) { return bias.dim_size(axis) == 1 || bias.dim_size(axis) == size; };
    return k == TensorShape({q.dim_size(0), k.dim_size(1), q.dim_size(2), q.dim_size(3)}) && k.dim_size(1) &&
           q.dim_size(3) % 16 == 0 && context->input(2).shape() == k && (!Backward || context->input(5).shape() == q) &&
           spreads(0, q.dim_size(0)) && spreads(1, q.dim_size(2)) && spreads(2, q.dim_size(1)) && bias.dim_size(3) == k.dim_size(1);
  }

  float scale_;
  bool of_scores_ = false;
};

#define ATTENTION_OP(name, backward)                                                                                    \
  REGISTER_KERNEL_BUILDER(Name(name).Device(DEVICE_CPU), Attention<backward>);                                          \
  REGISTER_OP(name).Attr("scale: float").Attr("rate: float").Input("q: float").Input("k: float").Input("v: float")      \
      .Input("bias: float").Input("seed: int32")

ATTENTION_OP("ExamplesAttention", false).Output("y: float").SetShapeFn(ShapedLikeInputs);
ATTENTION_OP("ExamplesAttentionGrad", true)
    .Attr("of_scores: bool").Input("dy: float").Output("dq: float").Output("dk: float").Output("dv: float").Output("dscores: float")
    .SetShapeFn([](InferenceContext* c) {
      for (int i = 0; i < 4; ++i) c->set_output(i, i < 3 ? c->input(i) : c->UnknownShapeOfRank(4));
      return Status();
    });

}  // namespace
