// A convolution over two axes in which each channel is a group of its own. Its time is that of its memory, so a thread
// keeps the last few lines of an image in its cache, and takes each line through all stages at once.
#pragma once

#include "convnet_fused.h"

namespace {

class Depthwise {
 public:
  static bool Suits(const Convolution& convolution) {
    const Windows& windows = convolution.windows;
    return convolution.groups == windows.channels && convolution.filters == windows.channels && windows.channels > 1 &&
           windows.axes[0].size == 1 && windows.axes[0].IsPointwise() && windows.Rows();
  }

  explicit Depthwise(const Convolution& convolution)
      : images_(convolution.windows.images), channels_(convolution.filters), down_(convolution.windows.axes[1]),
        across_(convolution.windows.axes[2]) {}

  void Run(OpKernelContext* context, const Forward& pass) const {
    const Parts bands = BandsOf(down_.count, across_.count);
    Moments moments(pass.mean ? images_ * bands.count : 0, channels_);
    ParallelFor(context, images_ * bands.count, bands[0].size * across_.size * channels_ * 4, [&](int64_t task) {
      const int64_t image = task / bands.count, line_size = across_.size * channels_;
      const Span band = bands[task % bands.count];
      Ring inputs(*this, across_.size, 1);
      std::vector<Tap> taps;
      for (int64_t line = band.start, loaded = 0; line < band.End(); ++line) {
        const int64_t top = line * down_.stride - down_.pad, bottom = std::min(down_.size, top + down_.taps);
        for (loaded = std::max(loaded, top); loaded < bottom; ++loaded) {
          Normalize(pass.before, pass.x + (image * down_.size + loaded) * line_size, inputs.Line(loaded));
        }
        taps.clear();
        for (int64_t y = std::max<int64_t>(0, top); y < bottom; ++y) {
          for (int64_t x = 0; x < across_.taps; ++x) {
            taps.push_back({inputs.Line(y) + (x - across_.pad) * channels_, ((y - top) * across_.taps + x) * channels_});
          }
        }
        const int64_t first = (image * down_.count + line) * across_.count;
        Ahead ahead(Fetches(across_.count));
        ahead.Add(pass.x + (image * down_.size + loaded) * line_size, std::min(down_.stride, down_.size - loaded) * line_size);
        ahead.Add(pass.y + (first + across_.count) * channels_, across_.count * channels_);
        float* sums = across_.count % kPixels ? inputs.Spare(0) : pass.y + first * channels_;
        Gather<false>(taps, across_.count, across_.stride * channels_, pass.kernel, {sums, channels_}, nullptr, nullptr, ahead);
        pass.Close({sums, channels_}, first, across_.count, moments, task);
      }
    });
    if (pass.mean) moments.Write(pass.mean, pass.variance);
  }

  // Each input pixel gathers from the outputs that it went into, which gives both gradients from the same loads.
  BackwardSums Run(OpKernelContext* context, const Backward& pass) const {
    const Parts bands = BandsOf(down_.size, across_.size);
    const int64_t tasks = images_ * bands.count, weights = down_.taps * across_.taps * channels_;
    BackwardSums sums(pass, tasks, tasks);
    Buffer partial(tasks * weights);
    ParallelFor(context, tasks, bands[0].size * across_.size * channels_ * 4, [&](int64_t task) {
      const int64_t image = task / bands.count, stride = across_.stride;
      const Span band = bands[task % bands.count];
      Ring totals(*this, across_.count, 2);
      float *own = totals.Spare(0), *gradient = totals.Spare(1);
      std::vector<Tap> taps;
      for (int64_t line = band.start, loaded = 0; line < band.End(); ++line) {
        // The lines of the output whose windows hold this one.
        const int64_t top = Ceiling(std::max<int64_t>(0, line + down_.pad - down_.taps + 1), down_.stride);
        const int64_t bottom = std::min(down_.count, (line + down_.pad) / down_.stride + 1);
        for (loaded = std::max(loaded, top); loaded < bottom; ++loaded) {
          pass.Open((image * down_.count + loaded) * across_.count, across_.count, {totals.Line(loaded), channels_});
        }
        if (pass.dbias && line % down_.stride == 0 && line / down_.stride < down_.count) {
          AddRows({totals.Line(line / down_.stride), channels_}, across_.count, channels_, sums.bias.Of(task));
        }
        const int64_t first = (image * down_.size + line) * across_.size;
        Normalize(pass.before, pass.x + first * channels_, own);

        Ahead ahead(Fetches(across_.size));
        const int64_t next_output = (image * down_.count + loaded) * across_.count * channels_;
        ahead.Add(pass.x + (first + across_.size) * channels_, across_.size * channels_);
        const bool needs_output = (line + 1 + down_.pad) % down_.stride == 0;
        if (needs_output) ahead.Add(pass.dy + next_output, across_.count * channels_);
        if (needs_output && pass.y) ahead.Add(pass.y + next_output, across_.count * channels_);
        if (pass.dx) ahead.Add(pass.dx + first * channels_, across_.size * channels_);
        // Pixels that are a whole stride apart meet the same taps.
        for (int64_t phase = 0; phase < std::min(stride, across_.size); ++phase) {
          taps.clear();
          for (int64_t y = top; y < bottom; ++y) {
            for (int64_t x = (phase + across_.pad) % stride; x < across_.taps; x += stride) {
              const int64_t tap = (line + down_.pad - y * down_.stride) * across_.taps + x;
              taps.push_back({totals.Line(y) + (phase + across_.pad - x) / stride * channels_, tap * channels_});
            }
          }
          Gather<true>(taps, Ceiling(across_.size - phase, stride), channels_, pass.kernel, {gradient + phase * channels_, stride * channels_},
                       own + phase * channels_, partial.data() + task * weights, ahead);
        }
        if (pass.dx) pass.Close({gradient, channels_}, first, across_.size, sums.before, task);
      }
    });
    if (pass.dkernel) SumRows(partial.data(), tasks, weights, pass.dkernel);
    return sums;
  }

