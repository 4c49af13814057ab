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

// A product stops to ask for memory after each this many steps of a tile.
constexpr int64_t kStepsAtOnce = 16;

// Stretches of memory that will be needed next. Each `Fetch` asks for a share, so memory works while the product computes.
class Ahead {
 public:
  explicit Ahead(int64_t fetches) : fetches_(std::max<int64_t>(1, fetches)) {}

  // About how often `Multiply` calls `Fetch`.
  static int64_t Fetches(int64_t rows, int64_t depth, int64_t columns) {
    return Ceiling(rows, 6) * std::max<int64_t>(1, columns * 8 / kRegisters / kLanes) * Ceiling(depth, kStepsAtOnce);
  }

  // Takes up to four stretches. A null one is left out.
  void Add(const float* start, int64_t count) {
    if (start && count > 0) stretches_[size_++] = {start, start + count, RoundUp(Ceiling(count, fetches_), kLine)};
  }

  ALWAYS_INLINE void Fetch() {
    for (Stretch* stretch = stretches_; stretch != stretches_ + size_; ++stretch) {
      const float *next = stretch->next, *end = std::min(stretch->end, next + stretch->share);
#pragma GCC unroll 1
      for (; next < end; next += kLine) __builtin_prefetch(next, 0, 2);
      stretch->next = next;
    }
  }

 private:
  struct Stretch {
    const float *next, *end;
    int64_t share;
  };

  Stretch stretches_[4];
  int64_t fetches_, size_ = 0;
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

template <int Rows, int Vectors, typename Finish>
inline ALWAYS_INLINE void MultiplyBlock(Left a, Right b, int64_t depth, int64_t row, int64_t column, Finish& finish, Ahead* ahead) {
  Floats sums[Rows][Vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Floats{};
  const float *left = a.data + row * a.row_step, *right = b.data + column;
  const auto step = [&]() ALWAYS_INLINE {
    Floats across[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) across[v] = Load(right + v * kLanes);
#pragma GCC unroll 12
    for (int r = 0; r < Rows; ++r) {
      const Floats factor = Spread(left[r * a.row_step]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) AddProduct(sums[r][v], factor, across[v]);
    }
    left = Opaque(left + a.k_step);
    right = Opaque(right + b.step);
  };
  for (int64_t steps_left = depth; steps_left >= 2;) {
    if (ahead) ahead->Fetch();
    const int64_t pairs = (ahead ? std::min(steps_left, kStepsAtOnce) : steps_left) / 2;
    steps_left -= 2 * pairs;
#pragma GCC unroll 1
    for (int64_t pair = pairs; pair; --pair) step(), step();
  }
  if (depth % 2) step();
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) finish(row + i / Vectors, column + i % Vectors * kLanes, sums[i / Vectors][i % Vectors]);
}

template <int Vectors, typename Finish>
inline void MultiplyColumns(Left a, Right b, int64_t rows, int64_t depth, int64_t column, Finish& finish, Ahead* ahead) {
  // The sums fill up to three quarters of the registers.
  constexpr int kRows = std::min(kRegisters == 32 ? 12 : 8, kRegisters * 3 / 4 / Vectors);
  int64_t row = 0;
  // Two blocks of four keep the processor busier than one of six and one of two.
  for (; row + kRows <= rows && !(kRows == 6 && rows - row == 8); row += kRows) MultiplyBlock<kRows, Vectors>(a, b, depth, row, column, finish, ahead);
  for (; row + 4 <= rows; row += 4) MultiplyBlock<4, Vectors>(a, b, depth, row, column, finish, ahead);
  for (; row < rows; ++row) MultiplyBlock<1, Vectors>(a, b, depth, row, column, finish, ahead);
}

// Calls finish(row, column, vector) for each vector of the product. `columns` is a multiple of kLanes.
template <typename Finish>
__attribute__((noinline)) void Multiply(Left a, Right b, int64_t rows, int64_t depth, int64_t columns, Finish finish, Ahead* ahead = nullptr) {
  int64_t column = 0;
  if constexpr (kRegisters == 32) {
    for (; column + 4 * kLanes <= columns; column += 4 * kLanes) MultiplyColumns<4>(a, b, rows, depth, column, finish, ahead);
  }
  for (; column + 2 * kLanes <= columns; column += 2 * kLanes) MultiplyColumns<2>(a, b, rows, depth, column, finish, ahead);
  if (column < columns) MultiplyColumns<1>(a, b, rows, depth, column, finish, ahead);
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
