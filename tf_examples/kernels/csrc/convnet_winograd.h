// Images [n, h, w, c] <-> Winograd tiles [36, n * ceil(h / 4) * ceil(w / 4), c]. Each direction is the other's adjoint.

namespace {

typedef float Vector __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));

// The input side: overlapping 6x6 patches, through B transposed.
struct InputSide {
  static constexpr int kSize = 6, kPad = 1;
  static constexpr float kMatrix[6][6] = {{4, 0, -5, 0, 1, 0},  {0, -4, -4, 1, 1, 0}, {0, 4, -4, -1, 1, 0},
                                          {0, -2, -1, 2, 1, 0}, {0, 2, -1, -2, 1, 0}, {0, 4, 0, -5, 0, 1}};
};

// The output side: 4x4 patches that do not overlap, through A.
struct OutputSide {
  static constexpr int kSize = 4, kPad = 0;
  static constexpr float kMatrix[6][4] = {{1, 0, 0, 0}, {1, 1, 1, 1},   {1, -1, 1, -1},
                                          {1, 2, 4, 8}, {1, -2, 4, -8}, {0, 0, 0, 1}};
};

// Multiplies a line of vectors by the matrix or its transpose. Unrolled, its zeros and ones cost nothing.
template <typename Side, bool kTransposed, typename Load, typename Store>
inline __attribute__((always_inline)) void Multiply(Load load, Store store) {
  constexpr int kIn = kTransposed ? 6 : Side::kSize, kOut = kTransposed ? Side::kSize : 6;
  Vector in[kIn];
#pragma GCC unroll 6
  for (int j = 0; j < kIn; ++j) in[j] = load(j);
#pragma GCC unroll 6
  for (int i = 0; i < kOut; ++i) {
    Vector sum = {};
    bool started = false;
#pragma GCC unroll 6
    for (int j = 0; j < kIn; ++j) {
      const float factor = kTransposed ? Side::kMatrix[j][i] : Side::kMatrix[i][j];
      if (factor == 0) continue;
      sum = started ? sum + factor * in[j] : factor * in[j];
      started = true;
    }
    store(i, sum);
  }
}

struct Tiling {
  int64_t images, height, width, channels, rows, columns, plane;

  explicit Tiling(const TensorShape& shape)
      : images(shape.dim_size(0)), height(shape.dim_size(1)), width(shape.dim_size(2)), channels(shape.dim_size(3)),
        rows((height + 3) / 4), columns((width + 3) / 4), plane(images * rows * columns * channels) {}

  TensorShape TilesShape() const { return TensorShape({36, images * rows * columns, channels}); }

  int64_t TileOffset(int64_t image, int64_t row, int64_t column) const {
    return ((image * rows + row) * columns + column) * channels;
  }

  // Where each pixel of a tile's patch is. Those outside the image go to `outside`.
  template <typename Side, typename Float>
  void Patch(Float* pixels, int64_t image, int64_t row, int64_t column, Float* outside, Float* (*patch)[6]) const {
    for (int i = 0; i < Side::kSize; ++i) {
      for (int j = 0; j < Side::kSize; ++j) {
        const int64_t y = 4 * row + i - Side::kPad, x = 4 * column + j - Side::kPad;
        const bool inside = y >= 0 && y < height && x >= 0 && x < width;
        patch[i][j] = inside ? pixels + ((image * height + y) * width + x) * channels : outside;
      }
    }
  }
};

template <typename Side>
void RowToTiles(const Tiling& t, const float* pixels, int64_t image, int64_t row, float* tiles) {
  const std::vector<float> zeros(t.channels);
  for (int64_t column = 0; column < t.columns; ++column) {
    const float* patch[6][6];
    t.Patch<Side>(pixels, image, row, column, zeros.data(), patch);
    float* tile = tiles + t.TileOffset(image, row, column);
    // One row of the tile at a time: 36 streams of stores would evict each other from the cache.
    constexpr int kChunk = 64 / kLanes;
    for (int64_t c = 0; c < t.channels; c += kChunk * kLanes) {
      const int count = std::min<int64_t>(kChunk, (t.channels - c) / kLanes);
      Vector half[6][6][kChunk];
      for (int j = 0; j < Side::kSize; ++j) {
        for (int v = 0; v < count; ++v) {
          Multiply<Side, false>([&](int i) { return ((const Vector*)(patch[i][j] + c))[v]; },
                                [&](int i, Vector value) { half[i][j][v] = value; });
        }
      }
      for (int i = 0; i < 6; ++i) {
        for (int v = 0; v < count; ++v) {
          Multiply<Side, false>([&](int j) { return half[i][j][v]; },
                                [&](int j, Vector value) { ((Vector*)(tile + (6 * i + j) * t.plane + c))[v] = value; });
        }
      }
    }
  }
}

