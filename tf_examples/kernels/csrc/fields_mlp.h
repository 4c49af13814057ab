// A narrow MLP that carries a tile of rows through all its layers in the cache. In training it keeps the activations of
// as many tiles as its limit allows, and the backward op computes those of the others again.
#pragma once

#include "fields_activations.h"
#include "matmul.h"

namespace {

constexpr int64_t kTileRows = 96;

// One matrix and its transpose, each with its rows padded to whole vectors.
struct Matrix {
  int64_t inputs, outputs, padded_inputs, padded_outputs;
  Buffer forward, backward;

  Matrix(const Tensor& kernel, bool with_transpose)
      : inputs(kernel.dim_size(0)), outputs(kernel.dim_size(1)), padded_inputs(RoundUp(inputs, kLanes)),
        padded_outputs(RoundUp(outputs, kLanes)), forward(inputs * padded_outputs),
        backward(with_transpose ? outputs * padded_inputs : 0) {
    const float* values = kernel.flat<float>().data();
    for (int64_t i = 0; i < inputs; ++i) {
      std::copy_n(values + i * outputs, outputs, forward.data() + i * padded_outputs);
      for (int64_t o = 0; with_transpose && o < outputs; ++o) {
        backward.data()[o * padded_inputs + i] = values[i * outputs + o];
      }
    }
  }
};

inline void CopyRows(const float* from, int64_t from_step, float* to, int64_t to_step, int64_t rows, int64_t width) {
  if (from_step == width && to_step == width) {
    std::copy_n(from, rows * width, to);
    return;
  }
  if (width >= kLanes) {
    for (int64_t row = 0; row < rows; ++row) CopyFloats(from + row * from_step, width, to + row * to_step);
    return;
  }
  for (int64_t i = 0; i < width; ++i) {
    for (int64_t row = 0; row < rows; ++row) to[row * to_step + i] = from[row * from_step + i];
  }
}

// Inputs: x, the first layer's bias, then the matrices.
class MlpOp : public OpKernel {
 public:
  explicit MlpOp(OpKernelConstruction* context) : OpKernel(context) {
    int hidden, output;
    OP_REQUIRES_OK(context, context->GetAttr("N", &layers_));
    OP_REQUIRES_OK(context, context->GetAttr("activation", &hidden));
    OP_REQUIRES_OK(context, context->GetAttr("output_activation", &output));
    OP_REQUIRES(context, std::max(hidden, output) <= kSquareplus, errors::InvalidArgument("unknown activation"));
    hidden_ = Activation(hidden), output_ = Activation(output);
  }

 protected:
  bool ShapesFit(OpKernelContext* context) const {
    const Tensor &x = context->input(0), &bias = context->input(1);
    if (x.dims() != 2 || bias.dims() != 1 || bias.dim_size(0) % 16) return false;
    for (int layer = 0; layer < layers_; ++layer) {
      const Tensor& kernel = context->input(2 + layer);
      if (kernel.dims() != 2 || !kernel.NumElements()) return false;
      if (kernel.dim_size(0) != (layer ? bias.dim_size(0) : x.dim_size(1))) return false;
      if (layer < layers_ - 1 && kernel.dim_size(1) != bias.dim_size(0)) return false;
    }
    return true;
  }

  std::vector<Matrix> Matrices(OpKernelContext* context, bool with_transposes) const {
    std::vector<Matrix> matrices;
    for (int layer = 0; layer < layers_; ++layer) matrices.emplace_back(context->input(2 + layer), with_transposes);
    return matrices;
  }

  // The shares follow from the batch and the thread count alone, so that sums repeat from run to run.
  static Parts Shares(OpKernelContext* context, int64_t rows) {
    const int64_t threads = Threads(context);
    return {rows, threads * std::clamp<int64_t>(rows / (16 * kTileRows * threads), 1, 16), kTileRows};
  }

  // The floats of one tile's hidden activations.
  int64_t TileSize(OpKernelContext* context) const { return (layers_ - 1) * kTileRows * context->input(1).dim_size(0); }

