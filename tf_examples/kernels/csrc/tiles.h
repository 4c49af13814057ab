// The tiles of Winograd's F(4x4, 3x3) convolution (Lavin and Gray, 2015): the transforms, and products between them.
#pragma once

#include "matmul.h"

namespace {

// Channels go in blocks of this many, so that a product's operands are small and contiguous.
constexpr int64_t kBlock = 64;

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

// A patch to a tile, or back. from(i, j) and to(i, j) point at `channels` floats: a multiple of 16, up to a block.
template <typename Side, bool kBack, typename From, typename To>
inline void Transform(int64_t channels, From from, To to) {
  constexpr int kIn = kBack ? 6 : Side::kSize, kOut = kBack ? Side::kSize : 6;
  const int count = channels / kLanes;
  // One line at a time: 36 streams at once would evict each other from the cache.
  Floats half[kOut][kIn][kBlock / kLanes];
  for (int j = 0; j < kIn; ++j) {
    for (int v = 0; v < count; ++v) {
      TransformLine<Side, kBack>([&](int i) { return Load(from(i, j) + v * kLanes); },
                                 [&](int i, Floats value) { half[i][j][v] = value; });
    }
  }
  for (int i = 0; i < kOut; ++i) {
    for (int v = 0; v < count; ++v) {
      TransformLine<Side, kBack>([&](int j) { return half[i][j][v]; },
                                 [&](int j, Floats value) { Store(to(i, j) + v * kLanes, value); });
    }
  }
}

// 36 matrices of [rows, kBlock], one for each place in a tile. Further blocks follow in memory.
struct Tiles {
  float* data;
  int64_t plane;

  // The gap keeps the 36 out of the same sets of the cache.
  Tiles(float* data, int64_t rows) : data(data), plane(RoundUp(rows * kBlock, 256) + 80) {}
  static int64_t Size(int64_t rows, int64_t blocks) { return 36 * Tiles(nullptr, rows).plane * blocks; }

  Tiles Block(int64_t number) const {
    Tiles block = *this;
    block.data += 36 * plane * number;
    return block;
  }

  auto Row(int64_t row) const {
    return [start = data + row * kBlock, plane = plane](int i, int j) { return start + (6 * i + j) * plane; };
  }
};

// c = a b for each place in a tile, or with `add` c += a b.
inline void MultiplyTiles(Tiles a, bool transpose_a, Tiles b, Tiles c, int64_t rows, int64_t depth, int64_t columns, bool add) {
  for (int place = 0; place < 36; ++place, a.data += a.plane, b.data += b.plane, c.data += c.plane) {
    const Left left = transpose_a ? Left{a.data, 1, kBlock} : Left{a.data, kBlock, 1};
    Ahead ahead(Ahead::Fetches(rows, depth, columns));
    if (place < 35) {
      ahead.Add(a.data + a.plane, (transpose_a ? depth : rows) * kBlock);
      ahead.Add(b.data + b.plane, depth * kBlock);
      ahead.Add(c.data + c.plane, rows * kBlock);
    }
    Multiply<kBlock>(left, {b.data, kBlock}, rows, depth, columns, Into{c.data, kBlock, add}, &ahead);
  }
}

}  // namespace
