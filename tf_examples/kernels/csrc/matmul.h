// A matrix product for operands that are already in the cache, so nothing is packed.
#pragma once

#include <tuple>

#include "common.h"

namespace {

// Element (row, k) is at data[row * row_step + k * k_step], which lets a transpose be read in place. One step is 1.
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
constexpr int64_t kStepsAtOnce = 32;

// Stretches of memory that will be needed next. Each `Fetch` asks for a share, so memory works while the product computes.
class Ahead {
 public:
  explicit Ahead(int64_t fetches) : fetches_(std::max<int64_t>(1, fetches)) {}

  // About how often `Multiply` calls `Fetch`.
  static int64_t Fetches(int64_t rows, int64_t depth, int64_t columns) {
    return Ceiling(rows, 6) * std::max<int64_t>(1, columns * 8 / kRegisters / kLanes) * Ceiling(depth, kStepsAtOnce);
  }

  // Takes up to four stretches. The last one to be added comes first.
  void Add(const float* start, int64_t count) {
    if (count <= 0) return;
    if (next_ < end_) waiting_[size_++] = {next_, end_};
    next_ = start, end_ = start + count;
    total_ += count;
    share_ = RoundUp(Ceiling(total_, std::max<int64_t>(1, fetches_ - size_)), 2 * kLine);
  }

  ALWAYS_INLINE void Fetch() {
    const float *next = next_, *const end = std::min(end_, next + share_);
#pragma GCC unroll 1
    for (; next < end; next += 2 * kLine) __builtin_prefetch(next, 0, 2), __builtin_prefetch(next + kLine, 0, 2);
    next_ = next;
    if (next >= end_ && size_) std::tie(next_, end_) = waiting_[--size_];
  }

 private:
  const float *next_ = nullptr, *end_ = nullptr;
  std::pair<const float*, const float*> waiting_[3];
  int64_t fetches_, size_ = 0, total_ = 0, share_ = 0;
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

// `RightStep` is the right operand's step where the compiler may count on it, or else 0. Each addition to an address
// that this saves is a twentieth of the loop's instructions.
template <int Rows, int Vectors, bool Transposed, int64_t RightStep, typename Finish>
inline ALWAYS_INLINE void MultiplyBlock(Left a, Right b, int64_t depth, int64_t row, int64_t column, Finish& finish, Ahead* ahead) {
  Floats sums[Rows][Vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Floats{};
  const float *lefts[Rows], *right = b.data + column;
#pragma GCC unroll 8
  for (int r = 0; r < Rows; ++r) lefts[r] = Opaque(a.data + (row + r) * a.row_step);

  const auto steps = [&](auto count) ALWAYS_INLINE {
#pragma GCC unroll 8
    for (int k = 0; k < count; ++k) {
      Floats across[Vectors];
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) across[v] = Load(right + k * RightStep + v * kLanes);
#pragma GCC unroll 8
      for (int r = 0; r < Rows; ++r) {
        const Floats factor = Spread(Transposed ? lefts[0][r] : lefts[r][k]);
#pragma GCC unroll 4
        for (int v = 0; v < Vectors; ++v) sums[r][v] = PlusProduct(sums[r][v], factor, across[v]);
      }
      if (Transposed) lefts[0] = Opaque(lefts[0] + a.k_step);
      if (!RightStep) right = Opaque(right + b.step);
    }
#pragma GCC unroll 8
    for (int r = 0; !Transposed && r < Rows; ++r) lefts[r] = Opaque(lefts[r] + count);
    right = Opaque(right + count * RightStep);
  };
  for (int64_t k = 0; k + 8 <= depth; k += 8) {
    if (ahead && k % kStepsAtOnce == 0) ahead->Fetch();
    steps(std::integral_constant<int, 8>());
  }
  for (int64_t left = depth & 7; left; --left) steps(std::integral_constant<int, 1>());

#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) finish(row + i / Vectors, column + i % Vectors * kLanes, sums[i / Vectors][i % Vectors]);
}

template <int Vectors, bool Transposed, int64_t RightStep, typename Finish>
__attribute__((noinline)) void MultiplyColumns(Left a, Right b, int64_t rows, int64_t depth, int64_t column, Finish finish, Ahead* ahead) {
  // The sums fill up to three quarters of the registers.
  constexpr int kRows = std::min(8, kRegisters * 3 / 4 / Vectors);
  int64_t row = 0;
  const auto block = [&](auto count) ALWAYS_INLINE {
    MultiplyBlock<count, Vectors, Transposed, RightStep>(a, b, depth, row, column, finish, ahead);
    row += count;
  };
  // Two blocks of four keep the processor busier than one of six and two of one.
  while (row + kRows <= rows && !(kRows == 6 && rows - row == 8)) block(std::integral_constant<int, kRows>());
  while (row + 4 <= rows) block(std::integral_constant<int, 4>());
  while (row < rows) block(std::integral_constant<int, 1>());
}

// Calls finish(row, column, vector) for each vector of the product. `columns` is a multiple of kLanes.
template <int64_t RightStep = 0, typename Finish>
inline ALWAYS_INLINE void Multiply(Left a, Right b, int64_t rows, int64_t depth, int64_t columns, Finish finish, Ahead* ahead = nullptr) {
  int64_t column = 0;
  const auto all_of_width = [&](auto vectors) ALWAYS_INLINE {
    const auto multiply = a.k_step == 1 ? MultiplyColumns<vectors, false, RightStep, Finish> : MultiplyColumns<vectors, true, RightStep, Finish>;
    for (; column + vectors * kLanes <= columns; column += vectors * kLanes) multiply(a, b, rows, depth, column, finish, ahead);
  };
  if constexpr (kRegisters == 32) all_of_width(std::integral_constant<int, 4>());
  all_of_width(std::integral_constant<int, 2>());
  all_of_width(std::integral_constant<int, 1>());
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