  // How often a tile's forward pass asks for memory.
  static int64_t Fetches(const std::vector<Matrix>& matrices) {
    int64_t fetches = 0;
    for (const Matrix& m : matrices) fetches += m.inputs >= 8 ? Ahead::Fetches(kTileRows, m.inputs, m.padded_outputs) : 0;
    return fetches;
  }

  // One layer of one tile. ReLU's slope is not stored, because its output shows it.
  static void Layer(const float* in, const Matrix& m, const float* bias, Activation activation, int64_t rows,
                    float* out, float* slopes, Ahead* ahead = nullptr) {
    const int64_t width = m.padded_outputs;
    const auto multiply = [&](auto finish) {
      Multiply({in, m.inputs, 1}, {m.forward.data(), width}, rows, m.inputs, width, finish, ahead);
    };
    // In this order, NaN stays NaN.
    const Floats floor = Floats{} + (activation == kRelu ? 0.f : -INFINITY);
    if (bias) {
      multiply([=](int64_t r, int64_t c, Floats sum) {
        sum += Load(bias + c);
        Store(out + r * width + c, floor > sum ? floor : sum);
      });
    } else {
      multiply([=](int64_t r, int64_t c, Floats sum) { Store(out + r * width + c, floor > sum ? floor : sum); });
    }
    if (activation != kRelu) Activate(activation, out, slopes, rows * width);
  }

  int layers_;
  Activation hidden_, output_;
};

class Mlp : public MlpOp {
 public:
  explicit Mlp(OpKernelConstruction* context) : MlpOp(context) { OP_REQUIRES_OK(context, context->GetAttr("kept_bytes", &kept_bytes_)); }

  void Compute(OpKernelContext* context) override {
    OP_REQUIRES(context, ShapesFit(context), errors::InvalidArgument("the MLP got mismatched shapes"));
    const auto matrices = Matrices(context, false);
    const Matrix &first = matrices.front(), &last = matrices.back();
    const int64_t batch = context->input(0).dim_size(0), tile_size = TileSize(context);
    // Other activations would need their slopes kept too.
    const int64_t kept_tiles = hidden_ == kRelu ? std::min<int64_t>(Ceiling(batch, kTileRows), kept_bytes_ / sizeof(float) / tile_size) : 0;
    float *y = Out(context, 0, {batch, last.outputs}), *kept = Out(context, 1, {kept_tiles, tile_size});
    if (!context->status().ok()) return;

    const Parts shares = Shares(context, batch);
    ParallelFor(context, shares.count, 1 << 20, [&](int64_t share) {
      const int64_t size = kTileRows * std::max(first.padded_outputs, last.padded_outputs);
      float* tiles = Scratch(2 * size);
      for (int64_t row = shares[share].start, end = shares[share].End(); row < end; row += kTileRows) {
        const int64_t rows = std::min(kTileRows, end - row), tile = row / kTileRows;
        const float* in = In(context, 0) + row * first.inputs;
        Ahead ahead(Fetches(matrices));
        ahead.Add(y + (row + rows) * last.outputs, rows * last.outputs);
        if (tile + 1 < kept_tiles) ahead.Add(kept + (tile + 1) * tile_size, tile_size);
        ahead.Add(in + rows * first.inputs, rows * first.inputs);
        for (int layer = 0; layer < layers_; ++layer) {
          const bool is_last = layer == layers_ - 1, direct = is_last && last.outputs == last.padded_outputs;
          float* out = direct ? y + row * last.outputs : tiles + layer % 2 * size;
          if (!is_last && tile < kept_tiles) out = kept + tile * tile_size + layer * kTileRows * first.outputs;
          Layer(in, matrices[layer], layer ? nullptr : In(context, 1), is_last ? output_ : hidden_, rows, out, nullptr, &ahead);
          if (is_last && !direct) CopyRows(out, last.padded_outputs, y + row * last.outputs, last.outputs, rows, last.outputs);
          in = out;
        }
      }
    });
  }

 private:
  int64_t kept_bytes_;
};

// The last inputs are the gradient of the output and the kept activations. The outputs are the gradients of the others.
class MlpGrad : public MlpOp {
 public:
  explicit MlpGrad(OpKernelConstruction* context) : MlpOp(context) {
    OP_REQUIRES_OK(context, context->GetAttr("input_gradient", &input_gradient_));
  }

