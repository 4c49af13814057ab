presets: [gpt2_small, gpt2_medium, gpt2_large, gpt2_xl, distilgpt2]
tasks: {language_modeling: language_modeling}
preset_weights: {distilgpt2: distilbert/distilgpt2}

recipes:
  # The paper gives the vocabulary, the context and the batch. The optimizer is that of the first GPT.
  reference:
    model: {name: gpt2}
    data: {vocab_size: 50257}
    batch_size: 512
    micro_batch_size: 4
    steps: 200000
    small_data: {least_steps: 10000, least_batch_size: 4, most_epochs: 20}
    eval_steps: 5000
    optimizer: {name: adamw, base_rate: 2.5e-4, weight_decay: 0.01, epsilon: 1.0e-8, clip_norm: 1.0}
    schedule: {name: cosine, warmup_steps: 2000}

  # Give --weights for another checkpoint.
  finetune:
    model: {name: gpt2, weights: openai-community/gpt2}
    batch_size: 8
    micro_batch_size: 2
    epochs: 3
    small_data: {least_steps: 100, least_batch_size: 2, most_epochs: 5}
    optimizer: {name: adamw, base_rate: 1.0e-4, weight_decay: 0.01, epsilon: 1.0e-8, clip_norm: 1.0}
    schedule: {name: polynomial, warmup_fraction: 0.1}

  quick:
    model: {name: gpt2, width: 128, depth: 2, heads: 4, dropout: 0.1, attention_dropout: 0, embedding_dropout: 0.1}
    data: {vocab_size: 2000, max_length: 128}
    batch_size: 16
    steps: 1000
    optimizer: {name: adamw, base_rate: 3.0e-3, beta_2: 0.99, weight_decay: 0.1, clip_norm: 1.0}
    schedule: {name: cosine, warmup_fraction: 0.1}

  tiny:
    model: {name: gpt2, width: 16, depth: 2, heads: 2, max_positions: 128, dropout: 0, attention_dropout: 0, embedding_dropout: 0}
    data: {vocab_size: 300, max_length: 24}
    batch_size: 7
    steps: 5
    optimizer: {name: adamw, base_rate: 1.0e-3, clip_norm: 1.0}