 private:
  // The pixels that are computed together. Lines have room for a last group that is not full.
  static constexpr int kPixels = 4;
  // The channels between two requests for memory.
  static constexpr int64_t kChannelsAtOnce = 32;

  struct Tap {
    // Where it meets the first pixel.
    const float* pixels;
    int64_t weights;
  };

  // In a thread's scratch: the last few lines that were read, between zeros, and some spare lines of the input's width.
  class Ring {
   public:
    Ring(const Depthwise& shape, int64_t width, int spares)
        : count_(shape.down_.taps), margin_(shape.across_.taps * shape.channels_),
          step_(OddLines((shape.across_.size + kPixels * shape.across_.stride) * shape.channels_ + 2 * margin_ + kLanes)),
          data_(Scratch((count_ + spares) * step_)) {
      for (int64_t i = 0; i < count_ + spares; ++i) {
        float* line = data_ + i * step_;
        const int64_t pixels = i < count_ ? width : shape.across_.size;
        std::fill_n(line, margin_, 0.f);
        std::fill(line + margin_ + pixels * shape.channels_, line + step_, 0.f);
      }
    }

    float* Line(int64_t number) const { return data_ + number % count_ * step_ + margin_; }
    float* Spare(int number) const { return data_ + (count_ + number) * step_ + margin_; }

   private:
    int64_t count_, margin_, step_;
    float* data_;
  };

  void Normalize(const Normalizer& before, const float* line, float* to) const { before.Apply({line, channels_}, {to, channels_}, across_.size); }

  // A band reads a few lines of its neighbours, so there are only as many as threads and float32 sums need.
  Parts BandsOf(int64_t lines, int64_t width) const {
    return {lines, std::max(std::min(Ceiling(16, images_), lines / 8), lines * width / 4096), 1};
  }

  int64_t Fetches(int64_t pixels) const { return pixels / kPixels * Ceiling(channels_, kChannelsAtOnce); }

  // result[pixel] = the sum over the taps of pixels[pixel] * weights. Backwards, the weights' sums gain pixels[pixel] * own[pixel].
  template <bool IsBackward>
  __attribute__((noinline)) void Gather(const std::vector<Tap>& taps, int64_t count, int64_t source_step, const float* kernel, Rows result,
                                        const float* own, float* kernel_sums, Ahead& ahead) const {
    const Tap *const begin = taps.data(), *const end = begin + taps.size();
    for (int64_t pixel = 0; pixel < count; pixel += kPixels) {
      EachVector(channels_, [=, &ahead](int64_t c, auto lanes) ALWAYS_INLINE {
        if (c % kChannelsAtOnce == 0) ahead.Fetch();
        Floats sums[kPixels] = {}, mine[kPixels];
        for (int i = 0; IsBackward && i < kPixels; ++i) mine[i] = Load(own + (pixel + i) * result.step + c);
        const float* const own_kernel = Opaque(kernel + c);
        float* const own_sums = IsBackward ? Opaque(kernel_sums + c) : nullptr;
        for (const Tap* tap = begin; tap != end; ++tap) {
          const float* from = tap->pixels + pixel * source_step + c;
          const int64_t at = tap->weights;
          const Floats weights = lanes.Read(own_kernel + at);
          Floats kernel_sum = IsBackward ? lanes.Read(own_sums + at) : Floats{};
          for (int i = 0; i < kPixels; ++i) {
            const Floats values = Load(from + i * source_step);
            sums[i] = IsBackward ? PlusProduct(sums[i], values, weights) : sums[i] + values * weights;
            if (IsBackward) kernel_sum = PlusProduct(kernel_sum, values, mine[i]);
          }
          if (IsBackward) lanes.Write(own_sums + at, kernel_sum);
        }
        for (int i = 0; i < kPixels; ++i) lanes.Write(result.At(pixel + i, c), sums[i]);
      });
    }
  }

  int64_t images_, channels_;
  Axis down_, across_;
};

}  // namespace
