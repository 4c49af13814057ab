// Dropout's mask is a hash of the seed and the position, so the backward pass makes it again, and none is stored.
#pragma once

#include "common.h"

namespace {

class DropoutMask {
 public:
  DropoutMask(const Tensor& seed, float rate) : threshold_(rate * 4294967296.0), gain_(1 / (1 - rate)) {
    const uint32_t low = seed.flat<int32_t>()(0), high = seed.flat<int32_t>()(1);
    first_ = Mix(Mix(low) + high), second_ = Mix(Mix(high) ^ ~low);
  }

  // What the values from position `start` of the whole tensor on are multiplied by.
  Floats At(int64_t start) const {
    Bits lanes;
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] = lane;
    return Mix(Mix(lanes + uint32_t(start + first_)) ^ second_) >= threshold_ ? Spread(gain_) : Floats{};
  }

  // `x` may be `y`.
  void Apply(int64_t start, int64_t count, const float* x, float* y) const {
    EachVector(count, [=, mask = *this](int64_t at, auto lanes) { lanes.Write(y + at, lanes.Read(x + at) * mask.At(start + at)); });
  }

 private:
  // MurmurHash3's finaliser.
  template <typename Hash>
  static Hash Mix(Hash h) {
    h = (h ^ h >> 16) * 0x85ebca6bu;
    h = (h ^ h >> 13) * 0xc2b2ae35u;
    return h ^ h >> 16;
  }

  uint32_t threshold_, first_, second_;
  float gain_;
};

class DroppingOp : public OpKernel {
 public:
  explicit DroppingOp(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("rate", &rate_));
    OP_REQUIRES(context, rate_ >= 0 && rate_ < 1, errors::InvalidArgument("dropout's rate is outside [0, 1)"));
  }

 protected:
  float rate_;
};

}  // namespace
