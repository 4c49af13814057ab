// The processor's widest float vector, and memory for it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <vector>
#ifdef __AVX__
#include <immintrin.h>
#endif

// Unnamed, so that libraries built with different flags never share a function.
namespace {

// With WIDEST_VECTORS the compiler joins narrower vectors, so that any processor can test the shapes of AVX-512.
#if defined(__AVX512F__) || defined(WIDEST_VECTORS)
constexpr int kLanes = 16, kRegisters = 32;
#elif defined(__AVX__)
constexpr int kLanes = 8, kRegisters = 16;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kRegisters = 32;
#else
constexpr int kLanes = 4, kRegisters = 16;
#endif
// The floats in a cache line.
constexpr int64_t kLine = 16;

// The compiler turns arithmetic on these into AVX-512, AVX2, SSE or NEON instructions.
using Floats = float __attribute__((vector_size(4 * kLanes)));
using Bits = uint32_t __attribute__((vector_size(4 * kLanes)));

#define ALWAYS_INLINE __attribute__((always_inline))

inline Floats Load(const float* from) {
  Floats values;
  std::memcpy(&values, from, sizeof values);
  return values;
}

inline void Store(float* to, Floats values) { std::memcpy(to, &values, sizeof values); }

// For a product's innermost loop. Left to itself, GCC loads factors again and moves the sums between registers.
inline ALWAYS_INLINE Floats PlusProduct(Floats sum, Floats a, Floats b) {
#if defined(__FMA__) && !defined(WIDEST_VECTORS)
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum += a * b;
#endif
  return sum;
}

// Hides where a pointer or an offset came from. GCC would otherwise compute a product's addresses in costlier ways.
template <typename Value>
inline ALWAYS_INLINE Value Opaque(Value value) {
  asm("" : "+r"(value));
  return value;
}

inline Floats Spread(float value) { return value - Floats{}; }

// These two touch only the first `count` floats, from 0 to kLanes.
inline Floats LoadFirst(const float* from, int count) {
#if defined(__AVX512F__)
  return _mm512_maskz_loadu_ps((1u << count) - 1, from);
#elif defined(__AVX2__) && !defined(WIDEST_VECTORS)
  return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)));
#else
  Floats values{};
  for (int i = 0; i < count; ++i) values[i] = from[i];
  return values;
#endif
}

inline void StoreFirst(float* to, Floats values, int count) {
#if defined(__AVX512F__)
  _mm512_mask_storeu_ps(to, (1u << count) - 1, values);
#elif defined(__AVX2__) && !defined(WIDEST_VECTORS)
  _mm256_maskstore_ps(to, _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)), values);
#else
  for (int i = 0; i < count; ++i) to[i] = values[i];
#endif
}

struct AllLanes {
  Floats Read(const float* from) const { return Load(from); }
  void Write(float* to, Floats values) const { Store(to, values); }
};

struct FirstLanes {
  int count;

  Floats Read(const float* from) const { return LoadFirst(from, count); }
  void Write(float* to, Floats values) const { StoreFirst(to, values, count); }
};

// Calls work(start, lanes) for each vector of `count` floats. The last may be a part of one, which `lanes` knows.
template <typename Work>
inline ALWAYS_INLINE void EachVector(int64_t count, Work work) {
  int64_t start = 0;
  for (; start + kLanes <= count; start += kLanes) work(start, AllLanes{});
  if (start < count) work(start, FirstLanes{int(count - start)});
}

// For short runs, where calling memcpy costs more than the copy.
inline void CopyFloats(const float* from, int64_t count, float* to) {
  if (count < kLanes) return StoreFirst(to, LoadFirst(from, count), count);
  for (int64_t i = 0; i < count - kLanes; i += kLanes) Store(to + i, Load(from + i));
  Store(to + count - kLanes, Load(from + count - kLanes));
}

// Written in this order, both keep a NaN of `values`.
inline Floats AtLeast(Floats values, Floats low) { return low > values ? low : values; }
inline Floats AtMost(Floats values, Floats high) { return high < values ? high : values; }

inline float SumOfLanes(Floats values) {
#pragma GCC unroll 4
  for (int half = kLanes / 2; half; half /= 2) {
    for (int i = 0; i < half; ++i) values[i] += values[i + half];
  }
  return values[0];
}

// e to the x, within two units of the last place. It is 0 below -87, and stops growing at 88.
inline Floats Exp(Floats x) {
  // Adding this leaves the nearest whole number, plus the exponent's bias, in the low bits.
  constexpr float kRounder = (3 << 22) + 127;
  x = AtMost(x, Spread(88));
  const Floats rounded = x * 1.44269504f + kRounder;
  const Floats twos = rounded - kRounder;
  // ln 2 in two parts, of which the first multiplies without rounding.
  const Floats r = x - twos * 0.693359375f + twos * 2.12194440e-4f;
  const Floats series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f + r * (1 / 5040.f)))))));
  return x < -87 ? Floats{} : series * Floats(Bits(rounded) << 23);
}

constexpr int64_t Ceiling(int64_t count, int64_t step) { return (count + step - 1) / step; }
constexpr int64_t RoundUp(int64_t count, int64_t step) { return Ceiling(count, step) * step; }
// An odd number of cache lines between rows spreads them over the cache's sets.
constexpr int64_t OddLines(int64_t count) { return RoundUp(count, kLine) | kLine; }

struct Span {
  int64_t start, size;

  int64_t End() const { return start + size; }
  Span From(int64_t origin) const { return {origin + start, size}; }
};

// `total` in at most `wanted` nearly equal parts, each but the last a multiple of `unit`.
struct Parts {
  int64_t total, unit, units, count;

  Parts(int64_t total, int64_t wanted, int64_t unit)
      : total(total), unit(unit), units(Ceiling(total, unit)), count(std::max<int64_t>(1, std::min(wanted, units))) {}
  static Parts AtMost(int64_t size, int64_t total, int64_t unit) { return {total, Ceiling(total, size), unit}; }

  // Past the last part, an empty one.
  Span operator[](int64_t i) const {
    if (i >= count) return {total, 0};
    const int64_t start = i * units / count * unit;
    return {start, std::min(total, (i + 1) * units / count * unit) - start};
  }
};

// Zeroed floats that start on a cache line.
class Buffer {
 public:
  explicit Buffer(int64_t count) : lines_(Ceiling(count, kLine)) {}
  float* data() { return reinterpret_cast<float*>(lines_.data()); }
  const float* data() const { return reinterpret_cast<const float*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    float values[kLine];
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

inline void SumRows(const float* values, int64_t rows, int64_t width, float* __restrict sums, int64_t step = 0) {
  if (!step) step = width;
  std::fill_n(sums, width, 0.f);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t i = 0; i < width; ++i) sums[i] += values[row * step + i];
  }
}

}  // namespace
