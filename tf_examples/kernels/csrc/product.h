// Large matrix products on TensorFlow's threads. An operand may be the windows of a convolution, which the libraries'
// products cannot take. Results do not depend on the thread count.
#pragma once

#include "common.h"
#include "packing.h"

namespace {

// Is called with each part of the result as soon as that is complete, while it is still in the cache.
using Finish = std::function<void(Span rows, Span columns)>;

// One thread's piece of a product. Each turn multiplies by one packed block of `b`.
inline void MultiplyPiece(const Matrix& a, const Matrix& b, const Matrix& c, Span rows, Span depth, Span columns, const Finish& finish) {
  // The next block is packed during this many of the last groups of rows. Any earlier, it would be evicted again.
  constexpr int64_t kLastGroups = 24;
  constexpr int64_t kRightSize = OddLines(kMostDepth * kPanel) * (kMostColumns / kPanel);
  const int64_t left_size = GroupStep(kMostDepth) * (kMostStrip / kTileRows);
  thread_local Buffer memory(2 * (kRightSize + left_size));
  float *right = memory.data(), *next_right = right + kRightSize, *left = next_right + kRightSize, *next_left = left + left_size;

  const Parts slices = Parts::AtMost(kMostDepth, depth.size, kLine), blocks = Parts::AtMost(kMostColumns, columns.size, kPanel);
  const Parts strips(rows.size, a.transposed ? Ceiling(rows.size, kMostStrip) : 1, 48);
  const int64_t turns = blocks.count * slices.count;
  const auto slice_at = [&](int64_t turn) { return slices[turn % slices.count].From(depth.start); };
  const auto block_at = [&](int64_t turn) { return blocks[turn / slices.count].From(columns.start); };
  const auto right_packer = [&](int64_t turn) {
    return turn < turns ? Packer::Right(b, slice_at(turn), block_at(turn), next_right) : Packer();
  };
  const auto left_packer = [&](int64_t turn, int64_t strip) {
    if (!a.transposed || turn == turns) return Packer();
    return Packer::Left(a, strips[strip].From(rows.start), slice_at(turn), next_left);
  };

  Packer next_block = right_packer(0), next_strip = left_packer(0, 0);
  for (int64_t turn = 0; turn < turns; ++turn) {
    const Span k = slice_at(turn), block = block_at(turn);
    next_block.PackRest();
    std::swap(right, next_right);
    next_block = right_packer(turn + 1);
    const Panels panels{right, k.size, block.size};

    for (int64_t number = 0; number < strips.count; ++number) {
      const Span strip = strips[number].From(rows.start);
      next_strip.PackRest();
      std::swap(left, next_left);
      next_strip = number + 1 < strips.count ? left_packer(turn, number + 1) : left_packer(turn + 1, 0);

      for (int64_t row = strip.start, size; row < strip.End(); row += size) {
        size = a.transposed ? std::min<int64_t>(kTileRows, strip.End() - row) : NextGroup(strip.End() - row);
        const Span group{row, size};
        Wishes wishes(block.size);
        ResultRows result{{}, k.start > depth.start};
        for (int64_t i = 0; i < group.size; ++i) wishes.Add(result.starts[i] = c.Row(row + i) + block.start, 1, 0, 1);
        if (!a.transposed) a.Wish({group.End(), std::min<int64_t>(kTileRows, rows.End() - group.End())}, k, wishes);
        next_strip.Wish(Ceiling(strip.End() - row, kTileRows), wishes);
        const int64_t groups_left = Ceiling(rows.End() - row, kTileRows);
        if (groups_left <= kLastGroups) next_block.Wish(groups_left, wishes);

        if (a.transposed) {
          MultiplyGroup<true>(left + (row - strip.start) / kTileRows * GroupStep(k.size), 0, group.size, panels, result, wishes);
        } else if (!a.windows) {
          MultiplyGroup<false>(a.Row(row) + k.start, a.step, group.size, panels, result, wishes);
        } else {
          a.Copy(group, k, {left, OddLines(k.size + kLine)});
          MultiplyGroup<false>(left, OddLines(k.size + kLine), group.size, panels, result, wishes);
        }
        if (finish && k.End() == depth.End()) finish(group, block);
        next_strip.Pack();
        next_block.Pack();
      }
    }
  }
}

struct Sizes {
  int64_t rows, depth, columns;

  int64_t Multiplications() const { return rows * depth * columns; }
};

// c = a b. Only `a` may be windows of several taps. `c` is never transposed. Where `a` is, `c` is plain and has no `finish`.
inline void Product(OpKernelContext* context, Matrix a, Matrix b, Matrix c, Sizes sizes, const Finish& finish = nullptr) {
  const int64_t rows = sizes.rows, depth = sizes.depth, columns = sizes.columns;
  if (!rows || !columns) return;
  // A weight's gradient is small and deep, so its depth is shared out as well, by its shape alone.
  const int64_t blocks = Ceiling(columns, kMostColumns) * Ceiling(rows, 2 * kMostColumns);
  const Parts deep(depth, a.transposed ? std::min(depth / 1024, 16 / blocks) : 1, kLine);
  Tensor holder;
  float* partial = deep.count > 1 ? Temporary(context, deep.count * rows * columns, holder) : nullptr;
  if (!context->status().ok()) return;

  // Each thread gets a few pieces of a large product, so that a slow thread delays little.
  constexpr int64_t kWorthAPiece = 1 << 26, kWorthAThread = 1 << 18;
  const int64_t each = std::clamp<int64_t>(sizes.Multiplications() / kWorthAPiece / Threads(context), 1, 8);
  const int64_t pieces = Ceiling(std::min(each * Threads(context), sizes.Multiplications() / kWorthAThread + 1), deep.count);
  // Each part of the rows packs `b` again, and each narrow part of the columns reads `a` again.
  int64_t wide = pieces;
  while (wide > 1 && (pieces % wide || columns / wide < std::min(kMostColumns * 3 / 4, rows * wide / pieces / 2))) --wide;
  const Parts across(columns, wide, kPanel), down(rows, Ceiling(pieces, across.count), kTileRows);
  const int64_t count = across.count * down.count * deep.count;
  // The last pieces of a long product are cut again, so that the threads end together. Each cut waits for its first block.
  constexpr int64_t kCuts = 3;
  const bool is_large = sizes.Multiplications() / Threads(context) > 4 * kWorthAPiece;
  const int64_t whole = is_large && Threads(context) > 1 ? std::max<int64_t>(0, count - Threads(context)) : count;
  ParallelFor(context, whole + (count - whole) * kCuts, sizes.Multiplications() / count / 8, [&](int64_t task) {
    const int64_t piece = task < whole ? task : whole + (task - whole) / kCuts, part = piece / across.count / down.count;
    Span own_rows = down[piece / across.count % down.count], own_columns = across[piece % across.count];
    if (task >= whole) {
      const bool is_tall = own_rows.size >= 2 * own_columns.size;
      Span& longer = is_tall ? own_rows : own_columns;
      longer = Parts(longer.size, kCuts, is_tall ? kTileRows : kPanel)[(task - whole) % kCuts].From(longer.start);
    }
    const Matrix to = partial ? Matrix{partial + part * rows * columns, columns} : c;
    if (own_rows.size && own_columns.size) MultiplyPiece(a, b, to, own_rows, deep[part], own_columns, finish);
  });
  ParallelFor(context, partial ? rows : 0, deep.count * columns,
              [&](int64_t row) { SumRows(partial + row * columns, deep.count, columns, c.Row(row), rows * columns); });
}

}  // namespace
