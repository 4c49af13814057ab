// CPU ops, channels last: convolutions and dense layers with the layers around them, batch normalisation, and graph
// convolutions. Results do not depend on the thread count.

#include "convnet_batch_norm.h"
#include "convnet_graphs.h"
#include "convnet_layer.h"
