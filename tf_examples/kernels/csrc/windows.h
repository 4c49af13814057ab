// The windows of a convolution, read as the rows of a matrix that is never stored whole.
#pragma once

#include <array>

#include "vectors.h"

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
  // More than `channels` where these are one group of each pixel's.
  int64_t pixel_step = channels;

  int64_t Rows() const { return images * axes[0].count * axes[1].count * axes[2].count; }
  int64_t Pixels() const { return images * axes[0].size * axes[1].size * axes[2].size; }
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
    return (((image * axes[0].size + z) * axes[1].size + y) * axes[2].size + x) * pixel_step;
  }

  int64_t Offset(int64_t row) const {
    const Corner corner = CornerOf(row);
    return Offset(corner.image, corner.at[0], corner.at[1], corner.at[2]);
  }

  void Advance(Corner& corner) const {
    for (int i = 2; i >= 0; --i) {
      corner.at[i] += axes[i].stride;
      if (corner.at[i] + axes[i].pad < axes[i].count * axes[i].stride) return;
      corner.at[i] = -axes[i].pad;
    }
    ++corner.image;
  }

  // Some columns of some rows, with zeros for what is outside the image. It may write a vector past each row's end.
  void Copy(const float* pixels, Span rows, Span columns, float* to, int64_t to_step) const {
    if (!rows.size) return;
    // The taps along the last axis lie together in memory, unless other groups' channels come between.
    const uint32_t joined = pixel_step == channels ? axes[2].taps : 1, run = joined * channels;
    const uint32_t first_tap = uint32_t(columns.start) / run * joined, width = axes[2].taps, height = axes[1].taps;
    const Corner first_place{0, {first_tap / width / height, first_tap / width % height, first_tap % width}};
    const int64_t first_from = uint32_t(columns.start) % run;
    const int64_t line_step = axes[2].size * pixel_step, plane_step = axes[1].size * line_step;
    // Whole vectors are read, so a window is copied the quick way only if it ends this far before the last pixel does.
    const int64_t reach = Offset(0, axes[0].taps - 1, height - 1, width - 1) + pixel_step + kLanes, end = Offset(images, 0, 0, 0) - pixel_step + channels;

    Corner corner = CornerOf(rows.start);
    for (int64_t row = 0; row < rows.size; ++row, Advance(corner)) {
      const int64_t origin = Offset(corner.image, corner.at[0], corner.at[1], corner.at[2]);
      bool is_quick = origin + reach <= end;
      for (int i = 0; i < 3; ++i) is_quick &= corner.at[i] >= 0 && corner.at[i] + axes[i].taps <= axes[i].size;
      int64_t deep = first_place.at[0], down = first_place.at[1], across = first_place.at[2], from = first_from;
      float* target = to + row * to_step;
      for (int64_t left = columns.size, count; left; left -= count, target += count, from = 0) {
        count = std::min<int64_t>(run - from, left);
        const float* source = pixels + origin + deep * plane_step + down * line_step + across * pixel_step + from;
        if (is_quick) {
          for (int64_t i = 0; i < count; i += kLanes) Store(target + i, Load(source + Opaque(i)));
        } else {
          const int64_t z = corner.at[0] + deep, y = corner.at[1] + down, x = corner.at[2] + across;
          const bool is_inside = z >= 0 && z < axes[0].size && y >= 0 && y < axes[1].size;
          const int64_t low = std::max<int64_t>(0, -x * channels - from);
          const int64_t high = is_inside ? std::min(count, (axes[2].size - x) * channels - from) : low;
          if (low || high != count) std::fill_n(target, count, 0.f);
          if (low < high) CopyFloats(source + low, high - low, target + low);
        }
        if ((across += joined) < width) continue;
        across = 0;
        if (++down == height) down = 0, ++deep;
      }
    }
  }
};

}  // namespace
