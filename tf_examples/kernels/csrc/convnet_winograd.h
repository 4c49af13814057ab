// A 3 x 3 convolution with a quarter of the multiplications. A thread takes a chunk of tiles from pixels to pixels, so
// tiles never leave its cache, and none is kept for the backward pass.
#pragma once

#include "product.h"
#include "tiles.h"

namespace {

inline int64_t WidthOf(int64_t block, int64_t channels) { return std::min(kBlock, channels - block * kBlock); }

// Between some `blocks` of the images' channels and the tiles of `chunk`. `windows` are the patches.
template <typename Side, bool kBack>
void TransformImages(const float* pixels, const Windows& windows, Span chunk, Span blocks, Tiles tiles) {
  alignas(64) float outside[kBlock] = {};
  for (int64_t tile = 0; tile < chunk.size; ++tile) {
    const Windows::Corner corner = windows.CornerOf(chunk.start + tile);
    for (int64_t block = blocks.start; block < blocks.End(); ++block) {
      float* patch[Side::kSize][Side::kSize];
      for (int i = 0; i < Side::kSize; ++i) {
        for (int j = 0; j < Side::kSize; ++j) {
          const int64_t y = corner.at[1] + i, x = corner.at[2] + j;
          const bool inside = y >= 0 && y < windows.axes[1].size && x >= 0 && x < windows.axes[2].size;
          patch[i][j] = inside ? const_cast<float*>(pixels) + windows.Offset(corner.image, 0, y, x) + block * kBlock : outside;
          // The pixels that the next tile adds.
          if (inside && j >= Side::kSize - 4) {
            for (int64_t c = 0; c < WidthOf(block, windows.channels); c += kLine) __builtin_prefetch(patch[i][j] + 4 * windows.pixel_step + c, 0, 2);
          }
        }
      }
      const auto pixel = [&](int i, int j) { return patch[i][j]; };
      const auto row = tiles.Block(block - blocks.start).Row(tile);
      if constexpr (kBack) {
        Transform<Side, true>(WidthOf(block, windows.channels), row, pixel);
      } else {
        Transform<Side, false>(WidthOf(block, windows.channels), pixel, row);
      }
    }
  }
}

class Winograd {
 public:
  // With fewer channels or pixels than these, the transforms cost more than the multiplications they save.
  static bool Suits(const Windows& windows, int64_t filters) {
    const auto& [depth, height, width] = windows.axes;
    const bool is_wide = std::min(windows.channels, filters) >= 32 && windows.channels % 16 == 0 && filters % 16 == 0;
    return is_wide && depth.size == 1 && depth.IsPointwise() && height.taps == 3 && width.taps == 3 &&
           height.stride == 1 && width.stride == 1 && height.count * width.count >= 36 &&
           windows.Rows() >= 128;
  }

  // `output_step` is the distance between the output's pixels.
  Winograd(OpKernelContext* context, const Windows& windows, int64_t filters, int64_t output_step)
      : context_(context), inputs_(windows), outputs_{windows.images, filters, {}, output_step},
        in_blocks_(Ceiling(windows.channels, kBlock)), out_blocks_(Ceiling(filters, kBlock)) {
    for (int i = 1; i < 3; ++i) {
      const Axis& axis = windows.axes[i];
      inputs_.axes[i] = {axis.size, 6, 4, axis.pad, Ceiling(axis.count, 4)};
      outputs_.axes[i] = {axis.count, 4, 4, 0, Ceiling(axis.count, 4)};
    }
  }

