// CPU ops for training convolutional networks in float32, channels last: depthwise convolution and batch normalisation.
// Results do not depend on the thread count.

#include "common.h"
#include "convnet_batch_norm.h"
#include "convnet_depthwise.h"