  void Compute(OpKernelContext* context) override {
    OP_REQUIRES(context, ShapesFit(context), errors::InvalidArgument("the MLP got mismatched shapes"));
    const auto matrices = Matrices(context, true);
    const int64_t batch = context->input(0).dim_size(0);
    const Parts parts = Shares(context, batch);
    const int64_t shares = parts.count;
    const Tensor& kept = context->input(3 + layers_);
    OP_REQUIRES(context, context->input(2 + layers_).shape() == TensorShape({batch, matrices.back().outputs}) && kept.dims() == 2 &&
                             kept.dim_size(1) == TileSize(context) && (hidden_ == kRelu || !kept.dim_size(0)),
                errors::InvalidArgument("the MLP got a gradient of mismatched shape"));
    std::vector<float*> results;
    for (int i = 0; i < 2 + layers_; ++i) {
      results.push_back(Out(context, i, i || input_gradient_ ? context->input(i).shape() : TensorShape({0})));
    }
    if (!context->status().ok()) return;

    // For each share: the bias's gradient, then each matrix's.
    std::vector<std::vector<Buffer>> sums(shares);
    ParallelFor(context, shares, 1 << 20, [&](int64_t share) {
      sums[share].emplace_back(matrices[0].outputs);
      for (const Matrix& m : matrices) sums[share].emplace_back(m.inputs * m.padded_outputs);
      Rows(context, matrices, parts[share].start, parts[share].End(), sums[share], results[0]);
    });
    for (int i = 0; i <= layers_; ++i) {
      const Matrix& m = matrices[std::max(0, i - 1)];
      const int64_t rows = i ? m.inputs : 1;
      float* total = sums[0][i].data();
      for (int64_t share = 1; share < shares; ++share) {
        for (int64_t k = 0; k < rows * m.padded_outputs; ++k) total[k] += sums[share][i].data()[k];
      }
      CopyRows(total, m.padded_outputs, results[1 + i], m.outputs, rows, m.outputs);
    }
  }

