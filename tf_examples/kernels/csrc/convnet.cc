// CPU ops for training convolutional networks in float32, channels last: the tile transforms of Winograd's
// F(4x4, 3x3) convolution (Lavin and Gray, 2015), depthwise convolution, and batch normalisation.
// Results do not depend on the thread count.

#include "common.h"
#include "convnet_batch_norm.h"
#include "convnet_depthwise.h"
#include "convnet_winograd.h"
