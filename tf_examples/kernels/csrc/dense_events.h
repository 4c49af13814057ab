// Attention among the real elements of each event. Padding is never read, and gets zeros.
// Unlike in dense_attention.h, a vector holds the scores of several queries for one key. The softmax then needs no sum
// across a vector, which is what counts where heads are narrow. It takes no bias and no dropout.
#pragma once

#include "dense_attention.h"
#include "dense_elements.h"

namespace {

// One head of one event, in tensors of [events, elements, width].
struct EventHead {
  std::vector<int64_t> starts;  // of each real element's values
  int64_t size, count, padded, line;

  EventHead(const bool* is_real, int64_t event, int64_t elements, int64_t width, int64_t head, int64_t size) : size(size) {
    starts.reserve(elements);
    for (int64_t row = event * elements; row < (event + 1) * elements; ++row) {
      if (is_real[row]) starts.push_back(row * width + head * size);
    }
    count = starts.size(), padded = RoundUp(count, kLanes), line = RoundUp(count, 16) | 16;
  }

  // Into [padded, size], and also into its transpose, [size, line], if there is one.
  void Gather(const float* tensor, float factor, float* rows, float* across = nullptr) const {
    for (int64_t row = 0; row < padded; ++row) {
      for (int64_t i = 0; i < size; i += kLanes) Store(rows + row * size + i, row < count ? Load(tensor + starts[row] + i) * factor : Floats{});
    }
    if (across) Transpose(rows, count, size, across, line);
  }

  void Scatter(const float* rows, float factor, float* tensor) const {
    for (int64_t row = 0; row < count; ++row) {
      for (int64_t i = 0; i < size; i += kLanes) Store(tensor + starts[row] + i, Load(rows + row * size + i) * factor);
    }
  }

  void TransposeBack(const float* across, float* rows) const {
    for (int64_t row = 0; row < padded; row += kLanes) {
      for (int64_t i = 0; i < size; i += kLanes) TransposeSquare(across + i * line + row, line, rows + row * size + i, size);
    }
  }
};

// Inputs: q, k, v, which elements are real, and backwards the two outputs and the gradient of the first.
// The second output has the logarithm of each softmax's denominator, from which the backward pass finds the weights.
template <bool Backward>
class EventAttention : public OpKernel {
 public:
  explicit EventAttention(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("head_size", &size_));
    OP_REQUIRES(context, size_ > 0 && size_ % 16 == 0, errors::InvalidArgument("a head's size must be a multiple of 16"));
    scale_ = 1 / std::sqrt(static_cast<float>(size_));
  }

  void Compute(OpKernelContext* context) override {
    OP_REQUIRES(context, Fits(context), errors::InvalidArgument("attention got mismatched shapes"));
    const TensorShape shape = context->input(0).shape();
    const int64_t events = shape.dim_size(0), elements = shape.dim_size(1), width = shape.dim_size(2), heads = width / size_;
    float* outputs[3];
    for (int i = 0; i < (Backward ? 3 : 1); ++i) outputs[i] = Out(context, i, shape);
    float* logs = Backward ? nullptr : Out(context, 1, {events, heads, elements});
    if (!context->status().ok()) return;
    const bool* is_real = context->input(3).flat<bool>().data();
    for (int64_t row = 0; row < events * elements; ++row) {
      for (int i = 0; !is_real[row] && i < (Backward ? 3 : 1); ++i) std::fill_n(outputs[i] + row * width, width, 0.f);
    }
    ParallelFor(context, events * heads, elements * elements * size_ / 4, [&](int64_t number) {
      const EventHead head(is_real, number / heads, elements, width, number % heads, size_);
      if (Backward) return Gradients(context, head, In(context, 5) + number * elements, outputs);
      std::fill_n(logs + number * elements, elements, 0.f);
      Attend(context, head, outputs[0], logs + number * elements);
    });
  }

 private:
  static constexpr int64_t kQueries = 2 * kLanes;

  bool Fits(OpKernelContext* context) const {
    const auto shape = [context](int input) { return context->input(input).shape(); };
    const TensorShape q = shape(0);
    if (q.dims() != 3 || q.dim_size(2) % size_ || shape(1) != q || shape(2) != q) return false;
    if (shape(3) != TensorShape({q.dim_size(0), q.dim_size(1)})) return false;
    return !Backward || (shape(4) == q && shape(6) == q && shape(5) == TensorShape({q.dim_size(0), q.dim_size(2) / size_, q.dim_size(1)}));
  }

