// The product of a few rows with a large matrix, as in each step of generation. Its time is that of reading the matrix
// from memory, so the matrix is read once and in order, and nothing is packed.
#pragma once

#include "common.h"
#include "matmul.h"

namespace {

// With more rows than this, packing the matrix pays.
constexpr int64_t kFewRows = 32;

// y = x w, for w of [depth, columns]. Each task takes a stretch of w's rows, and their results are added up.
inline void MultiplyFewRows(OpKernelContext* context, const float* x, const float* w, int64_t rows, int64_t depth,
                            int64_t columns, float* y) {
  constexpr int64_t kPart = 16, kWorthAThread = 1 << 16, kMostStretches = 8;
  const int64_t parts = Ceiling(depth, kPart), size = rows * columns;
  const int64_t stretches = std::clamp<int64_t>(depth * columns / kWorthAThread, 1, std::min(kMostStretches, Ceiling(parts, 4)));
  float* others = Scratch((stretches - 1) * size);
  ParallelFor(context, stretches, kWorthAThread, [&](int64_t stretch) {
    float* sums = stretch ? others + (stretch - 1) * size : y;
    const int64_t first = parts * stretch / stretches * kPart;
    const int64_t last = std::min(depth, parts * (stretch + 1) / stretches * kPart);
    for (int64_t k = first; k < last; k += kPart) {
      const int64_t end = std::min(last, k + kPart);
      Ahead ahead(Ahead::Fetches(rows, kPart, columns));
      ahead.Add(w + end * columns, std::min(last - end, kPart) * columns);
      Multiply(Left{x + k, depth, 1}, Right{w + k * columns, columns}, rows, end - k, columns, Into{sums, columns, k > first}, &ahead);
    }
  });
  for (int64_t stretch = 1; stretch < stretches; ++stretch) Array(y, size) += ConstArray(others + (stretch - 1) * size, size);
}

// The dot products of `Rows` rows of x with `Columns` rows of w.
template <int Rows, int Columns>
inline void DotBlock(const float* x, const float* w, int64_t depth, float* y, int64_t y_step) {
  Floats sums[Rows][Columns] = {};
  for (int64_t k = 0; k < depth; k += kLanes) {
    // The next rows of w, at the pace at which these are used.
    for (int i = 0; i < Columns * kLanes; i += kLine) __builtin_prefetch(w + Columns * (depth + k) + i, 0, 2);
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
    for (int c = 0; c < Columns; ++c) y[r * y_step + c] = SumOfLanes(sums[r][c]);
  }
}

template <int Columns>
inline void DotColumns(const float* x, const float* w, int64_t rows, int64_t depth, float* y, int64_t y_step) {
  int64_t row = 0;
  for (; row + 4 <= rows; row += 4) DotBlock<4, Columns>(x + row * depth, w, depth, y + row * y_step, y_step);
  for (; row < rows; ++row) DotBlock<1, Columns>(x + row * depth, w, depth, y + row * y_step, y_step);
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

}  // namespace
