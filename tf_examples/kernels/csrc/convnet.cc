// CPU ops, channels last: convolutions and dense layers with the layers around them, and batch normalisation.
// Results do not depend on the thread count.

#include "convnet_batch_norm.h"
#include "convnet_layer.h"