  void Attend(OpKernelContext* context, const EventHead& head, float* out, float* logs) const {
    const int64_t size = size_, count = head.count, line = head.line, whole = line * size;
    float *q = Scratch(5 * whole + line * kQueries), *k = q + whole, *v = k + whole, *q_across = v + whole;
    float *y_across = q_across + whole, *weights = y_across + whole;
    head.Gather(In(context, 0), scale_, q, q_across), head.Gather(In(context, 1), 1, k), head.Gather(In(context, 2), 1, v);
    for (int64_t first = 0; first < count; first += kQueries) {
      const int64_t queries = std::min(kQueries, head.padded - first);
      Multiply({k, size, 1}, {q_across + first, line}, count, size, queries, Into{weights, kQueries});
      Floats inverses[2];
      for (int64_t query = 0; query < queries; query += kLanes) {
        float* column = weights + query;
        Floats largest = Load(column), sum{};
        for (int64_t key = 1; key < count; ++key) {
          const Floats score = Load(column + key * kQueries);
          largest = largest > score ? largest : score;
        }
        for (int64_t key = 0; key < count; ++key) {
          const Floats weight = Exp(Load(column + key * kQueries) - largest);
          Store(column + key * kQueries, weight);
          sum += weight;
        }
        inverses[query / kLanes] = 1 / sum;
        for (int lane = 0; lane < kLanes && first + query + lane < count; ++lane) logs[first + query + lane] = largest[lane] + std::log(sum[lane]);
      }
      Multiply({v, 1, size}, {weights, kQueries}, size, count, queries, [=, &inverses](int64_t row, int64_t query, Floats sums) {
        Store(y_across + row * line + first + query, sums * inverses[query / kLanes]);
      });
    }
    head.TransposeBack(y_across, q), head.Scatter(q, 1, out);
  }

  void Gradients(OpKernelContext* context, const EventHead& head, const float* logs, float* const* outputs) const {
    const int64_t size = size_, count = head.count, line = head.line, whole = line * size;
    float *q = Scratch(10 * whole + 2 * line * kQueries), *k = q + whole, *v = k + whole, *dy = v + whole, *q_across = dy + whole;
    float *dy_across = q_across + whole, *y_across = dy_across + whole, *dq_across = y_across + whole, *dk = dq_across + whole;
    float *dv = dk + whole, *weights = dv + whole, *slopes = weights + line * kQueries;
    head.Gather(In(context, 4), 1, q, y_across), head.Gather(In(context, 6), 1, dy, dy_across);
    head.Gather(In(context, 0), scale_, q, q_across), head.Gather(In(context, 1), 1, k), head.Gather(In(context, 2), 1, v);
    for (int64_t first = 0; first < count; first += kQueries) {
      const int64_t queries = std::min(kQueries, head.padded - first), real = std::min(kQueries, count - first);
      Multiply({k, size, 1}, {q_across + first, line}, count, size, queries, Into{weights, kQueries});
      Multiply({v, size, 1}, {dy_across + first, line}, count, size, queries, Into{slopes, kQueries});
      for (int64_t query = 0; query < queries; query += kLanes) {
        const Floats log = LoadUpTo(logs + first + query, real - query);
        Floats mean_slope{};
        for (int64_t i = 0; i < size; ++i) mean_slope += Load(y_across + i * line + first + query) * Load(dy_across + i * line + first + query);
        for (int64_t at = query; at < count * kQueries; at += kQueries) {
          const Floats weight = Exp(Load(weights + at) - log);
          Store(weights + at, weight), Store(slopes + at, weight * (Load(slopes + at) - mean_slope));
        }
      }
      Multiply({weights, kQueries, 1}, {dy + first * size, size}, count, real, size, Into{dv, size, first > 0});
      Multiply({slopes, kQueries, 1}, {q + first * size, size}, count, real, size, Into{dk, size, first > 0});
      Multiply({k, 1, size}, {slopes, kQueries}, size, count, queries, Into{dq_across + first, line});
    }
    head.TransposeBack(dq_across, q);
    head.Scatter(q, scale_, outputs[0]), head.Scatter(dk, 1, outputs[1]), head.Scatter(dv, 1, outputs[2]);
  }

  int size_;
  float scale_;
};

#define EVENT_ATTENTION_OP(name, backward)                                           \
  REGISTER_KERNEL_BUILDER(Name(name).Device(DEVICE_CPU), EventAttention<backward>); \
  REGISTER_OP(name).Attr("head_size: int").Input("q: float").Input("k: float").Input("v: float").Input("is_real: bool")

EVENT_ATTENTION_OP("ExamplesEventAttention", false).Output("y: float").Output("logs: float").SetShapeFn([](InferenceContext* c) {
  c->set_output(0, c->input(0)), c->set_output(1, c->UnknownShapeOfRank(3));
  return Status();
});
EVENT_ATTENTION_OP("ExamplesEventAttentionGrad", true)
    .Input("y: float").Input("logs: float").Input("dy: float").Output("dq: float").Output("dk: float").Output("dv: float")
    .SetShapeFn(ShapedLikeInputs);

}  // namespace
