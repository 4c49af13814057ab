// The work on each element before and after a convolution: batch norm, a bias, an activation, and their gradients.
// Each stage takes a few rows of [rows, channels], so that it can run on them while they are in the cache.
#pragma once

#include "common.h"

namespace {

// As `Activation` in stages.py, which is given as the list [kind, parameter].
struct Activation {
  // The parameter is a ReLU's highest value, or a leaky ReLU's slope.
  enum Kind { kLinear, kRelu, kLeakyRelu, kSwish } kind = kLinear;
  float parameter = 0;

  Activation() = default;
  Activation(OpKernelConstruction* context, const char* name) {
    std::vector<float> values;
    OP_REQUIRES_OK(context, context->GetAttr(name, &values));
    OP_REQUIRES(context, values.size() == 2 && values[0] >= kLinear && values[0] <= kSwish, errors::InvalidArgument("unknown ", name));
    kind = Kind(int(values[0]));
    parameter = values[1];
  }

  bool IsLinear() const { return kind == kLinear; }
  bool IsPlainRelu() const { return kind == kRelu && parameter == INFINITY; }
};

template <typename Float>
struct RowsOf {
  Float* data;
  int64_t step;

  Float* At(int64_t row, int64_t channel) const { return data + row * step + channel; }
};
using Rows = RowsOf<float>;
using ConstRows = RowsOf<const float>;

// Calls work(first row, rows, first channel, lanes) on tiles of one vector, so that a channel's factors load once for several rows.
template <typename Work>
inline ALWAYS_INLINE void EachTile(int64_t rows, int64_t channels, Work work) {
  int64_t row = 0;
  const auto tiles = [&](auto count) ALWAYS_INLINE {
    for (; row + count <= rows; row += count) EachVector(channels, [&](int64_t c, auto lanes) ALWAYS_INLINE { work(row, count, c, lanes); });
  };
  tiles(std::integral_constant<int, 4>());
  tiles(std::integral_constant<int, 1>());
}

// Several vectors of one value for each channel, padded so that whole vectors can be read from any channel on.
class ChannelVectors {
 public:
  ChannelVectors(int64_t count, int64_t channels) : step_(RoundUp(channels, kLine) + kLine), values_(count * step_) {}

  float* operator[](int64_t i) { return values_.data() + i * step_; }
  const float* operator[](int64_t i) const { return values_.data() + i * step_; }

 private:
  int64_t step_;
  Buffer values_;
};

// Sums over rows, for each channel. A slot is summed in float32 by one thread, and slots are added in float64 and in order.
class ChannelSums {
 public:
  ChannelSums(int64_t kinds, int64_t slots, int64_t channels) : kinds_(kinds), slots_(slots), channels_(channels), sums_(kinds * slots, channels) {}

  float* Of(int64_t slot, int kind = 0) { return sums_[slot * kinds_ + kind]; }

  std::vector<double> Total(int kind = 0) {
    std::vector<double> total(channels_);
    for (int64_t slot = 0; slot < slots_; ++slot) {
      const float* sums = Of(slot, kind);
      for (int64_t c = 0; c < channels_; ++c) total[c] += sums[c];
    }
    return total;
  }

 private:
  int64_t kinds_, slots_, channels_;
  ChannelVectors sums_;
};

// Slots that are few enough to add up quickly, and short enough to lose little in float32.
inline Parts SlotsOf(int64_t rows, int64_t unit) { return Parts::AtMost(std::clamp<int64_t>(rows / 32, 96, 2048), rows, unit); }

// The mean and the variance of each channel. A slot is summed about its own first row, so a large mean does not swamp them.
class Moments {
 public:
  Moments(int64_t slots, int64_t channels) : channels_(channels), counts_(slots), sums_(3, slots, channels) {}

  void Add(int64_t slot, ConstRows x, int64_t rows) {
    float *origins = sums_.Of(slot, 0), *sums = sums_.Of(slot, 1), *squares = sums_.Of(slot, 2);
    if (rows && !counts_[slot]) CopyFloats(x.data, channels_, origins);
    counts_[slot] += rows;
    EachTile(rows, channels_, [=](int64_t row, auto count, int64_t c, auto lanes) ALWAYS_INLINE {
      const Floats origin = Load(origins + c);
      Floats sum{}, square{};
      for (int i = 0; i < count; ++i) {
        const Floats difference = lanes.Read(x.At(row + i, c)) - origin;
        sum += difference;
        square += difference * difference;
      }
      Store(sums + c, Load(sums + c) + sum);
      Store(squares + c, Load(squares + c) + square);
    });
  }

