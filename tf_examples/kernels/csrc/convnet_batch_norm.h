// Batch normalisation over the last axis, in training. Each direction reads its tensors twice and writes once,
// with the ReLU that follows included.

namespace {

// A tensor as [rows, channels], cut into blocks whose float32 sums lose little and fit in the cache.
struct Blocks {
  int64_t channels, rows, block_rows, count;

  explicit Blocks(const Tensor& x)
      : channels(x.dim_size(x.dims() - 1)), rows(x.NumElements() / channels),
        block_rows(std::clamp<int64_t>(32768 / channels, 64, 256)), count((rows + block_rows - 1) / block_rows) {}

  int64_t Rows(int64_t block) const { return std::min(block_rows, rows - block * block_rows); }
  int64_t Start(int64_t block) const { return block * block_rows * channels; }

  // Calls work(block, offset of a row) for every row.
  template <typename Work>
  void EachRow(OpKernelContext* context, Work work) const {
    ParallelFor(context, count, 2 * block_rows * channels, [&](int64_t block) {
      for (int64_t row = 0, end = Rows(block); row < end; ++row) work(block, Start(block) + row * channels);
    });
  }
};

inline bool IsPerChannel(OpKernelContext* context, const Tensor& x, int first_input, int end) {
  if (x.dims() < 2 || x.NumElements() == 0) return false;
  for (int i = first_input; i < end; ++i) {
    if (context->input(i).shape() != TensorShape({x.dim_size(x.dims() - 1)})) return false;
  }
  return true;
}

class Moments : public OpKernel {
 public:
  using OpKernel::OpKernel;

  void Compute(OpKernelContext* context) override {
    const Tensor& input = context->input(0);
    OP_REQUIRES(context, IsPerChannel(context, input, 0, 0), errors::InvalidArgument("batch norm got a mismatched shape"));
    const Blocks blocks(input);
    const int64_t channels = blocks.channels;
    const float* x = In(context, 0);
    float *mean = Out(context, 0, {channels}), *variance = Out(context, 1, {channels});
    if (!context->status().ok()) return;

    // Each block is summed about its own first row, so a large mean does not swamp the variance.
    std::vector<float> partial(2 * blocks.count * channels);
    blocks.EachRow(context, [&, channels](int64_t block, int64_t at) {
      const float *row = x + at, *first = x + blocks.Start(block);
      float* __restrict sums = &partial[2 * block * channels];
      float* __restrict squares = sums + channels;
      for (int64_t c = 0; c < channels; ++c) {
        const float difference = row[c] - first[c];
        sums[c] += difference;
        squares[c] += difference * difference;
      }
    });
    std::vector<double> sum(channels), square(channels);
    for (int64_t block = 0; block < blocks.count; ++block) {
      const float *first = x + blocks.Start(block), *sums = &partial[2 * block * channels];
      const double rows = blocks.Rows(block);
      for (int64_t c = 0; c < channels; ++c) {
        const double shift = double(first[c]) - x[c];
        sum[c] += sums[c] + rows * shift;
        square[c] += sums[channels + c] + shift * (2 * sums[c] + rows * shift);
      }
    }
    for (int64_t c = 0; c < channels; ++c) {
      const double shift = sum[c] / blocks.rows, raw = square[c] / blocks.rows - shift * shift;
      variance[c] = raw < 0 ? 0 : raw;
      mean[c] = x[c] + shift;
    }
  }
};

// Inputs: x, scale, offset, mean, variance, and one more tensor: backwards the gradient of the output, and forwards,
// if there is one, a shortcut to add. With a `cap` above 0 the result is clipped to [0, cap].
template <bool Backward>
class Normalize : public OpKernel {
 public:
  explicit Normalize(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("epsilon", &epsilon_));
    OP_REQUIRES_OK(context, context->GetAttr("cap", &cap_));
  }

