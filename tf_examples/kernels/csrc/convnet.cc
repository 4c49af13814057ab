// CPU ops, channels last: convolutions and dense layers with the layers around them, batch normalisation, gates, graph
// convolutions and the focal loss. Results do not depend on the thread count.

#include "convnet_batch_norm.h"
#include "convnet_focal.h"
#include "convnet_gates.h"
#include "convnet_graphs.h"
#include "convnet_layer.h"
