// The innermost part of a large product: a few rows times a block of the right operand, which is packed into panels.
#pragma once

#include "vectors.h"

namespace {

// A tile of the result fills three quarters of the registers.
constexpr int kTileRows = 6, kTileVectors = kRegisters / 8;
constexpr int64_t kPanel = kTileVectors * kLanes;
// A packed left operand has this many floats for each step of a tile. Eight move in one instruction, and six do not.
constexpr int kGroupWidth = 8;

// [depth, columns] as panels of [depth, kPanel], padded with zeros to whole vectors.
struct Panels {
  float* data;
  int64_t depth, columns;

  int64_t Step() const { return OddLines(depth * kPanel); }
  float* At(int64_t k, int64_t column) const { return data + column / kPanel * Step() + k * kPanel + column % kPanel; }
};

// Memory that will be needed soon. Each tile of a group of rows asks for its share, a line every few steps, so memory
// works while the processor does.
class Wishes {
 public:
  // Tile i asks for a panel's width of floats at start + i * step.
  struct Wish {
    const float* start;
    int64_t step;
  };

  explicit Wishes(int64_t columns) : tiles_(Ceiling(columns, kPanel)) {}

  void Add(const float* start, int64_t rows, int64_t step, int64_t columns) {
    const int64_t panels = Ceiling(columns, kPanel);
    if (panels < tiles_ && rows >= tiles_) {
      for (int64_t row = 0; row < rows; row += tiles_) {
        for (int64_t panel = 0; panel < panels && size_ < kMost; ++panel) all_[size_++] = {start + row * step + panel * kPanel, step};
      }
      return;
    }
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t panel = 0; panel < panels && size_ < kMost; panel += tiles_) all_[size_++] = {start + row * step + panel * kPanel, kPanel};
    }
  }

  const Wish* begin() const { return all_; }
  const Wish* end() const { return all_ + size_; }

 private:
  static constexpr int kMost = 128;
  Wish all_[kMost];
  int64_t tiles_, size_ = 0;
};

// The rows of the result that a group of tiles writes, or adds to.
struct ResultRows {
  float* starts[kTileRows];
  bool add;
};

// Element (row, k) of `a` is at row * a_step + k, or with `Packed` at k * kGroupWidth + row.
template <int Rows, int Vectors, bool Packed, typename Lanes>
inline ALWAYS_INLINE void MultiplyTile(const float* a, int64_t a_step, const float* b, int64_t depth, int64_t column,
                                       const ResultRows& result, const Wishes& wishes, Lanes lanes) {
  Floats sums[Rows][Vectors];
#pragma GCC unroll 24
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = Floats{};
  const auto step = [&]() ALWAYS_INLINE {
    Floats across[Vectors];
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) across[v] = Load(b + v * kLanes);
#pragma GCC unroll 6
    for (int r = 0; r < Rows; ++r) {
      const Floats factor = Spread(a[Packed ? r : r * a_step]);
#pragma GCC unroll 4
      for (int v = 0; v < Vectors; ++v) sums[r][v] = PlusProduct(sums[r][v], factor, across[v]);
    }
    a += Packed ? kGroupWidth : 1;
    b += kPanel;
  };
  const float* const end = b + depth * kPanel;
  const int64_t tile = column / kPanel;
  const Wishes::Wish *wish = wishes.begin(), *last = std::min(wishes.end(), wish + depth / 2);
  const auto ask = [&]() ALWAYS_INLINE {
#pragma GCC unroll 4
    for (int line = 0; line < kPanel; line += kLine) __builtin_prefetch(wish->start + tile * wish->step + line, 0, 2);
    ++wish;
  };
  // Only as many come in quick succession as would not fit otherwise.
  for (int64_t hurried = 2 * (last - wish) - depth / 2; hurried > 0; --hurried) ask(), step(), step();
  while (wish != last) ask(), step(), step(), step(), step();
  while (end - b >= 4 * kPanel) step(), step(), step(), step();
  while (b != end) step();

  if (result.add) {
#pragma GCC unroll 24
    for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] += lanes.Read(result.starts[i / Vectors] + column + i % Vectors * kLanes);
  }
#pragma GCC unroll 6
  for (int r = 0; r < Rows; ++r) {
    float* to = result.starts[r] + column;
#pragma GCC unroll 4
    for (int v = 0; v < Vectors; ++v) lanes.Write(to + v * kLanes, sums[r][v]);
  }
}

template <int Rows, bool Packed>
__attribute__((noinline)) void MultiplyRows(const float* a, int64_t a_step, Panels b, const ResultRows& result, const Wishes& wishes) {
  int64_t column = 0;
  const auto tiles = [&](auto vectors) ALWAYS_INLINE {
    for (; column + vectors * kLanes <= b.columns; column += vectors * kLanes) {
      MultiplyTile<Rows, vectors, Packed>(a, a_step, b.At(0, column), b.depth, column, result, wishes, AllLanes{});
    }
  };
  tiles(std::integral_constant<int, kTileVectors>());
  if constexpr (kTileVectors > 2) tiles(std::integral_constant<int, 2>());
  for (; column < b.columns; column += kLanes) {
    const FirstLanes lanes{int(std::min<int64_t>(kLanes, b.columns - column))};
    MultiplyTile<Rows, 1, Packed>(a, a_step, b.At(0, column), b.depth, column, result, wishes, lanes);
  }
}

// How many of `rows` to take next. Fewer than four take as long as four, so the groups before leave it some of theirs.
inline int64_t NextGroup(int64_t rows) {
  if (rows <= kTileRows) return rows;
  return rows % kTileRows && rows % kTileRows < 4 ? kTileRows - 1 : kTileRows;
}

// Up to kTileRows rows of the result.
template <bool Packed>
inline void MultiplyGroup(const float* a, int64_t a_step, int64_t rows, Panels b, ResultRows result, const Wishes& wishes) {
  if (rows == kTileRows) return MultiplyRows<kTileRows, Packed>(a, a_step, b, result, wishes);
  if (!Packed && rows == kTileRows - 1) return MultiplyRows<kTileRows - 1, false>(a, a_step, b, result, wishes);
  while (rows) {
    const int taken = rows >= 4 ? 4 : rows >= 2 ? 2 : 1;
    (taken == 4 ? MultiplyRows<4, Packed> : taken == 2 ? MultiplyRows<2, Packed> : MultiplyRows<1, Packed>)(a, a_step, b, result, wishes);
    std::copy(result.starts + taken, result.starts + rows, result.starts);
    a += Packed ? taken : taken * a_step;
    rows -= taken;
  }
}

}  // namespace