  void Write(float* mean, float* variance) {
    std::vector<double> sum(channels_), square(channels_);
    double rows = 0;
    const float* first = counts_.empty() ? nullptr : sums_.Of(0, 0);
    for (size_t slot = 0; slot < counts_.size(); rows += counts_[slot++]) {
      const float *origins = sums_.Of(slot, 0), *sums = sums_.Of(slot, 1), *squares = sums_.Of(slot, 2);
      const double count = counts_[slot];
      for (int64_t c = 0; c < channels_; ++c) {
        const double shift = double(origins[c]) - first[c];
        sum[c] += sums[c] + count * shift;
        square[c] += squares[c] + shift * (2 * sums[c] + count * shift);
      }
    }
    for (int64_t c = 0; c < channels_; ++c) {
      const double shift = sum[c] / rows, raw = square[c] / rows - shift * shift;
      variance[c] = raw < 0 ? 0 : raw;
      mean[c] = (first ? first[c] : 0) + shift;
    }
  }

 private:
  int64_t channels_;
  std::vector<int64_t> counts_;
  ChannelSums sums_;
};

// y = activation((x - mean) * scale / sqrt(variance + epsilon) + offset + shortcut).
class Normalizer {
 public:
  // Takes no vectors, a bias alone, or the scale, the offset, the mean and the variance.
  Normalizer(const std::vector<const float*>& vectors, int64_t channels, float epsilon, Activation activation)
      : channels_(channels), activation_(activation), is_identity_(vectors.empty() && activation.IsLinear()), factors_(4, channels) {
    const bool has_all = vectors.size() == 4;
    std::fill_n(factors_[kGain], channels, 1.f);
    if (!vectors.empty()) std::copy_n(vectors[has_all], channels, factors_[kOffset]);
    if (!has_all) return;
    std::copy_n(vectors[2], channels, factors_[kMean]);
    Array(factors_[kInverse], channels) = 1 / (ConstArray(vectors[3], channels) + epsilon).sqrt();
    Array(factors_[kGain], channels) = ConstArray(vectors[0], channels) * ConstArray(factors_[kInverse], channels);
  }

  bool IsIdentity() const { return is_identity_; }

  // The rows start at the first of `channels`. `y` may be `x`, and `shortcut` may have no data.
  void Apply(ConstRows x, ConstRows shortcut, Rows y, int64_t rows, Span channels) const {
    const float *means = factors_[kMean] + channels.start, *gains = factors_[kGain] + channels.start, *offsets = factors_[kOffset] + channels.start;
    WithActivation([&](auto activation) {
      EachTile(rows, channels.size, [=](int64_t row, auto count, int64_t c, auto lanes) ALWAYS_INLINE {
        const Floats mean = Load(means + c), gain = Load(gains + c), offset = Load(offsets + c);
        Floats values[count];
        for (int i = 0; i < count; ++i) values[i] = (lanes.Read(x.At(row + i, c)) - mean) * gain + offset;
        for (int i = 0; shortcut.data && i < count; ++i) values[i] += lanes.Read(shortcut.At(row + i, c));
        for (int i = 0; i < count; ++i) lanes.Write(y.At(row + i, c), activation.Value(values[i]));
      });
    });
  }

  void Apply(ConstRows x, Rows y, int64_t rows) const { Apply(x, {}, y, rows, {0, channels_}); }

  // Writes the gradients of x and of any shortcut, as if the mean and the variance were constants. Either may be `dy`.
  void PassBack(ConstRows x, ConstRows shortcut, ConstRows dy, Rows dx, Rows dshortcut, int64_t rows, ChannelSums& all_sums, int64_t slot) const {
    const float *means = factors_[kMean], *gains = factors_[kGain], *offsets = factors_[kOffset];
    float *sums = all_sums.Of(slot, 0), *products = all_sums.Of(slot, 1);
    WithActivation([&](auto activation) {
      EachTile(rows, channels_, [=](int64_t row, auto count, int64_t c, auto lanes) ALWAYS_INLINE {
        const Floats mean = Load(means + c), gain = Load(gains + c), offset = Load(offsets + c);
        Floats sum{}, product{}, passed[count];
        for (int i = 0; i < count; ++i) {
          const Floats centred = lanes.Read(x.At(row + i, c)) - mean;
          Floats value = centred * gain + offset;
          if (shortcut.data) value += lanes.Read(shortcut.At(row + i, c));
          passed[i] = activation.PassBack(value, lanes.Read(dy.At(row + i, c)));
          sum += passed[i];
          product += passed[i] * centred;
        }
        for (int i = 0; i < count; ++i) lanes.Write(dx.At(row + i, c), passed[i] * gain);
        for (int i = 0; shortcut.data && i < count; ++i) lanes.Write(dshortcut.At(row + i, c), passed[i]);
        Store(sums + c, Load(sums + c) + sum);
        Store(products + c, Load(products + c) + product);
      });
    });
  }

  // The gradients of the four vectors, from the sums of `PassBack`, as outputs of the op from number `first` on.
  void WriteGradients(OpKernelContext* context, int first, ChannelSums& all_sums) const {
    float* to[4];
    for (int i = 0; i < 4; ++i) to[i] = Out(context, first + i, {channels_});
    if (!context->status().ok()) return;
    const std::vector<double> sums = all_sums.Total(0), products = all_sums.Total(1);
    for (int64_t c = 0; c < channels_; ++c) {
      const double inverse = factors_[kInverse][c], gain = factors_[kGain][c];
      to[0][c] = products[c] * inverse;
      to[1][c] = sums[c];
      to[2][c] = -sums[c] * gain;
      to[3][c] = -products[c] * gain * inverse * inverse / 2;
    }
  }

