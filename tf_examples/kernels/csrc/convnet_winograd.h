// Winograd's F(4x4, 3x3) convolution (Lavin and Gray, 2015): a quarter of the multiplications, as 36 matrix products
// between transforms of tiles. Tiles exist a chunk at a time, and none is kept for the backward pass.
#pragma once

#include "product.h"

namespace {

// Each side maps a square patch of kSize to a tile of 6 x 6. Inputs overlap, and go through B transposed.
struct InputSide {
  static constexpr int kSize = 6;
  static constexpr float kMatrix[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                                          {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
};

// A.
struct OutputSide {
  static constexpr int kSize = 4;
  static constexpr float kMatrix[6][4] = {{1, 0, 0, 0}, {1, 1, 1, 1},   {1, -1, 1, -1},
                                          {1, 2, 4, 8}, {1, -2, 4, -8}, {0, 0, 0, 1}};
};

// G.
struct KernelSide {
  static constexpr int kSize = 3;
  static constexpr float kMatrix[6][3] = {{1 / 4., 0, 0},           {-1 / 6., -1 / 6., -1 / 6.}, {-1 / 6., 1 / 6., -1 / 6.},
                                          {1 / 24., 1 / 12., 1 / 6.}, {1 / 24., -1 / 12., 1 / 6.}, {0, 0, 1}};
};

// Multiplies a line of vectors by the matrix or its transpose. Unrolled, its zeros and ones cost nothing.
template <typename Side, bool kBack, typename Read, typename Write>
inline __attribute__((always_inline)) void TransformLine(Read read, Write write) {
  constexpr int kIn = kBack ? 6 : Side::kSize, kOut = kBack ? Side::kSize : 6;
  Floats in[kIn];
#pragma GCC unroll 6
  for (int j = 0; j < kIn; ++j) in[j] = read(j);
#pragma GCC unroll 6
  for (int i = 0; i < kOut; ++i) {
    Floats sum = {};
    bool started = false;
#pragma GCC unroll 6
    for (int j = 0; j < kIn; ++j) {
      const float factor = kBack ? Side::kMatrix[j][i] : Side::kMatrix[i][j];
      if (factor == 0) continue;
      sum = started ? sum + factor * in[j] : factor * in[j];
      started = true;
    }
    write(i, sum);
  }
}

// A patch to a tile, or back. from(i, j) and to(i, j) point at `channels` floats, a multiple of 16.
template <typename Side, bool kBack, typename From, typename To>
inline void Transform(int64_t channels, From from, To to) {
  constexpr int kIn = kBack ? 6 : Side::kSize, kOut = kBack ? Side::kSize : 6, kVectors = 64 / kLanes;
  // One line at a time: 36 streams at once would evict each other from the cache.
  for (int64_t c = 0; c < channels; c += 64) {
    const int count = std::min<int64_t>(64, channels - c) / kLanes;
    Floats half[kOut][kIn][kVectors];
    for (int j = 0; j < kIn; ++j) {
      for (int v = 0; v < count; ++v) {
        TransformLine<Side, kBack>([&](int i) { return Load(from(i, j) + c + v * kLanes); },
                                   [&](int i, Floats value) { half[i][j][v] = value; });
      }
    }
    for (int i = 0; i < kOut; ++i) {
      for (int v = 0; v < count; ++v) {
        TransformLine<Side, kBack>([&](int j) { return half[i][j][v]; },
                                   [&](int j, Floats value) { Store(to(i, j) + c + v * kLanes, value); });
      }
    }
  }
}

// 36 matrices of [rows, columns], one for each place in a tile.
class Tiles {
 public:
  // The gap keeps the 36 out of the same sets of the cache.
  Tiles(OpKernelContext* context, int64_t rows, int64_t columns) : columns_(columns), plane_(RoundUp(rows * columns, 1024) + 80) {
    OP_REQUIRES_OK(context, context->allocate_temp(DT_FLOAT, {36, plane_}, &tensor_));
    data_ = tensor_.flat<float>().data();
  }

  Matrix AsMatrix() const { return {data_, columns_, plane_}; }

  auto Row(int64_t row) const {
    return [start = data_ + row * columns_, plane = plane_](int i, int j) { return start + (6 * i + j) * plane; };
  }

 private:
  Tensor tensor_;
  int64_t columns_, plane_;
  float* data_ = nullptr;
};

// Between images and the tiles of `chunk`. `windows` are the patches.
template <typename Side, bool kBack>
void TransformImages(OpKernelContext* context, const float* pixels, const Windows& windows, Span chunk, const Tiles& tiles) {
  constexpr int64_t kTogether = 8;
  ParallelFor(context, Ceiling(chunk.size, kTogether), 72 * kTogether * windows.channels, [&](int64_t group) {
    Buffer outside(windows.channels);
    for (int64_t tile = group * kTogether; tile < std::min(chunk.size, (group + 1) * kTogether); ++tile) {
      const Windows::Corner corner = windows.CornerOf(chunk.start + tile);
      float* patch[Side::kSize][Side::kSize];
      for (int i = 0; i < Side::kSize; ++i) {
        for (int j = 0; j < Side::kSize; ++j) {
          const int64_t y = corner.at[1] + i, x = corner.at[2] + j;
          const bool inside = y >= 0 && y < windows.axes[1].size && x >= 0 && x < windows.axes[2].size;
          patch[i][j] = inside ? const_cast<float*>(pixels) + windows.Offset(corner.image, 0, y, x) : outside.data();
        }
      }
      const auto pixel = [&](int i, int j) { return patch[i][j]; };
      if constexpr (kBack) {
        Transform<Side, true>(windows.channels, tiles.Row(tile), pixel);
      } else {
        Transform<Side, false>(windows.channels, pixel, tiles.Row(tile));
      }
    }
  });
}

class Winograd {
 public:
  // With fewer channels or pixels than these, the transforms cost more than the multiplications they save.
  static bool Suits(const Windows& windows, int64_t filters) {
    const auto& [depth, height, width] = windows.axes;
    const bool is_wide = std::min(windows.channels, filters) >= 32 && windows.channels % 16 == 0 && filters % 16 == 0;
    return is_wide && depth.size == 1 && depth.IsPointwise() && height.taps == 3 && width.taps == 3 &&
           height.stride == 1 && width.stride == 1 && height.count * width.count >= 36 && windows.images;
  }

  Winograd(OpKernelContext* context, const Windows& windows, int64_t filters)
      : context_(context), inputs_(windows), outputs_{windows.images, filters} {
    for (int i = 1; i < 3; ++i) {
      const Axis& axis = windows.axes[i];
      inputs_.axes[i] = {axis.size, 6, 4, axis.pad, Ceiling(axis.count, 4)};
      outputs_.axes[i] = {axis.count, 4, 4, 0, Ceiling(axis.count, 4)};
    }
  }

  // With `backward`, the kernel is that of the opposite convolution: mirrored, and [3, 3, filters, channels].
  void Convolve(const float* x, const float* kernel, bool backward, float* y) const {
    const int64_t channels = inputs_.channels, filters = outputs_.channels;
    const int64_t rows = backward ? filters : channels, columns = backward ? channels : filters;
    const Parts chunks = Chunks();
    const int64_t most = Ceiling(chunks.units, chunks.count) * chunks.unit;
    const Tiles weights(context_, rows, columns), before(context_, most, channels), after(context_, most, filters);
    if (!context_->status().ok()) return;
    ParallelFor(context_, rows, 45 * columns, [&](int64_t row) {
      const auto tap = [&](int i, int j) { return kernel + ((backward ? 8 - 3 * i - j : 3 * i + j) * rows + row) * columns; };
      Transform<KernelSide, false>(columns, tap, weights.Row(row));
    });
    const Matrix right = backward ? weights.AsMatrix().Transposed() : weights.AsMatrix();
    for (int64_t i = 0; i < chunks.count; ++i) {
      TransformImages<InputSide, false>(context_, x, inputs_, chunks[i], before);
      Product(context_, before.AsMatrix(), right, after.AsMatrix(), {36, chunks[i].size, channels, filters});
      TransformImages<OutputSide, true>(context_, y, outputs_, chunks[i], after);
    }
  }

  void KernelGradient(const float* x, const float* dy, float* of_kernel) const {
    const int64_t channels = inputs_.channels, filters = outputs_.channels;
    const Parts chunks = Chunks();
    const int64_t most = Ceiling(chunks.units, chunks.count) * chunks.unit;
    const Tiles sums(context_, channels, filters), before(context_, most, channels), after(context_, most, filters);
    if (!context_->status().ok()) return;
    for (int64_t i = 0; i < chunks.count; ++i) {
      TransformImages<InputSide, false>(context_, x, inputs_, chunks[i], before);
      TransformImages<OutputSide, false>(context_, dy, outputs_, chunks[i], after);
      const Sizes sizes{36, channels, chunks[i].size, filters};
      Product(context_, before.AsMatrix().Transposed(), after.AsMatrix(), sums.AsMatrix(), sizes, i > 0);
    }
    ParallelFor(context_, channels, 45 * filters, [&](int64_t row) {
      const auto tap = [&](int i, int j) { return of_kernel + ((3 * i + j) * channels + row) * filters; };
      Transform<KernelSide, true>(filters, sums.Row(row), tap);
    });
  }

 private:
  // About 9 MB of tiles, for the last-level cache, but enough rows to repay packing the weights.
  Parts Chunks() const {
    const int64_t tiles = std::max<int64_t>(384, 65536 / (inputs_.channels + outputs_.channels));
    return {inputs_.Rows(), Ceiling(inputs_.Rows(), tiles), kGroup};
  }

  OpKernelContext* context_;
  Windows inputs_, outputs_;
};

}  // namespace