  // With `backward`, the kernel is that of the opposite convolution: mirrored, and [3, 3, filters, channels].
  void Convolve(const float* x, const float* kernel, bool backward, float* y, const Finish& finish = nullptr) const {
    const int64_t pairs = in_blocks_ * out_blocks_, threads = Threads(context_);
    const bool keeps = KeepsWeights();
    Tensor kept;
    OP_REQUIRES_OK(context_, context_->allocate_temp(DT_FLOAT, {Tiles::Size(kBlock, keeps * pairs)}, &kept));
    const Tiles all_weights(kept.flat<float>().data(), kBlock);
    ParallelFor(context_, keeps * pairs, Tiles::Size(kBlock, 1), [&](int64_t pair) {
      TransformKernel(kernel, backward, pair % in_blocks_, pair / in_blocks_, all_weights.Block(pair));
    });

    const int64_t needed = Ceiling(inputs_.Rows(), ChunkSize());
    const Parts chunks(inputs_.Rows(), needed > 1 ? RoundUp(needed, std::min(needed, threads)) : 1, 6);
    const Parts across(out_blocks_, Ceiling(threads, chunks.count), 1);
    ParallelFor(context_, chunks.count * across.count, Tiles::Size(ChunkSize(), pairs), [&](int64_t piece) {
      const Span chunk = chunks[piece / across.count], blocks = across[piece % across.count];
      const Tiles fresh(Scratch(Tiles::Size(kBlock, 1) + Tiles::Size(chunk.size, 1 + in_blocks_)), kBlock);
      const Tiles after(fresh.Block(1).data, chunk.size), before = after.Block(1);
      TransformImages<InputSide, false>(x, inputs_, chunk, {0, in_blocks_}, before);
      for (int64_t out = blocks.start; out < blocks.End(); ++out) {
        for (int64_t in = 0; in < in_blocks_; ++in) {
          if (!keeps) TransformKernel(kernel, backward, in, out, fresh);
          const Tiles weights = keeps ? all_weights.Block(out * in_blocks_ + in) : fresh;
          MultiplyTiles(before.Block(in), false, weights, after, chunk.size, Depth(in), Width(out), in > 0);
        }
        TransformImages<OutputSide, true>(y, outputs_, chunk, {out, 1}, after);
        if (finish) FinishTiles(chunk, {out * kBlock, Width(out)}, finish);
      }
    });
  }

  void KernelGradient(const float* x, const float* dy, float* of_kernel) const {
    const int64_t size = 9 * inputs_.channels * outputs_.channels, pairs = in_blocks_ * out_blocks_;
    const bool keeps = KeepsWeights();
    // The sum is cut up by its shape alone, so it does not depend on the thread count.
    const Parts parts(inputs_.Rows(), RoundUp(std::min(inputs_.Rows() / 384, 32 / in_blocks_), 2), 1);
    const Parts down(in_blocks_, Ceiling(Threads(context_), parts.count), 1);
    Tensor partial;
    OP_REQUIRES_OK(context_, context_->allocate_temp(DT_FLOAT, {parts.count > 1 ? parts.count : 0, size}, &partial));
    ParallelFor(context_, parts.count * down.count, Tiles::Size(ChunkSize(), pairs), [&](int64_t piece) {
      const Span part = parts[piece / down.count], blocks = down[piece % down.count];
      float* result = parts.count > 1 ? partial.flat<float>().data() + piece / down.count * size : of_kernel;
      const Parts chunks(part.size, Ceiling(part.size, ChunkSize()), 1);
      const int64_t most = Ceiling(part.size, chunks.count), held = keeps ? pairs : 1;
      const Tiles all_sums(Scratch(Tiles::Size(kBlock, held) + Tiles::Size(most, 1 + blocks.size)), kBlock);
      const Tiles after(all_sums.Block(held).data, most), before = after.Block(1);
      for (int64_t number = 0; number < chunks.count; ++number) {
        const Span chunk = chunks[number].From(part.start);
        TransformImages<InputSide, false>(x, inputs_, chunk, blocks, before);
        for (int64_t out = 0; out < out_blocks_; ++out) {
          TransformImages<OutputSide, false>(dy, outputs_, chunk, {out, 1}, after);
          for (int64_t in = blocks.start; in < blocks.End(); ++in) {
            const Tiles sums = all_sums.Block(keeps ? out * in_blocks_ + in : 0);
            MultiplyTiles(before.Block(in - blocks.start), true, after, sums, Depth(in), chunk.size, Width(out), keeps && number);
            if (!keeps || number + 1 == chunks.count) StoreKernel(sums, in, out, !keeps && number, result);
          }
        }
      }
    });
    const int64_t row = outputs_.channels;
    ParallelFor(context_, parts.count > 1 ? size / row : 0, parts.count * row, [&](int64_t i) {
      SumRows(partial.flat<float>().data() + i * row, parts.count, row, of_kernel + i * row, size);
    });
  }