 private:
  void Rows(OpKernelContext* context, const std::vector<Matrix>& matrices, int64_t start, int64_t end,
            std::vector<Buffer>& sums, float* dx) const {
    const Matrix &first = matrices.front(), &last = matrices.back();
    const int64_t width = first.outputs, size = kTileRows * width;
    const int64_t widest = kTileRows * std::max({width, last.padded_outputs, input_gradient_ ? first.padded_inputs : 0});
    Buffer activations((layers_ - 1) * size), slopes(hidden_ == kRelu ? 0 : (layers_ - 1) * size), deltas(2 * widest);

    for (int64_t row = start; row < end; row += kTileRows) {
      const int64_t rows = std::min(kTileRows, end - row);
      const int64_t tile = row / kTileRows, kept_tiles = context->input(3 + layers_).dim_size(0), tile_size = TileSize(context);
      const float* hidden = tile < kept_tiles ? In(context, 3 + layers_) + tile * tile_size : activations.data();
      const auto input_of = [&](int layer) { return layer ? hidden + (layer - 1) * size : In(context, 0) + row * first.inputs; };
      Ahead ahead(3 * Fetches(matrices) / 2);
      if (input_gradient_) ahead.Add(dx + (row + rows) * first.inputs, rows * first.inputs);
      ahead.Add(In(context, 0) + (row + rows) * first.inputs, rows * first.inputs);
      ahead.Add(In(context, 2 + layers_) + (row + rows) * last.outputs, rows * last.outputs);
      if (tile + 1 < kept_tiles) ahead.Add(hidden + tile_size, tile_size);
      for (int layer = 0; tile >= kept_tiles && layer < layers_ - 1; ++layer) {
        Layer(input_of(layer), matrices[layer], layer ? nullptr : In(context, 1), hidden_, rows,
              activations.data() + layer * size, hidden_ == kRelu ? nullptr : slopes.data() + layer * size);
      }
      const float* delta = In(context, 2 + layers_) + row * last.outputs;
      float *spare = deltas.data(), *other = spare + widest;
      if (output_ != kNone || last.outputs != last.padded_outputs) {
        if (output_ != kNone) {
          Layer(input_of(layers_ - 1), last, nullptr, kNone, rows, other, nullptr);
          Activate(output_, other, spare, rows * last.padded_outputs);
        }
        std::fill_n(other, rows * last.padded_outputs, 0.f);
        CopyRows(delta, last.outputs, other, last.padded_outputs, rows, last.outputs);
        for (int64_t i = 0; output_ != kNone && i < rows * last.padded_outputs; ++i) other[i] *= spare[i];
        delta = other;
      }

      for (int layer = layers_ - 1; layer >= 0; --layer) {
        const Matrix& m = matrices[layer];
        const float* in = input_of(layer);
        float *sum = sums[1 + layer].data(), *out = spare;
        const int64_t step = m.padded_outputs, out_step = m.padded_inputs;
        Multiply({in, 1, m.inputs}, {delta, step}, m.inputs, rows, step, Into{sum, step, true}, &ahead);
        const auto pass_back = [&](auto finish) {
          Multiply({delta, step, 1}, {m.backward.data(), out_step}, rows, m.outputs, out_step, finish, &ahead);
        };
        if (layer && hidden_ == kRelu) {
          pass_back([=](int64_t r, int64_t c, Floats product) {
            Store(out + r * width + c, Load(in + r * width + c) > 0 ? product : Floats{});
          });
        } else if (layer) {
          const float* slope = slopes.data() + (layer - 1) * size;
          pass_back([=](int64_t r, int64_t c, Floats product) {
            Store(out + r * width + c, product * Load(slope + r * width + c));
          });
        } else {
          for (int64_t c = 0; c < width; c += kLanes) {
            Floats column{};
            for (int64_t r = 0; r < rows; ++r) column += Load(delta + r * width + c);
            Store(sums[0].data() + c, Load(sums[0].data() + c) + column);
          }
          if (!input_gradient_) break;
          pass_back(Into{out_step == m.inputs ? dx + row * m.inputs : out, out_step});
          if (out_step != m.inputs) CopyRows(out, out_step, dx + row * m.inputs, m.inputs, rows, m.inputs);
        }
        delta = out;
        std::swap(spare, other);
      }
    }
  }

  bool input_gradient_;
};

REGISTER_OP("ExamplesMlp")
    .Input("x: float")
    .Input("bias: float")
    .Input("kernels: N * float")
    .Output("y: float")
    .Output("kept: float")
    .Attr("kept_bytes: int >= 0 = 0")
    .Attr("N: int >= 2")
    .Attr("activation: int >= 0")
    .Attr("output_activation: int >= 0")
    .SetShapeFn([](InferenceContext* c) {
      shape_inference::ShapeHandle x, last;
      TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 2, &x));
      auto status = c->WithRank(c->input(c->num_inputs() - 1), 2, &last);
      if (status.ok()) c->set_output(0, c->Matrix(c->Dim(x, 0), c->Dim(last, 1)));
      c->set_output(1, c->UnknownShapeOfRank(2));
      return status;
    });
REGISTER_KERNEL_BUILDER(Name("ExamplesMlp").Device(DEVICE_CPU), Mlp);

REGISTER_OP("ExamplesMlpGrad")
    .Input("x: float")
    .Input("bias: float")
    .Input("kernels: N * float")
    .Input("dy: float")
    .Input("kept: float")
    .Output("dx: float")
    .Output("dbias: float")
    .Output("dkernels: N * float")
    .Attr("N: int >= 2")
    .Attr("activation: int >= 0")
    .Attr("output_activation: int >= 0")
    .Attr("input_gradient: bool")
    .SetShapeFn([](InferenceContext* c) {
      bool input_gradient = true;
      auto status = c->GetAttr("input_gradient", &input_gradient);
      for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, i || input_gradient ? c->input(i) : c->Vector(0));
      return status;
    });
REGISTER_KERNEL_BUILDER(Name("ExamplesMlpGrad").Device(DEVICE_CPU), MlpGrad);

}  // namespace
