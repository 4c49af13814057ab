// CPU ops for neural fields in float32: a fused narrow MLP, and the multi-resolution hash grid.

#include "fields_grid.h"
#include "fields_mlp.h"
