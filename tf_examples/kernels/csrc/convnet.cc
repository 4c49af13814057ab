// CPU ops for training in float32, channels last: convolutions, their bias and ReLU, and batch normalisation.
// Results do not depend on the thread count.

#include "common.h"
#include "convnet_batch_norm.h"
#include "convnet_bias.h"
#include "convnet_convolution.h"
#include "convnet_depthwise.h"
