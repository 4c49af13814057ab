// Large matrix products on TensorFlow's threads. An operand may be the windows of a convolution, which is what the
// libraries' products cannot take. Results do not depend on the thread count.
#pragma once

#include "matmul.h"
#include "windows.h"

namespace {

struct Matrix {
  const float* data;
  // Between stored rows.
  int64_t step;
  bool transposed = false;
  const Windows* windows = nullptr;

  static Matrix Of(const float* pixels, const Windows& windows) {
    return {pixels, windows.channels, false, windows.IsPointwise() ? nullptr : &windows};
  }
  Matrix Transposed() const { return {data, step, !transposed, windows}; }
  const float* Row(int64_t row) const { return data + (windows ? windows->Offset(row) : row * step); }

  void Copy(int64_t row, int64_t from, int64_t count, float* to) const {
    windows ? windows->Copy(data, row, from, count, to) : CopyFloats(Row(row) + from, count, to);
  }
};

struct Span {
  int64_t start, size;

  int64_t End() const { return start + size; }
  Span From(int64_t origin) const { return {origin + start, size}; }
};

// `total` in at most `wanted` nearly equal parts, each but the last a multiple of `unit`.
struct Parts {
  int64_t total, unit, units, count;

  Parts(int64_t total, int64_t wanted, int64_t unit)
      : total(total), unit(unit), units(Ceiling(total, unit)), count(std::max<int64_t>(1, std::min(wanted, units))) {}

  // Past the last part, an empty one.
  Span operator[](int64_t i) const {
    if (i == count) return {total, 0};
    const int64_t start = i * units / count * unit;
    return {start, std::min(total, (i + 1) * units / count * unit) - start};
  }
};

// A panel is as wide as the registers. Blocks of both operands fit in the second-level cache together.
constexpr int64_t kPanel = kRegisters / 8 * kLanes, kGroup = 12;
constexpr int64_t kMostDepth = 384, kMostColumns = 256, kMostStrip = 192, kMostAhead = 2048, kShortRows = 700;

inline int64_t PanelWidth(int64_t columns_left) { return std::min(kPanel, RoundUp(columns_left, kLanes)); }

// As panels of [depth, width], one after the other, padded with zeros to whole vectors.
inline void PackRight(const Matrix& b, Span depth, Span columns, float* packed) {
  const int64_t whole = columns.size / kLanes * kLanes;
  const auto place = [&](int64_t k, int64_t column) {
    const int64_t panel = column / kPanel * kPanel;
    return packed + panel * depth.size + k * PanelWidth(columns.size - panel) + column - panel;
  };
  if (b.transposed) {
    for (int64_t column = 0; column < columns.size; column += kLanes) {
      const float* from = b.Row(columns.start + column) + depth.start;
      int64_t k = 0;
      for (; column < whole && k + kLanes <= depth.size; k += kLanes) {
        TransposeSquare(from + k, b.step, place(k, column), place(1, column) - place(0, column));
      }
      for (; k < depth.size; ++k) {
        for (int n = 0; n < kLanes; ++n) place(k, column)[n] = column + n < columns.size ? from[n * b.step + k] : 0;
      }
    }
    return;
  }
  for (int64_t k = 0; k < depth.size; ++k) {
    const float* from = b.Row(depth.start + k) + columns.start;
    for (int64_t column = 0; column < whole; column += kLanes) Store(place(k, column), Load(from + column));
    if (whole < columns.size) Store(place(k, whole), LoadFirst(from + whole, columns.size - whole));
  }
}

// Up to kGroup rows of the result, from a packed right operand.
inline void MultiplyGroup(Left a, const float* packed, const Matrix& c, Span rows, int64_t depth, Span columns, bool add,
                          Ahead ahead) {
  float* starts[kGroup];
  for (int64_t row = 0; row < rows.size; ++row) starts[row] = const_cast<float*>(c.Row(rows.start + row)) + columns.start;
  for (int64_t panel = 0; panel < columns.size; panel += kPanel) {
    const int64_t left = columns.size - panel, width = PanelWidth(left);
    const auto whole = [&starts, panel, add](int64_t row, int64_t column, Floats sums) {
      float* to = starts[row] + panel + column;
      Store(to, add ? Load(to) + sums : sums);
    };
    const auto ragged = [&starts, panel, add, left](int64_t row, int64_t column, Floats sums) {
      float* to = starts[row] + panel + column;
      const int64_t count = std::min<int64_t>(kLanes, left - column);
      StoreFirst(to, add ? LoadFirst(to, count) + sums : sums, count);
    };
    const Right b{packed + panel * depth, width};
    ahead = left >= width ? Multiply(a, b, rows.size, depth, width, whole, ahead)
                          : Multiply(a, b, rows.size, depth, width, ragged, ahead);
  }
}

// A block of a matrix, whose cache lines are handed out a few stored rows at a time.
struct Upcoming {
  const Matrix& matrix;
  Span rows, columns;

  Upcoming(const Matrix& matrix, Span down, Span across)
      : matrix(matrix), rows(matrix.transposed ? across : down), columns(matrix.transposed ? down : across) {
    // Overlapping windows are mostly in the cache already.
    if (matrix.windows && matrix.windows->Taps() != 1) rows.size = 0;
  }

