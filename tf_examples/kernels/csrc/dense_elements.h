// The ops of particle flow, whose tensors have thousands of short rows: one for each element of a batch's events.
#pragma once

#include "packing.h"

namespace {

inline Floats LoadUpTo(const float* from, int64_t count) { return count >= kLanes ? Load(from) : LoadFirst(from, count); }
inline void StoreUpTo(float* to, Floats values, int64_t count) { count >= kLanes ? Store(to, values) : StoreFirst(to, values, count); }

// x kernel + bias, and then ELU if `elu`. A block of rows goes through every step while it is in the cache.
// Inputs: x, the kernel, the bias, and backwards the output and its gradient.
template <bool Backward>
class ElementDense : public OpKernel {
 public:
  explicit ElementDense(OpKernelConstruction* context) : OpKernel(context) { OP_REQUIRES_OK(context, context->GetAttr("elu", &elu_)); }

  void Compute(OpKernelContext* context) override {
    const TensorShape x = context->input(0).shape(), kernel = context->input(1).shape(), bias = context->input(2).shape();
    OP_REQUIRES(context,
                x.dims() && bias.dims() == 1 && kernel.num_elements() && kernel == TensorShape({x.dim_size(x.dims() - 1), bias.dim_size(0)}),
                errors::InvalidArgument("a dense layer got mismatched shapes"));
    TensorShape y = x;
    y.set_dim(x.dims() - 1, bias.dim_size(0));
    OP_REQUIRES(context, !Backward || (context->input(3).shape() == y && context->input(4).shape() == y),
                errors::InvalidArgument("a dense layer's gradient got mismatched shapes"));
    const int64_t depth = kernel.dim_size(0), columns = kernel.dim_size(1), rows = x.num_elements() / depth;
    Backward ? Gradients(context, rows, depth, columns) : Outputs(context, y, rows, depth, columns);
  }

 private:
  static constexpr int64_t kRows = 48, kRowsOfAPart = 8 * kRows, kMostParts = 32;

  // An odd number of cache lines between rows spreads them over the cache's sets.
  static int64_t Step(int64_t width) { return RoundUp(width, 16) | 16; }

  void Outputs(OpKernelContext* context, const TensorShape& shape, int64_t rows, int64_t depth, int64_t columns) const {
    float* y = Out(context, 0, shape);
    if (!context->status().ok()) return;
    const PackedMatrix kernel({In(context, 1), columns}, depth, columns);
    const float *x = In(context, 0), *bias = In(context, 2);
    const int64_t step = Step(columns);
    const bool elu = elu_;
    ParallelFor(context, Ceiling(rows, kRows), kRows * depth * step / 16, [=, &kernel](int64_t block) {
      const int64_t first = block * kRows, count = std::min(kRows, rows - first);
      float* sums = Scratch(kRows * step);
      kernel.MultiplyInto({x + first * depth, depth, 1}, count, sums, step);
      for (int64_t column = 0; column < columns; column += kLanes) {
        const Floats offset = LoadUpTo(bias + column, columns - column);
        for (int64_t row = 0; row < count; ++row) {
          Floats z = Load(sums + row * step + column) + offset;
          if (elu) z = z > 0 ? z : Exp(z) - 1;
          StoreUpTo(y + (first + row) * columns + column, z, columns - column);
        }
      }
    });
  }

  void Gradients(OpKernelContext* context, int64_t rows, int64_t depth, int64_t columns) const {
    float *dx = Out(context, 0, context->input(0).shape()), *dkernel = Out(context, 1, {depth, columns}), *dbias = Out(context, 2, {columns});
    if (!context->status().ok()) return;
    const PackedMatrix transposed({In(context, 1), columns, true}, columns, depth);
    const float *x = In(context, 0), *y = In(context, 3), *dy = In(context, 4);
    // Each part of the rows has its own sums, with the bias's as a last row. The parts do not depend on the threads.
    const int64_t padded = RoundUp(columns, kLanes), sums_size = (depth + 1) * padded, step = Step(columns), x_step = Step(depth);
    const Parts parts(rows, std::min(kMostParts, RoundUp(rows / kRowsOfAPart, 2)), kRows);
    Buffer partial(parts.count * sums_size);
    const bool elu = elu_;
    ParallelFor(context, parts.count, rows / parts.count * depth * step / 8, [=, &partial, &transposed](int64_t part) {
      float *sums = partial.data() + part * sums_size, *dz = Scratch(kRows * (step + x_step)), *block = dz + kRows * step;
      const Span span = parts[part];
      for (int64_t first = span.start; first < span.End(); first += kRows) {
        const int64_t count = std::min(kRows, span.End() - first);
        for (int64_t row = 0; row < count; ++row) {
          for (int64_t column = 0; column < columns; column += kLanes) {
            const int64_t at = (first + row) * columns + column;
            Floats slope = LoadUpTo(dy + at, columns - column);
            if (elu) {
              const Floats output = LoadUpTo(y + at, columns - column);
              slope = output > 0 ? slope : slope * (output + 1);
            }
            Store(dz + row * step + column, slope);
            Into{sums, padded, true}(depth, column, slope);
          }
          CopyFloats(x + (first + row) * depth, depth, block + row * x_step);
        }
        Multiply({block, 1, x_step}, {dz, step}, depth, count, padded, Into{sums, padded, true});
        transposed.MultiplyInto({dz, step, 1}, count, block, x_step);
        for (int64_t row = 0; row < count; ++row) CopyFloats(block + row * x_step, depth, dx + (first + row) * depth);
      }
    });
    for (int64_t row = 0; row <= depth; ++row) {
      SumRows(partial.data() + row * padded, parts.count, columns, row < depth ? dkernel + row * columns : dbias, sums_size);
    }
  }

