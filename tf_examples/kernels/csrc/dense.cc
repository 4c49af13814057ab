// CPU ops that each read memory once: those of transformers and of particle flow, and the optimizers' updates.

#include "dense_attention.h"
#include "dense_elements.h"
#include "dense_events.h"
#include "dense_lists.h"
#include "dense_rows.h"
#include "dense_updates.h"
