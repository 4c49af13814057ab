// The windows of a convolution, read as the rows of a matrix that is never stored whole.
#pragma once

#include <array>

#include "common.h"

namespace {

// Along one axis of `size` pixels, `count` windows of `taps` pixels start at -pad, stride - pad, ...
struct Axis {
  int64_t size = 1, taps = 1, stride = 1, pad = 0, count = 1;

  bool IsPointwise() const { return taps == 1 && stride == 1 && pad == 0 && count == size; }
};

// The zeros before the first of `count` windows. Where they do not halve evenly, TensorFlow puts the odd one last.
inline int64_t PadBefore(int64_t size, int64_t taps, int64_t stride, int64_t count) {
  return std::max<int64_t>(0, (count - 1) * stride + taps - size) / 2;
}

// Over [images, depth, height, width, channels]. A row is one window: its taps in order, each with every channel.
struct Windows {
  int64_t images, channels;
  std::array<Axis, 3> axes;

  int64_t Rows() const { return images * axes[0].count * axes[1].count * axes[2].count; }
  int64_t Taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  int64_t Columns() const { return Taps() * channels; }
  bool IsPointwise() const { return axes[0].IsPointwise() && axes[1].IsPointwise() && axes[2].IsPointwise(); }

  // Where a window starts, which may be outside the image.
  struct Corner {
    int64_t image, at[3];
  };

  Corner CornerOf(int64_t row) const {
    Corner corner;
    for (int i = 2; i >= 0; --i) {
      const int64_t rest = axes[i].count == 1 ? row : row / axes[i].count;
      corner.at[i] = (row - rest * axes[i].count) * axes[i].stride - axes[i].pad;
      row = rest;
    }
    corner.image = row;
    return corner;
  }

  int64_t Offset(int64_t image, int64_t z, int64_t y, int64_t x) const {
    return (((image * axes[0].size + z) * axes[1].size + y) * axes[2].size + x) * channels;
  }

  int64_t Offset(int64_t row) const {
    const Corner corner = CornerOf(row);
    return Offset(corner.image, corner.at[0], corner.at[1], corner.at[2]);
  }

  // Columns [from, from + count) of a row, with zeros for what is outside the image.
  void Copy(const float* pixels, int64_t row, int64_t from, int64_t count, float* to) const {
    if (!count) return;
    const Corner corner = CornerOf(row);
    // The taps along the last axis lie together in memory, and [first, last) of such a run is inside the image.
    const int64_t run = axes[2].taps * channels;
    const int64_t first = -corner.at[2] * channels, last = first + axes[2].size * channels;
    int64_t plane = 0, line = 0;
    if (from >= run) plane = from / run / axes[1].taps, line = from / run % axes[1].taps, from %= run;
    while (count) {
      const int64_t z = corner.at[0] + plane, y = corner.at[1] + line, end = std::min(run, from + count);
      const bool inside = z >= 0 && z < axes[0].size && y >= 0 && y < axes[1].size;
      const int64_t low = std::max(first, from), high = inside ? std::min(last, end) : low;
      if (low != from || high != end) std::fill_n(to, end - from, 0.f);
      if (low < high) CopyFloats(pixels + Offset(corner.image, z, y, corner.at[2]) + low, high - low, to + low - from);
      to += end - from, count -= end - from, from = 0;
      if (++line == axes[1].taps) line = 0, ++plane;
    }
  }
};

}  // namespace