  // Appends one of the `shares` that are left, as far as there is room.
  const float** Share(int64_t shares, const float** to, const float** end) {
    for (int64_t count = Ceiling(rows.size, shares); count && end - to > columns.size / 16; --count, --rows.size) {
      const float* row = matrix.Row(rows.start++) + columns.start;
      for (int64_t column = 0; column < columns.size; column += 16) *to++ = row + column;
    }
    return to;
  }
};

// A weight's gradient from operands with short rows, where copying them would cost about as much as the product.
inline void MultiplyInPlace(const Matrix& a, const Matrix& b, const Matrix& c, Span rows, Span depth, Span columns) {
  const Parts slices(depth.size, Ceiling(depth.size, 128), 1);
  const float* lines[2 * kMostAhead];
  for (int64_t slice = 0; slice < slices.count; ++slice) {
    const Span k = slices[slice].From(depth.start), next_k = slices[slice + 1].From(depth.start);
    const float** to = Upcoming(a, rows, next_k).Share(1, lines, std::end(lines));
    to = Upcoming(b, next_k, columns).Share(1, to, std::end(lines));
    Multiply({a.Row(k.start) + rows.start, 1, a.step}, {b.Row(k.start) + columns.start, b.step}, rows.size, k.size, columns.size,
             Into{const_cast<float*>(c.Row(rows.start)) + columns.start, c.step, slice > 0}, Ahead{lines, to});
  }
}

// One thread's piece of a product.
inline void MultiplyPiece(const Matrix& a, const Matrix& b, const Matrix& c, Span rows, Span depth, Span columns) {
  if (a.transposed && !a.windows && columns.size % kLanes == 0 && a.step + b.step <= kShortRows) {
    return MultiplyInPlace(a, b, c, rows, depth, columns);
  }
  // An odd number of cache lines between rows spreads them over the cache's sets.
  constexpr int64_t kRowStep = kMostDepth + 16;
  thread_local Buffer packed(kMostDepth * kMostColumns), copied(kRowStep * (kMostStrip + 16));
  const Parts slices(depth.size, Ceiling(depth.size, kMostDepth), 16);
  const Parts strips(rows.size, a.transposed ? Ceiling(rows.size, kMostStrip) : 1, 48);
  const float* lines[kMostAhead];
  for (int64_t slice = 0; slice < slices.count; ++slice) {
    const Span k = slices[slice].From(depth.start), next_k = slices[slice + 1].From(depth.start);
    PackRight(b, k, columns, packed.data());
    Upcoming next_b(b, next_k, columns);
    for (int64_t number = 0; number < strips.count; ++number) {
      const Span strip = strips[number].From(rows.start);
      const int64_t strip_step = RoundUp(strip.size, 16) | 16;
      for (int64_t i = 0; a.transposed && i < k.size; ++i) {
        a.Copy(k.start + i, strip.start, strip.size, copied.data() + i * strip_step);
      }
      const bool is_last = number + 1 == strips.count;
      Upcoming next_strip(a, strips[is_last ? 0 : number + 1].From(rows.start), is_last ? next_k : k);
      for (int64_t row = strip.start; row < strip.End(); row += kGroup) {
        const Span group{row, std::min(kGroup, strip.End() - row)};
        const Span next{group.End(), std::min(kGroup, rows.End() - group.End())};
        const int64_t groups_left = Ceiling(strip.End() - row, kGroup);
        const float **to = Upcoming(c, next, columns).Share(1, lines, std::end(lines));
        to = a.transposed ? next_strip.Share(groups_left, to, std::end(lines)) : Upcoming(a, next, k).Share(1, to, std::end(lines));
        if (is_last && groups_left <= 16) to = next_b.Share(groups_left, to, std::end(lines));

        Left left{copied.data() + row - strip.start, 1, strip_step};
        if (!a.transposed && a.windows) {
          for (int64_t i = 0; i < group.size; ++i) a.Copy(row + i, k.start, k.size, copied.data() + i * kRowStep);
          left = {copied.data(), kRowStep, 1};
        } else if (!a.transposed) {
          left = {a.Row(row) + k.start, a.step, 1};
        }
        MultiplyGroup(left, packed.data(), c, group, k.size, columns, slice > 0, {lines, to});
      }
    }
  }
}

// c = a b. Only `a` may be windows of several taps. `c` is never transposed, and is plain where `a` is transposed.
inline void Product(OpKernelContext* context, Matrix a, Matrix b, Matrix c, int64_t rows, int64_t depth, int64_t columns) {
  if (!rows || !columns) return;
  const Parts across(columns, Ceiling(columns, kMostColumns), kPanel);
  // A weight's gradient is small and deep, so its depth is shared out as well, by its shape alone.
  const int64_t blocks = across.count * Ceiling(rows, kMostColumns);
  const Parts deep(depth, a.transposed ? RoundUp(std::min(depth / 1024, 48 / blocks), 2) : 1, 16);
  Tensor partial;
  if (deep.count > 1) OP_REQUIRES_OK(context, context->allocate_temp(DT_FLOAT, {deep.count, rows, columns}, &partial));

  // Each part of the rows packs `b` again, so they stay tall unless threads would be idle.
  const int64_t others = across.count * deep.count, threads = Threads(context);
  const bool is_small = rows * depth * columns < (1 << 20);
  int64_t wanted = std::max(Ceiling(rows, 1024), is_small ? 1 : Ceiling(threads, others));
  while (!is_small && wanted * others < 8 * threads && wanted * others % threads) ++wanted;
  const Parts down(rows, wanted, kGroup);
  const int64_t count = others * down.count;
  ParallelFor(context, count, rows * depth * columns / count / 16, [&](int64_t i) {
    const int64_t column = i % across.count, row = i / across.count % down.count, part = i / across.count / down.count;
    const Matrix to = deep.count > 1 ? Matrix{partial.flat<float>().data() + part * rows * columns, columns} : c;
    MultiplyPiece(a, b, to, down[row], deep[part], across[column]);
  });
  if (deep.count == 1) return;
  ParallelFor(context, rows, deep.count * columns, [&](int64_t row) {
    SumRows(partial.flat<float>().data() + row * columns, deep.count, columns, const_cast<float*>(c.Row(row)), rows * columns);
  });
}

}  // namespace
