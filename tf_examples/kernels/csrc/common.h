// What every library shares: TensorFlow's headers, and an op's inputs and outputs as plain floats.
#pragma once

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "threads.h"
#include "vectors.h"

namespace {

using namespace tensorflow;
using shape_inference::InferenceContext;

using Array = Eigen::Map<Eigen::ArrayXf>;
using ConstArray = Eigen::Map<const Eigen::ArrayXf>;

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

// Memory that lasts as long as `holder`. As with an output, check `context->status()` before writing.
inline float* Temporary(OpKernelContext* context, int64_t count, Tensor& holder) {
  const auto status = context->allocate_temp(DT_FLOAT, {count}, &holder);
  if (!status.ok()) context->SetStatus(status);
  return status.ok() ? holder.flat<float>().data() : nullptr;
}

}  // namespace
