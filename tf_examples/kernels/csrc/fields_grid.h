// The hash grid's lookup and scatter (Müller et al., 2022). Every row number is taken modulo its level's size, so no
// coordinate, however wrong, can index outside the table.
#pragma once

#include "common.h"

namespace {

constexpr uint32_t kPrimes[3] = {1u, 2654435761u, 805459861u};
constexpr float kFarthestCell = 1 << 30;
constexpr int64_t kGridBlock = 256;
// In the order of the Python side's table.
enum Interpolation { kNearest, kLinear, kSmoothstep };

using Pair = float __attribute__((vector_size(8)));

struct Level {
  float scale;
  uint32_t resolution, rows;
  int64_t offset;
  bool hashed;
};

// The table rows around a block of points, and their weights. Each loop runs over points, so that it vectorises.
template <int D>
struct Corners {
  uint32_t rows[1 << D][kGridBlock];
  float weights[1 << D][kGridBlock];

  Corners(const float* x, int64_t count, const Level& level, Interpolation interpolation) {
    uint32_t cells[D][kGridBlock], steps[D], stride = 1;
    float fractions[D][kGridBlock];
    for (int d = 0; d < D; ++d, stride *= level.resolution) {
      steps[d] = level.hashed ? kPrimes[d] : stride;
      // In a loop of its own, so that the product is rounded before the addition, as on the plain path.
      for (int64_t i = 0; i < count; ++i) fractions[d][i] = level.scale * x[i * D + d];
      for (int64_t i = 0; i < count; ++i) {
        const float position = fractions[d][i] + 0.5f, whole = __builtin_floorf(position), f = position - whole;
        cells[d][i] = uint32_t(int32_t(std::fabs(whole) < kFarthestCell ? whole : 0.f)) * steps[d];
        fractions[d][i] = interpolation == kLinear ? f : interpolation == kNearest ? 0 * f : f * f * (3 - 2 * f);
      }
    }
    const bool is_power_of_two = !(level.rows & (level.rows - 1));
    const uint32_t mask = is_power_of_two ? level.rows - 1 : ~0u;
    for (int corner = 0; corner < 1 << D; ++corner) {
      uint32_t highest = 0;
      for (int64_t i = 0; i < count; ++i) {
        uint32_t mixed = 0, summed = 0;
        float weight = 1;
        for (int d = 0; d < D; ++d) {
          const uint32_t term = cells[d][i] + (corner >> d & 1) * steps[d];
          mixed ^= term, summed += term;
          weight *= corner >> d & 1 ? fractions[d][i] : 1 - fractions[d][i];
        }
        rows[corner][i] = (level.hashed ? mixed : summed) & mask;
        weights[corner][i] = weight;
        highest = std::max(highest, rows[corner][i]);
      }
      for (int64_t i = 0; highest >= level.rows && i < count; ++i) {
        if (rows[corner][i] >= level.rows) rows[corner][i] %= level.rows;
      }
    }
  }
};

// Inputs: x, the table, and for the scatter the gradient of the output.
template <bool Scatter>
class Grid : public OpKernel {
 public:
  explicit Grid(OpKernelConstruction* context) : OpKernel(context) {
    std::vector<float> scales;
    std::vector<int32_t> resolutions, rows, hashed;
    int interpolation;
    OP_REQUIRES_OK(context, context->GetAttr("scales", &scales));
    OP_REQUIRES_OK(context, context->GetAttr("resolutions", &resolutions));
    OP_REQUIRES_OK(context, context->GetAttr("rows", &rows));
    OP_REQUIRES_OK(context, context->GetAttr("hashed", &hashed));
    OP_REQUIRES_OK(context, context->GetAttr("interpolation", &interpolation));
    interpolation_ = Interpolation(std::clamp(interpolation, 0, 2));
    const size_t count = scales.size();
    OP_REQUIRES(context, resolutions.size() == count && rows.size() == count && hashed.size() == count,
                errors::InvalidArgument("the grid's levels are mismatched"));
    for (size_t i = 0; i < count; total_rows_ += rows[i++]) {
      OP_REQUIRES(context, rows[i] > 0, errors::InvalidArgument("a level of the grid is empty"));
      levels_.push_back({scales[i], uint32_t(resolutions[i]), uint32_t(rows[i]), total_rows_, hashed[i] != 0});
    }
  }