 private:
  enum { kMean, kGain, kOffset, kInverse };

  struct Linear {
    Floats Value(Floats x) const { return x; }
    Floats PassBack(Floats, Floats dy) const { return dy; }
  };

  struct Relu {
    Floats cap;

    Floats Value(Floats x) const { return AtMost(AtLeast(x, Floats{}), cap); }
    Floats PassBack(Floats x, Floats dy) const { return (x <= 0) | (x >= cap) ? Floats{} : dy; }
  };

  struct LeakyRelu {
    Floats slope;

    Floats Value(Floats x) const { return x > 0 ? x : x * slope; }
    Floats PassBack(Floats x, Floats dy) const { return x > 0 ? dy : dy * slope; }
  };

  struct Swish {
    Floats Value(Floats x) const { return x / (1 + Exp(-x)); }
    Floats PassBack(Floats x, Floats dy) const {
      const Floats sigmoid = 1 / (1 + Exp(-x));
      return dy * sigmoid * (1 + x * (1 - sigmoid));
    }
  };

  template <typename Work>
  void WithActivation(Work work) const {
    switch (activation_.kind) {
      case Activation::kLinear: return work(Linear{});
      case Activation::kRelu: return work(Relu{Spread(activation_.parameter)});
      case Activation::kLeakyRelu: return work(LeakyRelu{Spread(activation_.parameter)});
      case Activation::kSwish: return work(Swish{});
    }
  }

  int64_t channels_;
  Activation activation_;
  bool is_identity_;
  ChannelVectors factors_;
};

// Completes the gradient that arrives at a result y: with what comes through y's moments, and back through its ReLU.
class Arrival {
 public:
  // `moments` is empty, or has y's mean and the gradients of its mean and its variance. `rows` counts all of y's.
  Arrival(const std::vector<const float*>& moments, bool has_relu, int64_t rows, int64_t channels)
      : channels_(channels), has_relu_(has_relu), needs_y_(has_relu || !moments.empty()), factors_(3, channels) {
    if (moments.empty()) return;
    std::copy_n(moments[0], channels, factors_[kMean]);
    Array(factors_[kCentre], channels) = ConstArray(moments[1], channels) / float(rows);
    Array(factors_[kSlope], channels) = ConstArray(moments[2], channels) * (2.f / rows);
  }

  // If not, the gradient is complete as it arrives.
  bool NeedsY() const { return needs_y_; }

  // `total` may be `dy`.
  void Complete(ConstRows y, ConstRows dy, Rows total, int64_t rows) const {
    for (int64_t row = 0; !needs_y_ && row < rows; ++row) CopyFloats(dy.At(row, 0), channels_, total.At(row, 0));
    if (!needs_y_) return;
    const float *means = factors_[kMean], *centres = factors_[kCentre], *slopes = factors_[kSlope];
    EachTile(rows, channels_, [=, has_relu = has_relu_](int64_t row, auto count, int64_t c, auto lanes) ALWAYS_INLINE {
      const Floats mean = Load(means + c), centre = Load(centres + c), slope = Load(slopes + c);
      Floats sums[count], values[count];
      for (int i = 0; i < count; ++i) {
        values[i] = lanes.Read(y.At(row + i, c));
        sums[i] = lanes.Read(dy.At(row + i, c)) + centre + slope * (values[i] - mean);
      }
      for (int i = 0; has_relu && i < count; ++i) sums[i] = values[i] <= 0 ? Floats{} : sums[i];
      for (int i = 0; i < count; ++i) lanes.Write(total.At(row + i, c), sums[i]);
    });
  }

 private:
  enum { kMean, kCentre, kSlope };

  int64_t channels_;
  bool has_relu_, needs_y_;
  ChannelVectors factors_;
};

// For the gradient of a bias.
inline void AddRows(ConstRows x, int64_t rows, int64_t channels, float* sums) {
  EachTile(rows, channels, [=](int64_t row, auto count, int64_t c, auto lanes) ALWAYS_INLINE {
    Floats sum{};
    for (int i = 0; i < count; ++i) sum += lanes.Read(x.At(row + i, c));
    Store(sums + c, Load(sums + c) + sum);
  });
}

// Some of an op's inputs, which must each have one value for each channel. Where they have not, the context fails.
inline std::vector<const float*> VectorInputs(OpKernelContext* context, int first, int count, int64_t channels) {
  std::vector<const float*> vectors;
  for (int i = first; i < first + count; ++i) {
    if (context->input(i).shape() != TensorShape({channels})) {
      context->SetStatus(errors::InvalidArgument("input ", i, " should have one value for each of ", channels, " channels"));
      return {};
    }
    vectors.push_back(In(context, i));
  }
  return vectors;
}

}  // namespace
