// A matrix product for operands that are already in the cache, so nothing is packed.
#pragma once

#include "common.h"

namespace {

// Element (row, k) is at data[row * row_step + k * k_step], which lets a transpose be read in place.
struct Left {
  const float* data;
  int64_t row_step, k_step;
};

// Row-major. Each row is read in whole vectors.
struct Right {
  const float* data;
  int64_t step;
};

// Cache lines that will be needed next. The product asks for one at each step, so memory works while it computes.
struct Ahead {
  const float *const *next, *const *end;

  void Fetch() {
    if (next < end) __builtin_prefetch(*next++, 0, 2);
  }
};

struct NothingAhead {
  void Fetch() {}
};

// The usual way to finish: a row-major result is written, or added to.
struct Into {
  float* data;
  int64_t step;
  bool add = false;

  void operator()(int64_t row, int64_t column, Floats sums) const {
    float* to = data + row * step + column;
    Store(to, add ? Load(to) + sums : sums);
  }
};

template <int Rows, int Vectors, typename Finish, typename Lines>
inline void MultiplyBlock(Left a, Right b, int64_t depth, int64_t row, int64_t column, Finish& finish, Lines& ahead) {
  Floats sums[Rows][Vectors] = {};
  const float *left = a.data + row * a.row_step, *right = b.data + column;
#pragma GCC unroll 2
  for (int64_t k = 0; k < depth; ++k, left += a.k_step, right += b.step) {
    ahead.Fetch();
    Floats across[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) across[v] = Load(right + v * kLanes);
#pragma GCC unroll 12
    for (int r = 0; r < Rows; ++r) {
      const float factor = left[r * a.row_step];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] += factor * across[v];
    }
  }
#pragma GCC unroll 12
  for (int r = 0; r < Rows; ++r) {
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) finish(row + r, column + v * kLanes, sums[r][v]);
  }
}

template <int Vectors, typename Finish, typename Lines>
inline void MultiplyColumns(Left a, Right b, int64_t rows, int64_t depth, int64_t column, Finish& finish, Lines& ahead) {
  // The sums fill three quarters of the registers.
  constexpr int kRows = std::min(12, kRegisters * 3 / 4 / Vectors);
  int64_t row = 0;
  for (; row + kRows <= rows; row += kRows) MultiplyBlock<kRows, Vectors>(a, b, depth, row, column, finish, ahead);
  for (; row + 4 <= rows; row += 4) MultiplyBlock<4, Vectors>(a, b, depth, row, column, finish, ahead);
  for (; row < rows; ++row) MultiplyBlock<1, Vectors>(a, b, depth, row, column, finish, ahead);
}

// Calls finish(row, column, vector) for each vector of the product. `columns` is a multiple of kLanes.
// Returns the lines that are still to be asked for.
template <typename Finish, typename Lines = NothingAhead>
__attribute__((noinline)) Lines Multiply(Left a, Right b, int64_t rows, int64_t depth, int64_t columns, Finish finish,
                                         Lines ahead = {}) {
  int64_t column = 0;
  if constexpr (kRegisters == 32) {
    for (; column + 4 * kLanes <= columns; column += 4 * kLanes) MultiplyColumns<4>(a, b, rows, depth, column, finish, ahead);
  }
  for (; column + 2 * kLanes <= columns; column += 2 * kLanes) MultiplyColumns<2>(a, b, rows, depth, column, finish, ahead);
  if (column < columns) MultiplyColumns<1>(a, b, rows, depth, column, finish, ahead);
  return ahead;
}

inline void TransposeSquare(const float* from, int64_t from_step, float* to, int64_t to_step) {
  using Packet = Eigen::internal::find_best_packet<float, kLanes>::type;
  constexpr int kSide = sizeof(Packet) / sizeof(float);
  for (int i = 0; i < kLanes; i += kSide) {
    for (int j = 0; j < kLanes; j += kSide) {
      Eigen::internal::PacketBlock<Packet, kSide> block;
      for (int n = 0; n < kSide; ++n) block.packet[n] = Eigen::internal::ploadu<Packet>(from + (i + n) * from_step + j);
      Eigen::internal::ptranspose(block);
      for (int n = 0; n < kSide; ++n) Eigen::internal::pstoreu(to + (j + n) * to_step + i, block.packet[n]);
    }
  }
}

}  // namespace