  void Compute(OpKernelContext* context) override {
    const Tensor &x = context->input(0), &table = context->input(1);
    OP_REQUIRES(context, x.dims() == 2 && (x.dim_size(1) == 2 || x.dim_size(1) == 3) && table.dims() == 2 &&
                             table.dim_size(0) == total_rows_,
                errors::InvalidArgument("the grid got mismatched shapes"));
    const TensorShape encoded({x.dim_size(0), int64_t(levels_.size()) * table.dim_size(1)});
    OP_REQUIRES(context, !Scatter || context->input(2).shape() == encoded,
                errors::InvalidArgument("the grid got a gradient of mismatched shape"));
    float* out = Out(context, 0, Scatter ? table.shape() : encoded);
    if (!context->status().ok()) return;
    const bool pairs = table.dim_size(1) == 2;
    if (x.dim_size(1) == 2) return pairs ? Run<2, 2>(context, out) : Run<2, 0>(context, out);
    pairs ? Run<3, 2>(context, out) : Run<3, 0>(context, out);
  }

 private:
  // `Features` is 0 where their number is known only at run time.
  template <int D, int Features>
  void Run(OpKernelContext* context, float* out) const {
    const int64_t batch = context->input(0).dim_size(0), levels = levels_.size();
    const int64_t features = Features ? Features : context->input(1).dim_size(1), width = levels * features;
    const auto block = [&](int64_t number, int64_t first) {
      const Level& level = levels_[number];
      const int64_t count = std::min(kGridBlock, batch - first), f_count = Features ? Features : features;
      const Corners<D> corners(In(context, 0) + first * D, count, level, interpolation_);
      const int64_t place = first * width + number * features, offset = level.offset * features;
      const float* __restrict from = Scatter ? In(context, 2) + place : In(context, 1) + offset;
      float* __restrict to = out + (Scatter ? offset : place);
      // Two features move together.
      using Part = std::conditional_t<Features == 2, Pair, float>;
      const auto read = [](const float* at) { Part part; std::memcpy(&part, at, sizeof part); return part; };
      const auto write = [](float* at, Part part) { std::memcpy(at, &part, sizeof part); };
      for (int64_t i = 0; i < count; ++i) {
        __builtin_prefetch((Scatter ? from : to) + (i + 16) * width);
        for (int64_t f = 0; f < f_count; f += sizeof(Part) / sizeof(float)) {
          Part own = Scatter ? read(from + i * width + f) : Part{};
#pragma GCC unroll 8
          for (int corner = 0; corner < 1 << D; ++corner) {
            const int64_t at = corners.rows[corner][i] * f_count + f;
            if (Scatter) write(to + at, read(to + at) + corners.weights[corner][i] * own);
            if (!Scatter) own += corners.weights[corner][i] * read(from + at);
          }
          if (!Scatter) write(to + i * width + f, own);
        }
      }
    };
    // Many points at each level in turn, so that both the points and the level's rows stay in the cache.
    constexpr int64_t kSpan = 8 * kGridBlock;
    const auto span = [&](int64_t start, Span numbers) {
      for (int64_t number = numbers.start; number < numbers.End(); ++number) {
        for (int64_t first = start; first < std::min(batch, start + kSpan); first += kGridBlock) block(number, first);
      }
    };
    if (!Scatter) return ParallelFor(context, Ceiling(batch, kSpan), kSpan * levels * 50, [&](int64_t i) { span(i * kSpan, {0, levels}); });
    // A level belongs to one thread, so there are no atomics and the sums repeat.
    const Parts shares(levels, Threads(context), 1);
    ParallelFor(context, shares.count, batch * 50, [&](int64_t share) {
      for (int64_t number = shares[share].start; number < shares[share].End(); ++number) {
        std::fill_n(out + levels_[number].offset * features, levels_[number].rows * features, 0.f);
      }
      for (int64_t start = 0; start < batch; start += kSpan) span(start, shares[share]);
    });
  }

  std::vector<Level> levels_;
  int64_t total_rows_ = 0;
  Interpolation interpolation_;
};

#define GRID_OP(name)                                                                             \
  REGISTER_OP(name)                                                                               \
      .Attr("scales: list(float)").Attr("resolutions: list(int)").Attr("rows: list(int)")         \
      .Attr("hashed: list(int)").Attr("interpolation: int").Input("x: float").Input("table: float")

GRID_OP("ExamplesGrid").Output("y: float").SetShapeFn([](InferenceContext* c) {
  c->set_output(0, c->UnknownShapeOfRank(2));
  return Status();
});
REGISTER_KERNEL_BUILDER(Name("ExamplesGrid").Device(DEVICE_CPU), Grid<false>);

GRID_OP("ExamplesGridScatter").Input("dy: float").Output("dtable: float").SetShapeFn([](InferenceContext* c) {
  c->set_output(0, c->input(1));
  return Status();
});
REGISTER_KERNEL_BUILDER(Name("ExamplesGridScatter").Device(DEVICE_CPU), Grid<true>);

}  // namespace
