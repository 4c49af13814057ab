// What every library shares: TensorFlow's headers, its thread pool, and the processor's widest float vector.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>
#ifdef __AVX512F__
#include <immintrin.h>
#endif

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/platform/threadpool.h"

// Unnamed, so that libraries built with different flags never share a function.
namespace {

using namespace tensorflow;
using shape_inference::InferenceContext;

#if defined(__AVX512F__)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif

// The compiler turns arithmetic on this into AVX-512, AVX2, SSE or NEON instructions.
using Floats = float __attribute__((vector_size(4 * kLanes)));

using Array = Eigen::Map<Eigen::ArrayXf>;
using ConstArray = Eigen::Map<const Eigen::ArrayXf>;

inline Floats Load(const float* from) {
  Floats values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

inline void Store(float* to, Floats values) { std::memcpy(to, &values, sizeof values); }

// These two touch only the first `count` floats, from 0 to kLanes.
inline Floats LoadFirst(const float* from, int count) {
#ifdef __AVX512F__
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#else
  Floats values{};
  for (int i = 0; i < count; ++i) values[i] = from[i];
  return values;
#endif
}

inline void StoreFirst(float* to, Floats values, int count) {
#ifdef __AVX512F__
  _mm512_mask_storeu_ps(to, (1u << count) - 1, values);
#else
  for (int i = 0; i < count; ++i) to[i] = values[i];
#endif
}

// For short runs, where calling memcpy costs more than the copy.
inline void CopyFloats(const float* from, int64_t count, float* to) {
  if (count < kLanes) return StoreFirst(to, LoadFirst(from, count), count);
  for (int64_t i = 0; i < count - kLanes; i += kLanes) Store(to + i, Load(from + i));
  Store(to + count - kLanes, Load(from + count - kLanes));
}

constexpr int64_t Ceiling(int64_t count, int64_t step) { return (count + step - 1) / step; }
constexpr int64_t RoundUp(int64_t count, int64_t step) { return Ceiling(count, step) * step; }

// Zeroed floats that start on a cache line.
class Buffer {
 public:
  explicit Buffer(int64_t count) : lines_(RoundUp(count, 16) / 16) {}
  float* data() { return reinterpret_cast<float*>(lines_.data()); }
  const float* data() const { return reinterpret_cast<const float*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    float values[16];
  };
  std::vector<Line> lines_;
};

// This thread's working memory, which is valid until its next call.
inline float* Scratch(int64_t count) {
  thread_local Buffer buffer(0);
  thread_local int64_t size = 0;
  if (count > size) buffer = Buffer(size = count);
  return buffer.data();
}

inline const float* In(OpKernelContext* context, int index) { return context->input(index).flat<float>().data(); }

// When the output cannot be allocated the context fails, so check `context->status()` before writing.
inline float* Out(OpKernelContext* context, int index, const TensorShape& shape) {
  Tensor* tensor = nullptr;
  const auto status = context->allocate_output(index, shape, &tensor);
  if (!status.ok()) context->SetStatus(status);
  return status.ok() ? tensor->flat<float>().data() : nullptr;
}

// The first output, in the memory of an input if nothing else needs that.
inline float* OutInPlace(OpKernelContext* context, int input) {
  Tensor* tensor = nullptr;
  const auto status = context->forward_input_or_allocate_output({input}, 0, context->input(input).shape(), &tensor);
  if (!status.ok()) context->SetStatus(status);
  return status.ok() ? tensor->flat<float>().data() : nullptr;
}

inline Status ShapedLikeInputs(InferenceContext* c) {
  for (int i = 0; i < c->num_outputs(); ++i) c->set_output(i, c->input(i));
  return Status();
}

inline void SumRows(const float* values, int64_t rows, int64_t width, float* __restrict sums, int64_t step = 0) {
  if (!step) step = width;
  std::fill_n(sums, width, 0.f);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < width; ++i) sums[i] += values[row * step + i];
  }
}

inline int Threads(OpKernelContext* context) { return context->device()->tensorflow_cpu_worker_threads()->num_threads; }

// Runs work(i) for i in [0, count) on TensorFlow's pool; `floats` is about how many each call touches.
template <typename Work>
void ParallelFor(OpKernelContext* context, int64_t count, int64_t floats, Work work) {
  // Threads take the next stretch as they finish, so one that is interrupted by the input pipeline delays nobody.
  constexpr int64_t kWorthAThread = 1 << 16;
  const int64_t threads = std::min<int64_t>({Threads(context), count, count * floats / kWorthAThread});
  const int64_t stretch = threads > 1 ? std::max<int64_t>(1, count / (16 * threads)) : count;
  std::atomic<int64_t> next{0};
  const auto serve = [&](int64_t, int64_t) {
    for (int64_t from; (from = next.fetch_add(stretch)) < count;) {
      for (int64_t i = from; i < std::min(count, from + stretch); ++i) work(i);
    }
  };
  if (threads <= 1) return serve(0, 0);
  context->device()->tensorflow_cpu_worker_threads()->workers->ParallelFor(threads, int64_t{1} << 30, serve);
}

}  // namespace
