// The update of all weights by one op. Each rule is that of the optimizer of its name in `optimizers/`, and takes its
// scalars in the order in which that file's `fused_rule` lists them.
#pragma once

#include "dense_lists.h"

namespace {

// Some elements of one weight, with those of its slots and its gradient.
struct Elements {
  float *weight, *first, *second;
  const float* gradient;
  int64_t size;
  float clip, decay;

  // Calls work(weight, first slot, second slot, clipped gradient) for each element. A rule uses only the slots that it has.
  template <typename Work>
  ALWAYS_INLINE void Each(Work work) const {
    const Elements own = *this;
#pragma GCC ivdep
    for (int64_t i = 0; i < own.size; ++i) work(own.weight[i], own.first[i], own.second[i], own.gradient[i] * own.clip);
  }
};

inline void Momentum(const Elements& elements, const float* scalars) {
  const float rate = scalars[0], momentum = scalars[1];
  const bool nesterov = scalars[2];
  elements.Each([=](float& weight, float& velocity, float&, float gradient) {
    velocity = momentum * velocity - rate * gradient;
    weight += nesterov ? momentum * velocity - rate * gradient : velocity;
  });
}

inline void RmsProp(const Elements& elements, const float* scalars) {
  const float rate = scalars[0], momentum = scalars[1], new_share = 1 - scalars[2], epsilon = scalars[3];
  elements.Each([=](float& weight, float& step, float& square, float gradient) {
    square += (gradient * gradient - square) * new_share;
    const float size = std::sqrt(square + epsilon);
    step = (size == 0 ? 0 : rate * gradient / size) + momentum * step;
    weight -= step;
  });
}

inline void Adam(const Elements& elements, const float* scalars) {
  const float kept = 1 - scalars[0] * elements.decay, new_1 = 1 - scalars[1], new_2 = 1 - scalars[2];
  const float epsilon = scalars[3], corrected_rate = scalars[4];
  elements.Each([=](float& weight, float& mean, float& square, float gradient) {
    mean += (gradient - mean) * new_1;
    square += (gradient * gradient - square) * new_2;
    weight = weight * kept - corrected_rate * mean / (std::sqrt(square) + epsilon);
  });
}

// LAMB needs the length of a whole weight's direction before it can move, so it has two halves.
struct Lamb {
  float rate, new_1, new_2, epsilon, correction_1, correction_2;

  explicit Lamb(const float* scalars)
      : rate(scalars[0]), new_1(1 - scalars[1]), new_2(1 - scalars[2]), epsilon(scalars[3]), correction_1(1 / scalars[4]), correction_2(1 / scalars[5]) {}

  template <typename Values>
  auto Direction(const Values& weight, const Values& mean, const Values& square, float decay) const {
    return mean * correction_1 / ((square * correction_2).sqrt() + epsilon) + decay * weight;
  }

  // Advances the moments, and returns the sums of the squares of the weight and of the direction.
  std::array<double, 2> Measure(const Elements& elements) const {
    elements.Each([new_1 = new_1, new_2 = new_2](float&, float& mean, float& square, float gradient) {
      mean += (gradient - mean) * new_1;
      square += (gradient * gradient - square) * new_2;
    });
    const Array weight(elements.weight, elements.size), mean(elements.first, elements.size), square(elements.second, elements.size);
    return {weight.square().sum(), Direction(weight, mean, square, elements.decay).square().sum()};
  }

