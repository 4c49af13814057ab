// softmax(scale q k' + bias) v, with dropout on the weights. A few rows of scores exist at a time, and the backward pass
// computes them again, so memory grows with the length and not with its square. Keys that the bias hides from all of
// those rows are skipped, which halves causal attention, and spares padding and the other texts of a packed row.
#pragma once

#include "dense_dropout.h"
#include "matmul.h"

namespace {

// One head's rows of a tensor of [batch, length, heads, size], copied together and padded with zeros to whole vectors.
inline void CopyRows(const float* from, int64_t step, int64_t rows, int64_t size, float* to) {
  // The rows are too short, and too far apart, for the processor to see what is coming.
  constexpr int64_t kRowsAhead = 8;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < size; i += kLine) __builtin_prefetch(from + (row + kRowsAhead) * step + i);
    CopyFloats(from + row * step, size, to + row * size);
  }
  std::fill(to + rows * size, to + RoundUp(rows, kLanes) * size, 0.f);
}

inline void Transpose(const float* from, int64_t rows, int64_t size, float* to, int64_t step) {
  for (int64_t row = 0; row < rows; row += kLanes) {
    for (int64_t i = 0; i < size; i += kLanes) TransposeSquare(from + row * size + i, size, to + i * step + row, step);
  }
}

// The keys from the first to the last that some rows of the bias do not hide, starting at a whole vector.
inline Span VisibleKeys(const float* bias, int64_t rows, int64_t keys) {
  // Beside any visible key, a key with this bias has a weight of exactly 0.
  constexpr float kHidden = -1e8f, kVisible = kHidden / 2;
  int64_t first = keys, end = 0;
  for (const float* row = bias; row != bias + rows * keys; row += keys) {
    int64_t low = 0, high = keys;
    while (low < keys && row[low] <= kHidden) ++low;
    while (high > low && row[high - 1] <= kHidden) --high;
    if (low == keys || row[low] < kVisible) return {0, keys};
    first = std::min(first, low), end = std::max(end, high);
  }
  first -= first % kLanes;
  return {first, end - first};
}

// Turns a row of scores into the softmax's numerators, and returns 1 over their sum. The row is padded to whole vectors.
inline float Exponentiate(float* scores, const float* bias, int64_t keys) {
  const int64_t padded = RoundUp(keys, kLanes);
  std::fill(scores + keys, scores + padded, -INFINITY);
  Floats highs = Spread(-INFINITY), sums{};
  EachVector(keys, [&](int64_t at, auto lanes) ALWAYS_INLINE {
    const Floats biased = Load(scores + at) + lanes.Read(bias + at);
    highs = AtLeast(highs, biased);
    Store(scores + at, biased);
  });
  float highest = highs[0];
  for (int lane = 1; lane < kLanes; ++lane) highest = std::max(highest, highs[lane]);
  for (int64_t at = 0; at < padded; at += kLanes) {
    const Floats numerators = Exp(Load(scores + at) - highest);
    sums += numerators;
    Store(scores + at, numerators);
  }
  return 1 / SumOfLanes(sums);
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
    const int64_t keys = seen.dim_size(1), step = heads * size, line = OddLines(keys);
    float *out = Out(context, 0, shape), *dk = Backward ? Out(context, 1, seen) : nullptr, *dv = Backward ? Out(context, 2, seen) : nullptr;
    float* dscores = Backward ? Out(context, 3, {of_scores_ ? batch : 0, heads, queries, keys}) : nullptr;
    if (!context->status().ok()) return;
    const DropoutMask mask(context->input(4), rate_);

    const Parts groups = Parts::AtMost(kRows, queries, 6);
    const int64_t bias_rows = biased.dim_size(2), bias_step = bias_rows > 1 ? keys : 0;
    std::vector<Span> visible(queries ? biased.dim_size(0) * biased.dim_size(1) * groups.count : 0);
    ParallelFor(context, visible.size(), kRows * keys, [&](int64_t i) {
      const Span rows = bias_rows > 1 ? groups[i % groups.count] : Span{0, 1};
      visible[i] = VisibleKeys(In(context, 3) + (i / groups.count * bias_rows + rows.start) * keys, rows.size, keys);
    });

    ParallelFor(context, batch * heads, queries * keys * size / 4, [&](int64_t number) {
      const int64_t example = number / heads, head = number % heads, whole = line * size;
      const int64_t own = example * queries * step + head * size, other = example * keys * step + head * size;
      const int64_t bias_number = example % biased.dim_size(0) * biased.dim_size(1) + head % biased.dim_size(1);
      float *k = Scratch(6 * whole + 2 * kRows * (line + size) + line), *v = k + whole, *k_across = v + whole, *v_across = k_across + whole;
      float *of_k = v_across + whole, *of_v = of_k + whole, *weights = of_v + whole, *slopes = weights + kRows * line;
      float *q = slopes + kRows * line, *dy = q + kRows * size, *numerators = dy + kRows * size;
      CopyRows(In(context, 1) + other, step, keys, size, k), CopyRows(In(context, 2) + other, step, keys, size, v);
      Transpose(k, keys, size, k_across, line);
      if (Backward) Transpose(v, keys, size, v_across, line), std::fill_n(of_k, 2 * whole, 0.f);

      for (int64_t group = 0; queries && group < groups.count; ++group) {
        const int64_t first = groups[group].start, rows = groups[group].size, at = own + first * step;
        const Span seen = visible[bias_number * groups.count + group];
        const int64_t padded = RoundUp(seen.size, kLanes), skipped = seen.start * size;
        CopyRows(In(context, 0) + at, step, rows, size, q);
        Array(q, rows * size) *= scale_;
        Multiply({q, size, 1}, {k_across + seen.start, line}, rows, size, padded, Into{weights, line});
        if (Backward) {
          CopyRows(In(context, 5) + at, step, rows, size, dy);
          Multiply({dy, size, 1}, {v_across + seen.start, line}, rows, size, padded, Into{slopes, line});
        }
        for (int64_t row = 0; row < rows; ++row) {
          const int64_t position = (number * queries + first + row) * keys + seen.start;
          const float* bias = In(context, 3) + bias_number * bias_rows * keys + (first + row) * bias_step + seen.start;
          float *weight = weights + row * line, *slope = slopes + row * line;
          const float inverse = Exponentiate(weight, bias, seen.size);
          Floats centres{};
          for (int64_t key = 0; key < padded; key += kLanes) {
            const Floats numerator = Load(weight + key), kept = numerator * (rate_ ? mask.At(position + key) * inverse : Spread(inverse));
            Store(weight + key, kept);
            if (!Backward) continue;
            const Floats weighted = kept * Load(slope + key);
            centres += weighted;
            Store(slope + key, weighted), Store(numerators + key, numerator);
          }
          if (!Backward) continue;
          const float centre = SumOfLanes(centres) * inverse;
          for (int64_t key = 0; key < padded; key += kLanes) Store(slope + key, Load(slope + key) - centre * Load(numerators + key));
          if (of_scores_) std::fill_n(dscores + position - seen.start, keys, 0.f), CopyFloats(slope, seen.size, dscores + position);
        }
        if (!Backward) {
          Multiply({weights, line, 1}, {v + skipped, size}, rows, seen.size, size, Into{out + at, step});
          continue;
        }
        Multiply({weights, 1, line}, {dy, size}, seen.size, rows, size, Into{of_v + skipped, size, true});
        Multiply({slopes, 1, line}, {q, size}, seen.size, rows, size, Into{of_k + skipped, size, true});
        Multiply({slopes, line, 1}, {k + skipped, size}, rows, seen.size, size, Into{q, size});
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
