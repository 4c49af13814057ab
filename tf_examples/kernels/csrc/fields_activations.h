// tiny-cuda-nn's activations, on a tile that is in the cache.
#pragma once

#include "common.h"

namespace {

// In the order of the Python side's table.
enum Activation { kNone, kRelu, kLeakyRelu, kSigmoid, kSilu, kExponential, kSine, kTanh, kSoftplus, kSquareplus };

// Replaces `values` by their activation, and fills `slopes` with its derivative unless that is null.
inline void Activate(Activation activation, float* values, float* slopes, int64_t count) {
  Eigen::Map<Eigen::ArrayXf> x(values, count), slope(slopes, slopes ? count : 0);
  switch (activation) {
    case kNone:
      slope.setOnes();
      break;
    case kRelu:
    case kLeakyRelu:
      for (int64_t i = 0; i < count; ++i) {
        const float factor = values[i] > 0 ? 1.f : activation == kRelu ? 0.f : 0.01f;
        if (slopes) slopes[i] = factor;
        values[i] *= factor;
      }
      break;
    case kSigmoid:
      x = (1 + (-x).exp()).inverse();
      if (slopes) slope = x * (1 - x);
      break;
    case kSilu:
      if (slopes) {
        slope = (1 + (-x).exp()).inverse();
        x *= slope;
        slope += x * (1 - slope);
      } else {
        x /= 1 + (-x).exp();
      }
      break;
    case kExponential:
      x = x.exp();
      if (slopes) slope = x;
      break;
    case kSine:
      if (slopes) slope = x.cos();
      x = x.sin();
      break;
    case kTanh:
      x = x.tanh();
      if (slopes) slope = 1 - x.square();
      break;
    case kSoftplus:
      if (slopes) slope = (1 + (-10 * x).exp()).inverse();
      x = x.max(0.f) + (-10 * x.abs()).exp().log1p() / 10;
      break;
    case kSquareplus:
      if (slopes) slope = 0.5f + 0.5f * x / (x.square() + 0.04f).sqrt();
      x = 0.5f * (x + (x.square() + 0.04f).sqrt());
      break;
  }
}

}  // namespace