 private:
  int64_t Depth(int64_t in) const { return WidthOf(in, inputs_.channels); }
  int64_t Width(int64_t out) const { return WidthOf(out, outputs_.channels); }

  // As tiles, a kernel is four times its size. A large one is transformed again for each chunk, so its chunks are longer.
  bool KeepsWeights() const { return in_blocks_ * out_blocks_ <= 8; }
  int64_t ChunkSize() const { return KeepsWeights() ? 48 : 192; }

  // Tiles that lie side by side are finished together, a line of pixels at a time.
  void FinishTiles(Span tiles, Span filters, const Finish& finish) const {
    const Axis &down = outputs_.axes[1], &across = outputs_.axes[2];
    for (int64_t tile = tiles.start, count; tile < tiles.End(); tile += count) {
      const Windows::Corner corner = outputs_.CornerOf(tile);
      count = std::min(tiles.End() - tile, across.count - corner.at[2] / 4);
      const int64_t pixels = std::min(4 * count, across.size - corner.at[2]);
      for (int64_t y = corner.at[1]; y < std::min(down.size, corner.at[1] + 4); ++y) {
        finish({(corner.image * down.size + y) * across.size + corner.at[2], pixels}, filters);
      }
    }
  }

  void TransformKernel(const float* kernel, bool backward, int64_t in, int64_t out, Tiles to) const {
    const int64_t channels = inputs_.channels, filters = outputs_.channels;
    thread_local Buffer gathered(9 * kBlock * kBlock);
    float* taps = gathered.data();
    for (int64_t tap = 0; tap < 9; ++tap) {
      for (int64_t row = 0; row < Depth(in); row += backward ? kLanes : 1) {
        for (int64_t column = 0; column < Width(out); column += kLanes) {
          const int64_t channel = in * kBlock + row, filter = out * kBlock + column;
          float* place = taps + (9 * row + tap) * kBlock + column;
          backward ? TransposeSquare(kernel + ((8 - tap) * filters + filter) * channels + channel, channels, place, 9 * kBlock)
                   : Store(place, Load(kernel + (tap * channels + channel) * filters + filter));
        }
      }
    }
    for (int64_t row = 0; row < Depth(in); ++row) {
      Transform<KernelSide, false>(Width(out), [&](int i, int j) { return taps + (9 * row + 3 * i + j) * kBlock; }, to.Row(row));
    }
  }

  void StoreKernel(Tiles sums, int64_t in, int64_t out, bool add, float* kernel) const {
    alignas(64) float taps[9][kBlock];
    for (int64_t row = 0; row < Depth(in); ++row) {
      Transform<KernelSide, true>(Width(out), sums.Row(row), [&](int i, int j) { return taps[3 * i + j]; });
      for (int64_t tap = 0; tap < 9; ++tap) {
        float* to = kernel + (tap * inputs_.channels + in * kBlock + row) * outputs_.channels + out * kBlock;
        for (int64_t c = 0; c < Width(out); c += kLanes) Store(to + c, add ? Load(to + c) + Load(taps[tap] + c) : Load(taps[tap] + c));
      }
    }
  }

  OpKernelContext* context_;
  Windows inputs_, outputs_;
  int64_t in_blocks_, out_blocks_;
};

}  // namespace
