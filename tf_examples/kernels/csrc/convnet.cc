// CPU ops for training convolutional networks in float32, channels last: the tile transforms of Winograd's
// F(4x4, 3x3) convolution (Lavin and Gray, 2015), and batch normalisation. Results do not depend on the thread count.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/platform/threadpool.h"

namespace tf_examples_convnet {

using namespace tensorflow;

// Runs work(i) for i in [0, count) on TensorFlow's pool; `floats` is about how many each call touches.
template <typename Work>
void ParallelFor(OpKernelContext* context, int64_t count, int64_t floats, Work work) {
  context->device()->tensorflow_cpu_worker_threads()->workers->ParallelFor(count, floats, [&](int64_t from, int64_t to) {
    for (int64_t i = from; i < to; ++i) work(i);
  });
}

}  // namespace tf_examples_convnet

#include "convnet_batch_norm.h"
#include "convnet_winograd.h"