  void Compute(OpKernelContext* context) override {
    const Tensor& input = context->input(0);
    const bool has_sixth = context->num_inputs() > 5;
    OP_REQUIRES(context, IsPerChannel(context, input, 1, 5) && (!has_sixth || context->input(5).shape() == input.shape()),
                errors::InvalidArgument("batch norm got mismatched shapes"));
    const Blocks blocks(input);
    const int64_t channels = blocks.channels;
    const float *x = In(context, 0), *offset = In(context, 2), *mean = In(context, 3), *variance = In(context, 4);
    const float *sixth = has_sixth ? In(context, 5) : nullptr, low = cap_ > 0 ? 0 : -INFINITY, high = cap_ > 0 ? cap_ : INFINITY;
    float* out = Backward ? OutInPlace(context, 5) : Out(context, 0, input.shape());
    float *of_scale = Backward ? Out(context, 1, {channels}) : nullptr, *of_offset = Backward ? Out(context, 2, {channels}) : nullptr;
    if (!context->status().ok()) return;
    std::vector<float> factors(3 * channels);
    float *gain = factors.data(), *centre = gain + channels, *slope = centre + channels;
    for (int64_t c = 0; c < channels; ++c) gain[c] = In(context, 1)[c] / std::sqrt(variance[c] + epsilon_);

    if (!Backward) {
      blocks.EachRow(context, [=](int64_t, int64_t at) {
        // In this order, NaN stays NaN.
        const auto clipped = [=](float y) { return y < low ? low : y > high ? high : y; };
        float* __restrict y = out + at;
        if (sixth) {
          for (int64_t c = 0; c < channels; ++c) y[c] = clipped((x[at + c] - mean[c]) * gain[c] + offset[c] + sixth[at + c]);
        } else {
          for (int64_t c = 0; c < channels; ++c) y[c] = clipped((x[at + c] - mean[c]) * gain[c] + offset[c]);
        }
      });
      return;
    }
    const auto passed = [=](int64_t at, int64_t c) {
      const float y = (x[at + c] - mean[c]) * gain[c] + offset[c], dy = sixth[at + c];
      return (y <= low) | (y >= high) ? 0.f : dy;
    };
    std::vector<float> partial(2 * blocks.count * channels);
    blocks.EachRow(context, [=, partial = partial.data()](int64_t block, int64_t at) {
      float *sums = partial + 2 * block * channels, *products = sums + channels;
#pragma GCC ivdep
      for (int64_t c = 0; c < channels; ++c) {
        const float dy = passed(at, c);
        sums[c] += dy;
        products[c] += dy * (x[at + c] - mean[c]);
      }
    });
    std::vector<double> total(2 * channels);
    for (int64_t block = 0; block < blocks.count; ++block) {
      for (int64_t c = 0; c < 2 * channels; ++c) total[c] += partial[2 * block * channels + c];
    }
    for (int64_t c = 0; c < channels; ++c) {
      const double inverse = 1 / std::sqrt(double(variance[c]) + epsilon_);
      of_offset[c] = total[c];
      of_scale[c] = total[channels + c] * inverse;
      centre[c] = total[c] / blocks.rows;
      slope[c] = total[channels + c] / blocks.rows * inverse * inverse;
    }
    blocks.EachRow(context, [=](int64_t, int64_t at) {
      // The output may be dy itself, element for element.
#pragma GCC ivdep
      for (int64_t c = 0; c < channels; ++c) {
        out[at + c] = gain[c] * (passed(at, c) - centre[c] - slope[c] * (x[at + c] - mean[c]));
      }
    });
  }

 private:
  float epsilon_, cap_;
};

REGISTER_OP("ExamplesMoments")
    .Input("x: float")
    .Output("mean: float")
    .Output("variance: float")
    .SetShapeFn([](InferenceContext* c) {
      for (int i = 0; i < 2; ++i) c->set_output(i, c->Vector(c->Dim(c->input(0), -1)));
      return Status();
    });

#define NORMALIZE_OP(name)                                                                                   \
  REGISTER_OP(name)                                                                                          \
      .Attr("epsilon: float").Attr("cap: float").SetShapeFn(ShapedLikeInputs).Input("x: float")              \
      .Input("scale: float").Input("offset: float").Input("mean: float").Input("variance: float")

NORMALIZE_OP("ExamplesNormalize").Attr("N: int >= 0").Input("shortcut: N * float").Output("y: float");
NORMALIZE_OP("ExamplesNormalizeGrad").Input("dy: float").Output("dx: float").Output("dscale: float").Output("doffset: float");
REGISTER_KERNEL_BUILDER(Name("ExamplesMoments").Device(DEVICE_CPU), Moments);
REGISTER_KERNEL_BUILDER(Name("ExamplesNormalize").Device(DEVICE_CPU), Normalize<false>);
REGISTER_KERNEL_BUILDER(Name("ExamplesNormalizeGrad").Device(DEVICE_CPU), Normalize<true>);

}  // namespace