  void Move(const Elements& elements, float trust) const {
    Array weight(elements.weight, elements.size), mean(elements.first, elements.size), square(elements.second, elements.size);
    weight -= rate * trust * Direction(weight, mean, square, elements.decay);
  }
};

// Inputs: the weights, their gradients, their slots kind by kind, the factor that clips, and the rule's scalars.
class Update : public OpKernel {
 public:
  explicit Update(OpKernelConstruction* context) : OpKernel(context) {
    std::string name;
    int slots;
    OP_REQUIRES_OK(context, context->GetAttr("rule", &name));
    OP_REQUIRES_OK(context, context->GetAttr("N", &count_));
    OP_REQUIRES_OK(context, context->GetAttr("M", &slots));
    OP_REQUIRES_OK(context, context->GetAttr("decays", &decays_));
    OP_REQUIRES_OK(context, context->GetAttr("is_vector", &is_vector_));
    const Rule rules[] = {{"momentum", 1, 3, Momentum}, {"rmsprop", 2, 4, RmsProp}, {"adam", 2, 5, Adam}, {"lamb", 2, 6, nullptr}};
    for (const Rule& rule : rules) rule_ = name == rule.name ? rule : rule_;
    OP_REQUIRES(context, rule_.slots && slots == rule_.slots * count_ && decays_.size() == count_ && is_vector_.size() == count_,
                errors::InvalidArgument("the update got an unknown rule, or mismatched lists"));
  }

  void Compute(OpKernelContext* context) override {
    const int clip = (2 + rule_.slots) * count_;
    OP_REQUIRES(context, context->input(clip).NumElements() == 1 && context->input(clip + 1).NumElements() == rule_.scalars,
                errors::InvalidArgument("the update got mismatched scalars"));
    Variables weights, slots;
    for (int i = 0; i < count_; ++i) weights.Add(context, i, context->input(count_ + i).shape());
    for (int i = 0; i < rule_.slots * count_; ++i) slots.Add(context, 2 * count_ + i, context->input(count_ + i % count_).shape());
    if (!context->status().ok()) return;
    const auto elements_of = [&](Piece piece) -> Elements {
      const auto [tensor, start, size] = piece;
      return {weights[tensor] + start, slots[tensor] + start, slots[(rule_.slots - 1) * count_ + tensor] + start,
              In(context, count_ + tensor) + start, size, *In(context, clip), decays_[tensor]};
    };
    const float* scalars = In(context, clip + 1);
    if (rule_.apply) {
      return EachPiece(context, PiecesOf(context, count_, count_), [&](int64_t, Piece piece) { rule_.apply(elements_of(piece), scalars); });
    }

    // One weight at a time, so that the second half finds it in the cache.
    const Lamb lamb(scalars);
    for (int tensor = 0; tensor < count_; ++tensor) {
      std::vector<Piece> pieces = PiecesOf(context, count_ + tensor, 1);
      for (Piece& piece : pieces) piece.tensor = tensor;
      std::vector<std::array<double, 2>> squares(pieces.size());
      EachPiece(context, pieces, [&](int64_t i, Piece piece) { squares[i] = lamb.Measure(elements_of(piece)); });
      double of_weight = 0, of_direction = 0;
      for (const auto& pair : squares) of_weight += pair[0], of_direction += pair[1];
      const float trust = !is_vector_[tensor] && of_weight > 0 && of_direction > 0 ? std::sqrt(of_weight / of_direction) : 1;
      EachPiece(context, pieces, [&](int64_t, Piece piece) { lamb.Move(elements_of(piece), trust); });
    }
  }

 private:
  struct Rule {
    const char* name;
    int slots, scalars;
    void (*apply)(const Elements&, const float*);
  };

  Rule rule_{};
  int count_;
  std::vector<float> decays_;
  std::vector<bool> is_vector_;
};

REGISTER_KERNEL_BUILDER(Name("ExamplesUpdate").Device(DEVICE_CPU), Update);
REGISTER_OP("ExamplesUpdate")
    .Attr("rule: string").Attr("N: int >= 1").Attr("M: int >= 1").Attr("decays: list(float)").Attr("is_vector: list(bool)")
    .Input("weights: N * resource").Input("gradients: N * float").Input("slots: M * resource").Input("clip: float").Input("scalars: float")
    .SetShapeFn(ShapedLikeInputs);

}  // namespace
