// Batch normalisation over the last axis, in training. Each direction reads its tensors twice and writes once.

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

// Sums of a and of a * (b - centre), channel by channel.
inline void AddProducts(const float* a, const float* b, const float* centre, int64_t channels, float* __restrict sums,
                        float* __restrict products) {
  for (int64_t c = 0; c < channels; ++c) {
    sums[c] += a[c];
    products[c] += a[c] * (b[c] - centre[c]);
  }
}

inline bool IsPerChannel(OpKernelContext* context, const Tensor& x, int first_input) {
  if (x.dims() < 2 || x.NumElements() == 0) return false;
  for (int i = first_input; i < context->num_inputs(); ++i) {
    if (context->input(i).shape() != TensorShape({x.dim_size(x.dims() - 1)})) return false;
  }
  return true;
}

class BatchNormOp : public OpKernel {
 public:
  explicit BatchNormOp(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("epsilon", &epsilon_));
  }

 protected:
  float epsilon_;
};

class BatchNorm : public BatchNormOp {
 public:
  using BatchNormOp::BatchNormOp;

  void Compute(OpKernelContext* context) override {
    const Tensor& input = context->input(0);
    OP_REQUIRES(context, IsPerChannel(context, input, 1), errors::InvalidArgument("batch norm got mismatched shapes"));
    const Blocks blocks(input);
    const int64_t channels = blocks.channels;
    Tensor *output, *means, *variances;
    OP_REQUIRES_OK(context, context->allocate_output(0, input.shape(), &output));
    OP_REQUIRES_OK(context, context->allocate_output(1, {channels}, &means));
    OP_REQUIRES_OK(context, context->allocate_output(2, {channels}, &variances));
    const float *x = input.flat<float>().data(), *scale = context->input(1).flat<float>().data(),
                *offset = context->input(2).flat<float>().data();
    float *y = output->flat<float>().data(), *mean = means->flat<float>().data();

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
    std::vector<float> gain(channels);
    for (int64_t c = 0; c < channels; ++c) {
      const double shift = sum[c] / blocks.rows, raw = square[c] / blocks.rows - shift * shift;
      const float variance = variances->flat<float>()(c) = raw < 0 ? 0 : raw;
      mean[c] = x[c] + shift;
      gain[c] = scale[c] / std::sqrt(variance + epsilon_);
    }
    blocks.EachRow(context, [=, gain = gain.data()](int64_t, int64_t at) {
      float* __restrict out = y + at;
      for (int64_t c = 0; c < channels; ++c) out[c] = (x[at + c] - mean[c]) * gain[c] + offset[c];
    });
  }
};

class BatchNormGrad : public BatchNormOp {
 public:
  using BatchNormOp::BatchNormOp;

  void Compute(OpKernelContext* context) override {
    const Tensor &upstream = context->input(0), &input = context->input(1);
    OP_REQUIRES(context, upstream.shape() == input.shape() && IsPerChannel(context, input, 2),
                errors::InvalidArgument("the gradient of batch norm got mismatched shapes"));
    const Blocks blocks(input);
    const int64_t channels = blocks.channels;
    Tensor *output, *scale_gradient, *offset_gradient;
    OP_REQUIRES_OK(context, context->forward_input_or_allocate_output({0}, 0, input.shape(), &output));
    OP_REQUIRES_OK(context, context->allocate_output(1, {channels}, &scale_gradient));
    OP_REQUIRES_OK(context, context->allocate_output(2, {channels}, &offset_gradient));
    const float *dy = upstream.flat<float>().data(), *x = input.flat<float>().data(),
                *scale = context->input(2).flat<float>().data(), *mean = context->input(3).flat<float>().data(),
                *variance = context->input(4).flat<float>().data();
    float* dx = output->flat<float>().data();

    std::vector<float> partial(2 * blocks.count * channels);
    blocks.EachRow(context, [&](int64_t block, int64_t at) {
      float* sums = &partial[2 * block * channels];
      AddProducts(dy + at, x + at, mean, channels, sums, sums + channels);
    });
    std::vector<double> total(2 * channels);
    for (int64_t block = 0; block < blocks.count; ++block) {
      for (int64_t c = 0; c < 2 * channels; ++c) total[c] += partial[2 * block * channels + c];
    }
    std::vector<float> gain(channels), centre(channels), slope(channels);
    for (int64_t c = 0; c < channels; ++c) {
      const double inverse = 1 / std::sqrt(double(variance[c]) + epsilon_);
      offset_gradient->flat<float>()(c) = total[c];
      scale_gradient->flat<float>()(c) = total[channels + c] * inverse;
      gain[c] = scale[c] * inverse;
      centre[c] = total[c] / blocks.rows;
      slope[c] = total[channels + c] / blocks.rows * inverse * inverse;
    }
    blocks.EachRow(context, [=, gain = gain.data(), centre = centre.data(), slope = slope.data()](int64_t, int64_t at) {
      // dx may be dy itself, element for element.
#pragma GCC ivdep
      for (int64_t c = 0; c < channels; ++c) {
        dx[at + c] = gain[c] * (dy[at + c] - centre[c] - slope[c] * (x[at + c] - mean[c]));
      }
    });
  }
};

// The first output is shaped like the first input, and the others like the last.
const auto kBatchNormShapes = [](shape_inference::InferenceContext* c) {
  for (int i = 0; i < 3; ++i) c->set_output(i, c->input(i ? c->num_inputs() - 1 : 0));
  return absl::OkStatus();
};

REGISTER_OP("ExamplesBatchNorm")
    .Input("x: float")
    .Input("scale: float")
    .Input("offset: float")
    .Attr("epsilon: float")
    .Output("y: float")
    .Output("mean: float")
    .Output("variance: float")
    .SetShapeFn(kBatchNormShapes);
REGISTER_OP("ExamplesBatchNormGrad")
    .Input("dy: float")
    .Input("x: float")
    .Input("scale: float")
    .Input("mean: float")
    .Input("variance: float")
    .Attr("epsilon: float")
    .Output("dx: float")
    .Output("dscale: float")
    .Output("doffset: float")
    .SetShapeFn(kBatchNormShapes);
REGISTER_KERNEL_BUILDER(Name("ExamplesBatchNorm").Device(DEVICE_CPU), BatchNorm);
REGISTER_KERNEL_BUILDER(Name("ExamplesBatchNormGrad").Device(DEVICE_CPU), BatchNormGrad);

}  // namespace
