// The product of a few rows with a large matrix, as in each step of generation. Its time is that of reading the matrix
// from memory, so the matrix is read once and in order, and nothing is packed.
#pragma once

#include "common.h"
#include "matmul.h"

namespace {

// Asks memory for the part of the matrix that comes next, at the pace at which the present part is used.
struct NextPart {
  static constexpr int kFloatsInLine = 16;
  const float *next, *end;
  int64_t lines_at_once;

  void Fetch() {
    if (next >= end) return;
    for (int i = 0; i < lines_at_once; ++i, next += kFloatsInLine) __builtin_prefetch(next, 0, 2);
  }
};

// y = x w, for w of [depth, columns]. Each thread takes a stretch of w's rows, and their results are added up.
inline void MultiplyFewRows(OpKernelContext* context, const float* x, const float* w, int64_t rows, int64_t depth,
                            int64_t columns, float* y) {
  constexpr int64_t kPart = 16, kWorthAThread = 1 << 16;
  const int64_t parts = Ceiling(depth, kPart), size = rows * columns;
  const int64_t stretches = std::clamp<int64_t>(depth * columns / kWorthAThread, 1, std::min<int64_t>(Threads(context), parts));
  float* others = Scratch((stretches - 1) * size);
  ParallelFor(context, stretches, kWorthAThread, [&](int64_t stretch) {
    float* sums = stretch ? others + (stretch - 1) * size : y;
    const int64_t first = parts * stretch / stretches * kPart;
    const int64_t last = std::min(depth, parts * (stretch + 1) / stretches * kPart);
    for (int64_t k = first; k < last; k += kPart) {
      const int64_t end = std::min(last, k + kPart);
      const NextPart ahead{w + end * columns, w + std::min(last, end + kPart) * columns, kLanes > 8 ? 4 : 1};
      Multiply(Left{x + k, depth, 1}, Right{w + k * columns, columns}, rows, end - k, columns,
               Into{sums, columns, k > first}, ahead);
    }
  });
  for (int64_t stretch = 1; stretch < stretches; ++stretch) Array(y, size) += ConstArray(others + (stretch - 1) * size, size);
}

// The dot products of `Rows` rows of x with `Columns` rows of w.
template <int Rows, int Columns>
inline void DotBlock(const float* x, const float* w, int64_t depth, float* y, int64_t y_step, NextPart& ahead) {
  Floats sums[Rows][Columns] = {};
  for (int64_t k = 0; k < depth; k += kLanes) {
    ahead.Fetch();
#pragma GCC unroll 4
    for (int r = 0; r < Rows; ++r) {
      const Floats left = Load(x + r * depth + k);
#pragma GCC unroll 4
      for (int c = 0; c < Columns; ++c) sums[r][c] += left * Load(w + c * depth + k);
    }
  }
#pragma GCC unroll 4
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int c = 0; c < Columns; ++c) {
      float lanes[kLanes];
      Store(lanes, sums[r][c]);
      y[r * y_step + c] = Eigen::Map<Eigen::Array<float, kLanes, 1>>(lanes).sum();
    }
  }
}

template <int Columns>
inline void DotColumns(const float* x, const float* w, int64_t rows, int64_t depth, float* y, int64_t y_step) {
  NextPart ahead{w + Columns * depth, w + 2 * Columns * depth, Ceiling(Columns * kLanes, NextPart::kFloatsInLine)};
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) DotBlock<4, Columns>(x + row * depth, w, depth, y + row * y_step, y_step, ahead);
  for (; row < rows; ++row) DotBlock<1, Columns>(x + row * depth, w, depth, y + row * y_step, y_step, ahead);
}

// y = x transpose(w), for w of [columns, depth], such as a table of embeddings.
inline void MultiplyFewRowsByTable(OpKernelContext* context, const float* x, const float* w, int64_t rows, int64_t depth,
                                   int64_t columns, float* y) {
  constexpr int kColumns = 3;
  const int64_t blocks = columns / kColumns;
  ParallelFor(context, blocks, kColumns * depth, [=](int64_t block) {
    DotColumns<kColumns>(x, w + block * kColumns * depth, rows, depth, y + block * kColumns, columns);
  });
  for (int64_t c = blocks * kColumns; c < columns; ++c) DotColumns<1>(x, w + c * depth, rows, depth, y + c, columns);
}

// Inputs: x, [rows, depth], and the matrix, whose rows are whole vectors.
class FewRowsProduct : public OpKernel {
 public:
  explicit FewRowsProduct(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("transposed", &transposed_));
  }

  void Compute(OpKernelContext* context) override {
    const Tensor &x = context->input(0), &w = context->input(1);
    OP_REQUIRES(context,
                x.dims() == 2 && w.dims() == 2 && w.NumElements() && x.dim_size(1) == w.dim_size(transposed_) &&
                    w.dim_size(1) % kLanes == 0,
                errors::InvalidArgument("the product got mismatched shapes"));
    const int64_t rows = x.dim_size(0), depth = x.dim_size(1), columns = w.dim_size(!transposed_);
    float* y = Out(context, 0, {rows, columns});
    if (!context->status().ok() || !rows) return;
    const auto multiply = transposed_ ? MultiplyFewRowsByTable : MultiplyFewRows;
    multiply(context, In(context, 0), In(context, 1), rows, depth, columns, y);
  }

 private:
  bool transposed_;
};

REGISTER_KERNEL_BUILDER(Name("ExamplesFewRowsProduct").Device(DEVICE_CPU), FewRowsProduct);
REGISTER_OP("ExamplesFewRowsProduct")
    .Input("x: float").Input("matrix: float").Attr("transposed: bool").Output("y: float")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->UnknownShapeOfRank(2));
      return Status();
    });

}  // namespace
