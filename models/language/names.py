"""The names of the text models' inputs, outputs and layers.

The strings are in stored runs and in exported graphs, so they cannot change. Code uses the constants.
"""

# The inputs of an encoder, each int32 [batch, length].
TOKEN_IDS = "token_ids"
# 0 at padding. Sequences that are packed into one row are numbered 1, 2, 3.
MASK = "mask"
# 0 in the first text of a pair, and 1 in the second.
TOKEN_TYPES = "token_types"

# Further inputs in pre-training, in which -1 is padding.
# The positions whose tokens are to be predicted, int32 [batch, masked].
MASKED_POSITIONS = "places"
# The position at which each packed sequence starts, int32 [batch, sequences].
SEQUENCE_STARTS = "starts"
# Uniform numbers in [0, 1) with which ELECTRA's generator samples, float32 [batch, masked].
UNIFORM_DRAWS = "draws"

# The outputs in pre-training.
# Masked language modelling (MLM), [batch, masked, vocabulary].
MLM_LOGITS = "words"
# Next-sentence or sentence-order prediction, [batch, sequences, 2].
SENTENCE_PAIR_LOGITS = "order"
# What ELECTRA's discriminator is shown, and its verdict on each token. Both are [batch, length].
CORRUPTED_IDS = "corrupted_ids"
REPLACED_TOKEN_LOGITS = "replaced"

# The layers of an encoder. Its blocks are called block0, block1, and so on.
EMBEDDINGS = "embeddings"
PROJECTION = "projection"
BLOCK_PREFIX = "block"
GENERATOR_PREFIX = "generator_"

# The layers of the heads. Each starts with one of HEAD_PREFIXES.
HEAD_PREFIXES = ("head_", "logits")
POOLER = "head_pooler"
CLASSIFIER_DROPOUT = "head_dropout"
CLASSIFIER = "logits"
TOKEN_CLASSIFIER = "head_tokens"
POOLING = "head_pooling"
SPAN_CLASSIFIER = "head_span"
MLM_PICK = "head_words_pick"
MLM_DENSE = "head_words_dense"
MLM_NORM = "head_words_norm"
MLM_BIAS = "head_words_bias"
SENTENCE_PAIR_PICK = "head_order_pick"
SENTENCE_PAIR_CLASSIFIER = "head_order"
REPLACED_TOKEN_DENSE = "head_replaced_dense"
REPLACED_TOKEN_CLASSIFIER = "head_replaced"

# The further layers of GPT-2, which takes TOKEN_IDS and MASK, and has EMBEDDINGS and blocks as an encoder has.
LAYOUT = "layout"
POSITIONS = "positions"
LAST_NORM = "last_norm"
# Only where the output layer is not tied to the embeddings.
OUTPUT_TABLE = "logits"

# The inputs of an encoder-decoder, each int32 [batch, length].
SOURCE_IDS = "source_ids"
SOURCE_MASK = "source_mask"
# The target, shifted right so that it starts with the decoder's start token.
TARGET_IDS = "target_ids"
# Its one layer.
ENCODER_DECODER = "encoder_decoder"
# What a load report calls its output layer.
TEXT_OUTPUT = "head_text_output"
# What BART's classifier has before its POOLER.
LAST_TOKEN = "head_last_token"
POOLER_DROPOUT = "head_pooler_dropout"
