// The operands of a large product, and the copying of their blocks into the order in which tiles read them.
#pragma once

#include "matmul.h"
#include "packed.h"
#include "windows.h"

namespace {

// Where stored rows are copied to. Each is cut into runs of kPanel floats, which lie `panel_step` apart.
struct Lines {
  float* data;
  int64_t step, panel_step = kPanel;

  float* At(int64_t row, uint64_t column) const { return data + row * step + column / kPanel * panel_step + column % kPanel; }
};

// The methods speak of the stored rows and columns, whether or not the matrix stands for its transpose.
struct Matrix {
  const float* data;
  int64_t step;
  bool transposed = false;
  const Windows* windows = nullptr;

  static Matrix Of(const float* pixels, const Windows& windows) {
    return {pixels, windows.pixel_step, false, windows.IsPointwise() ? nullptr : &windows};
  }
  Matrix Transposed() const { return {data, step, !transposed, windows}; }
  float* Row(int64_t row) const { return const_cast<float*>(data) + (windows ? windows->Offset(row) : row * step); }

  // Zeros fill up each row's last vector. Windows are copied to plain lines only.
  void Copy(Span rows, Span columns, Lines to) const {
    if (windows) return windows->Copy(data, rows, columns, to.data, to.step);
    for (int64_t row = 0; row < rows.size; ++row) {
      const float* from = Row(rows.start + row) + columns.start;
      EachVector(columns.size, [=](int64_t column, auto lanes) ALWAYS_INLINE { Store(to.At(row, column), lanes.Read(from + column)); });
    }
  }

  void Wish(Span rows, Span columns, Wishes& wishes) const {
    if (!windows) return wishes.Add(Row(rows.start) + columns.start, rows.size, step, columns.size);
    // Overlapping windows are mostly in the cache already.
    if (windows->Taps() != 1) return;
    for (int64_t row = rows.start; row < rows.End(); ++row) wishes.Add(Row(row) + columns.start, 1, 0, columns.size);
  }
};

// Two blocks of the right operand fit in the second-level cache together with two strips of the left.
constexpr int64_t kMostDepth = 256, kMostColumns = kLanes == 16 ? 256 : 192, kMostStrip = 96;

inline int64_t GroupStep(int64_t depth) { return OddLines(RoundUp(depth, kLanes) * kGroupWidth); }

// Packs a block of an operand a share at a time. Between `Wish` and `Pack` some tiles are computed, which hides the wait.
class Packer {
 public:
  Packer() = default;

  // A block of the right operand becomes `Panels`.
  static Packer Right(const Matrix& b, Span depth, Span columns, float* to) {
    return b.transposed ? Packer(b, columns, depth, to, &Packer::TransposeToPanels) : Packer(b, depth, columns, to, &Packer::CopyToPanels);
  }
  // A strip of a transposed left operand becomes groups of [depth, kTileRows].
  static Packer Left(const Matrix& a, Span rows, Span depth, float* to) { return Packer(a, depth, rows, to, &Packer::CopyToGroups); }

  void Wish(int64_t shares_left, Wishes& wishes) {
    share_ = std::min(rows_.size - done_, RoundUp(Ceiling(rows_.size - done_, shares_left), kLanes));
    if (share_) matrix_->Wish({rows_.start + done_, share_}, columns_, wishes);
  }

  void Pack() {
    for (int64_t count; share_; share_ -= count, done_ += count) (this->*method_)({rows_.start + done_, count = std::min<int64_t>(kLanes, share_)});
  }

  void PackRest() {
    share_ = rows_.size - done_;
    Pack();
  }

 private:
  // Takes up to kLanes stored rows.
  using Method = void (Packer::*)(Span rows) const;

  Packer(const Matrix& matrix, Span rows, Span columns, float* to, Method method)
      : matrix_(&matrix), rows_(rows), columns_(columns), to_(to), method_(method) {}

  void CopyToPanels(Span rows) const {
    const Panels panels{to_, rows_.size, columns_.size};
    matrix_->Copy(rows, columns_, {panels.At(done_, 0), kPanel, panels.Step()});
  }

  void TransposeToPanels(Span rows) const {
    const int64_t depth = columns_.size, step = matrix_->step;
    const float* from = matrix_->Row(rows.start) + columns_.start;
    float* to = Panels{to_, depth, rows_.size}.At(0, done_);
    int64_t k = 0;
    for (; rows.size == kLanes && k + kLanes <= depth; k += kLanes) TransposeSquare(from + k, step, to + k * kPanel, kPanel);
    for (; k < depth; ++k) {
      for (int n = 0; n < kLanes; ++n) to[k * kPanel + n] = n < rows.size ? from[n * step + k] : 0;
    }
  }

  void CopyToGroups(Span rows) const {
    constexpr int64_t kStep = OddLines(kMostStrip + kLine);
    alignas(64) float lines[kLanes * kStep];
    // What is read past a row's end is never used, but past the last row there may be no memory.
    const bool in_place = !matrix_->windows && rows.End() + kGroupWidth <= rows_.End();
    if (!in_place) matrix_->Copy(rows, columns_, {lines, kStep});
    const float* from = in_place ? matrix_->Row(rows.start) + columns_.start : lines;
    const int64_t from_step = in_place ? matrix_->step : kStep;
    float* group = to_ + done_ * kGroupWidth;
    for (int64_t at = 0, end = columns_.size, step = GroupStep(rows_.size); at < end; at += kTileRows, group += step) {
#pragma GCC unroll 16
      for (int i = 0; i < kLanes; ++i) std::memcpy(group + i * kGroupWidth, from + i * from_step + at, kGroupWidth * sizeof(float));
    }
  }

  const Matrix* matrix_ = nullptr;
  // As stored.
  Span rows_{}, columns_{};
  float* to_ = nullptr;
  Method method_ = nullptr;
  int64_t done_ = 0, share_ = 0;
};

// The right operand of many small products, packed whole and once.
class PackedMatrix {
 public:
  PackedMatrix(const Matrix& matrix, int64_t depth, int64_t columns)
      : memory_(Panels{nullptr, depth, columns}.Step() * Ceiling(columns, kPanel)), panels_{memory_.data(), depth, columns} {
    Packer::Right(matrix, {0, depth}, {0, columns}, panels_.data).PackRest();
  }

  // Writes a times this matrix, in rows that are `step` apart and have room for whole vectors.
  void MultiplyInto(Left a, int64_t rows, float* to, int64_t step, Ahead* ahead = nullptr) const {
    for (int64_t column = 0; column < panels_.columns; column += kPanel) {
      const int64_t width = std::min(kPanel, RoundUp(panels_.columns - column, kLanes));
      Multiply<kPanel>(a, {panels_.At(0, column), kPanel}, rows, panels_.depth, width, Into{to + column, step}, ahead);
    }
  }

 private:
  Buffer memory_;
  Panels panels_;
};

}  // namespace