  bool elu_;
};

// What `sum_neighbours` in models/physics/geometry.py gives, without storing a number for each pair of elements.
// Inputs: two energies and some unit vectors for each element, as [bins, elements, 2] and [bins, elements, 3 * vectors].
class NeighbourSums : public OpKernel {
 public:
  explicit NeighbourSums(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("angles", &angles_));
  }

  void Compute(OpKernelContext* context) override {
    const TensorShape shape = context->input(1).shape();
    OP_REQUIRES(context,
                shape.dims() == 3 && shape.dim_size(2) % 3 == 0 && context->input(0).shape() == TensorShape({shape.dim_size(0), shape.dim_size(1), 2}),
                errors::InvalidArgument("neighbour sums got mismatched shapes"));
    const int64_t bins = shape.dim_size(0), size = shape.dim_size(1), vectors = shape.dim_size(2) / 3, angles = angles_.size();
    const int64_t width = vectors * angles * 4, line = RoundUp(size, 16) | 16;
    float* out = Out(context, 0, {bins, size, width});
    if (!context->status().ok()) return;
    ParallelFor(context, bins * vectors * angles, size * size, [&](int64_t number) {
      const int64_t bin = number / (vectors * angles), vector = number / angles % vectors, angle = number % angles;
      const float *energies = In(context, 0) + bin * size * 2, *points = In(context, 1) + (bin * size * vectors + vector) * 3;
      float *nearness = Scratch((size + 9) * line), *axes = nearness + size * line, *sums = axes + 3 * line, *given = sums + 4 * line;
      for (int64_t axis = 0; axis < 3; ++axis) {
        for (int64_t i = 0; i < line; ++i) axes[axis * line + i] = i < size ? points[i * vectors * 3 + axis] : 0;
      }
      const float sharpness = -0.5f / (angles_[angle] * angles_[angle]);
      for (int64_t j = 0; j < size; ++j) {
        const float own_x = axes[j], own_y = axes[line + j], own_z = axes[2 * line + j];
        for (int64_t i = 0; i < size; i += kLanes) {
          const Floats x = Load(axes + i) - own_x, y = Load(axes + line + i) - own_y, z = Load(axes + 2 * line + i) - own_z;
          Store(nearness + j * line + i, Exp((x * x + y * y + z * z) * sharpness));
        }
      }
      const int64_t padded = RoundUp(size, kLanes);
      Multiply({energies, 1, 2}, {nearness, line}, 2, size, padded, Into{sums, line});
      for (int64_t kind = 0; kind < 2; ++kind) {
        for (int64_t i = 0; i < size; ++i) given[kind * line + i] = energies[2 * i + kind] / (sums[(1 - kind) * line + i] + 0.1f);
      }
      Multiply({given, line, 1}, {nearness, line}, 2, size, padded, Into{sums + 2 * line, line});
      for (int64_t i = 0; i < size; ++i) {
        for (int64_t sum = 0; sum < 4; ++sum) out[(bin * size + i) * width + (vector * angles + angle) * 4 + sum] = sums[sum * line + i];
      }
    });
  }

 private:
  std::vector<float> angles_;
};

#define ELEMENT_DENSE_OP(name, backward)                                           \
  REGISTER_KERNEL_BUILDER(Name(name).Device(DEVICE_CPU), ElementDense<backward>); \
  REGISTER_OP(name).Attr("elu: bool").Input("x: float").Input("kernel: float").Input("bias: float")

ELEMENT_DENSE_OP("ExamplesElementDense", false).Output("y: float").SetShapeFn([](InferenceContext* c) {
  shape_inference::ShapeHandle rows, y;
  TF_RETURN_IF_ERROR(c->Subshape(c->input(0), 0, -1, &rows));
  TF_RETURN_IF_ERROR(c->Concatenate(rows, c->input(2), &y));
  c->set_output(0, y);
  return Status();
});
ELEMENT_DENSE_OP("ExamplesElementDenseGrad", true)
    .Input("y: float").Input("dy: float").Output("dx: float").Output("dkernel: float").Output("dbias: float").SetShapeFn(ShapedLikeInputs);

REGISTER_KERNEL_BUILDER(Name("ExamplesNeighbourSums").Device(DEVICE_CPU), NeighbourSums);
REGISTER_OP("ExamplesNeighbourSums")
    .Attr("angles: list(float)").Input("energies: float").Input("directions: float").Output("sums: float")
    .SetShapeFn([](InferenceContext* c) {
      c->set_output(0, c->UnknownShapeOfRank(3));
      return Status();
    });

}  // namespace
