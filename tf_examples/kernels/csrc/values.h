// Lets an op that computes in float32 read and write bfloat16 tensors too. They are converted a chunk at a time, in the cache.
#pragma once

#include "common.h"

namespace {

// The elements of a tensor of either type, or of none.
struct Values {
  void* data = nullptr;
  bool is_bfloat16 = false;

  Values() = default;
  explicit Values(const Tensor& tensor) : data(tensor.data()), is_bfloat16(tensor.dtype() == DT_BFLOAT16) {}

  // An output with the shape of the first input, in the memory of one of `spare_inputs` if nothing else needs that.
  static Values Output(OpKernelContext* context, int index, std::initializer_list<int> spare_inputs) {
    Tensor* tensor = nullptr;
    const auto status = context->forward_input_or_allocate_output(spare_inputs, index, context->input(0).shape(), &tensor);
    if (!status.ok()) context->SetStatus(status);
    return status.ok() ? Values(*tensor) : Values();
  }
};

// The same stretch of up to six tensors. What was written to it is in its tensor once it ends. It uses `Scratch`.
class Chunk {
 public:
  Chunk(int64_t start, int64_t count) : start_(start), count_(count) {}

  ~Chunk() {
    for (int i = 0; i < used_; ++i) {
      if (!written_[i]) continue;
      const float* __restrict from = Converted(i);
      uint16_t* __restrict to = written_[i];
      for (int64_t at = 0; at < count_; ++at) {
        uint32_t bits;
        std::memcpy(&bits, from + at, sizeof bits);
        // To the nearest, and a tie to the even one.
        to[at] = from[at] != from[at] ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
      }
    }
  }

  const float* Read(Values values) {
    if (!values.is_bfloat16) return InPlace(values);
    const uint16_t* __restrict from = static_cast<const uint16_t*>(values.data) + start_;
    float* __restrict to = Converted(used_++);
    for (int64_t at = 0; at < count_; ++at) {
      const uint32_t bits = uint32_t{from[at]} << 16;
      std::memcpy(to + at, &bits, sizeof bits);
    }
    return to;
  }

  float* Write(Values values) {
    if (!values.is_bfloat16) return InPlace(values);
    written_[used_] = static_cast<uint16_t*>(values.data) + start_;
    return Converted(used_++);
  }

 private:
  static constexpr int kMost = 6;

  float* InPlace(Values values) const { return values.data ? static_cast<float*>(values.data) + start_ : nullptr; }
  float* Converted(int number) const { return Scratch(kMost * OddLines(count_)) + number * OddLines(count_); }

  int64_t start_, count_;
  uint16_t* written_[kMost] = {};
  int used_ = 0;
};

}  // namespace