template <typename Side>
void RowFromTiles(const Tiling& t, const float* tiles, int64_t image, int64_t row, float* pixels) {
  std::vector<float> discarded(t.channels);
  for (int64_t column = 0; column < t.columns; ++column) {
    float* patch[6][6];
    t.Patch<Side>(pixels, image, row, column, discarded.data(), patch);
    const float* tile = tiles + t.TileOffset(image, row, column);
    constexpr int kChunk = 64 / kLanes;
    for (int64_t c = 0; c < t.channels; c += kChunk * kLanes) {
      const int count = std::min<int64_t>(kChunk, (t.channels - c) / kLanes);
      Vector half[6][6][kChunk];
      for (int i = 0; i < 6; ++i) {
        for (int v = 0; v < count; ++v) {
          Multiply<Side, true>([&](int j) { return ((const Vector*)(tile + (6 * i + j) * t.plane + c))[v]; },
                               [&](int j, Vector value) { half[i][j][v] = value; });
        }
      }
      for (int j = 0; j < Side::kSize; ++j) {
        for (int v = 0; v < count; ++v) {
          Multiply<Side, true>([&](int i) { return half[i][j][v]; }, [&](int i, Vector value) {
            Vector& pixel = ((Vector*)(patch[i][j] + c))[v];
            pixel = Side::kPad ? pixel + value : value;
          });
        }
      }
    }
  }
}

class TileOp : public OpKernel {
 public:
  explicit TileOp(OpKernelConstruction* context) : OpKernel(context) {
    OP_REQUIRES_OK(context, context->GetAttr("input_side", &input_side_));
  }

 protected:
  static bool Suits(const TensorShape& images) { return images.dims() == 4 && images.dim_size(3) % 16 == 0; }
  bool input_side_;
};

class ToTiles : public TileOp {
 public:
  using TileOp::TileOp;

  void Compute(OpKernelContext* context) override {
    const Tensor& images = context->input(0);
    OP_REQUIRES(context, Suits(images.shape()), errors::InvalidArgument("images must be [n, h, w, a multiple of 16]"));
    const Tiling t(images.shape());
    Tensor* tiles;
    OP_REQUIRES_OK(context, context->allocate_output(0, t.TilesShape(), &tiles));
    const auto convert = input_side_ ? RowToTiles<InputSide> : RowToTiles<OutputSide>;
    ParallelFor(context, t.images * t.rows, 72 * t.columns * t.channels, [&](int64_t i) {
      convert(t, images.flat<float>().data(), i / t.rows, i % t.rows, tiles->flat<float>().data());
    });
  }
};

class FromTiles : public TileOp {
 public:
  using TileOp::TileOp;

  void Compute(OpKernelContext* context) override {
    const Tensor &tiles = context->input(0), &sizes = context->input(1);
    TensorShape shape;
    OP_REQUIRES_OK(context, TensorShapeUtils::MakeShape(sizes.flat<int32_t>().data(), sizes.NumElements(), &shape));
    OP_REQUIRES(context, Suits(shape) && Tiling(shape).TilesShape() == tiles.shape(),
                errors::InvalidArgument("the tiles are not those of images of this shape"));
    const Tiling t(shape);
    Tensor* images;
    OP_REQUIRES_OK(context, context->allocate_output(0, shape, &images));
    const float* in = tiles.flat<float>().data();
    float* out = images->flat<float>().data();
    if (!input_side_) {
      ParallelFor(context, t.images * t.rows, 72 * t.columns * t.channels,
                  [&](int64_t i) { RowFromTiles<OutputSide>(t, in, i / t.rows, i % t.rows, out); });
      return;
    }
    // These patches overlap and are added up, so one thread takes a whole image.
    const int64_t size = t.height * t.width * t.channels;
    ParallelFor(context, t.images, 5 * size, [&](int64_t image) {
      std::fill_n(out + image * size, size, 0.f);
      for (int64_t row = 0; row < t.rows; ++row) RowFromTiles<InputSide>(t, in, image, row, out);
    });
  }
};

REGISTER_OP("ExamplesToTiles")
    .Input("images: float")
    .Attr("input_side: bool")
    .Output("tiles: float")
    .SetShapeFn([](shape_inference::InferenceContext* c) {
      c->set_output(0, c->MakeShape({36, c->UnknownDim(), c->Dim(c->input(0), -1)}));
      return absl::OkStatus();
    });
REGISTER_OP("ExamplesFromTiles")
    .Input("tiles: float")
    .Input("shape: int32")
    .Attr("input_side: bool")
    .Output("images: float")
    .SetShapeFn([](shape_inference::InferenceContext* c) {
      shape_inference::ShapeHandle shape;
      TF_RETURN_IF_ERROR(c->MakeShapeFromShapeTensor(1, &shape));
      c->set_output(0, shape);
      return absl::OkStatus();
    });
REGISTER_KERNEL_BUILDER(Name("ExamplesToTiles").Device(DEVICE_CPU), ToTiles);
REGISTER_KERNEL_BUILDER(Name("ExamplesFromTiles").Device(DEVICE_CPU), FromTiles);

}  // namespace
