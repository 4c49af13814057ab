presets: [albert_base, albert_large]
tasks:
  classification: text_classification
  question_answering: question_answering
  pretraining: pretraining
  token_classification: token_classification
  features: text_features

recipes:
  # To fine-tune, give --weights.
  reference:
    model: {name: albert_large}
    optimizer: {name: adamw, base_rate: 2.0e-5, weight_decay: 0.01, epsilon: 1.0e-6, clip_norm: 1.0}
    schedule: {name: polynomial, warmup_fraction: 0.1}
    small_data: {least_steps: 150, most_epochs: 20}
    by_task:
      classification: {batch_size: 64, epochs: 3}
      token_classification: {batch_size: 32, epochs: 3, optimizer: {base_rate: 5.0e-5}}
      features: {batch_size: 32}
      question_answering: {batch_size: 32, epochs: 2, optimizer: {base_rate: 3.0e-5}}
      pretraining:
        pairs: sentence_order
        data: {max_length: 512, vocab_size: 30000}
        batch_size: 4096
        micro_batch_size: 8
        steps: 125000
        small_data: {least_steps: 10000, least_batch_size: 32, most_epochs: 100}
        optimizer: {name: lamb, base_rate: 0.00176, base_batch_size: 4096, rate_scaling: sqrt}
        schedule: {warmup_steps: 3125}

  quick:
    model: {name: albert}
    optimizer: {name: adamw, weight_decay: 0.01, epsilon: 1.0e-6, clip_norm: 1.0}
    schedule: {name: polynomial, warmup_fraction: 0.1}
    by_task:
      classification:
        model: {name: albert, weights: albert/albert-base-v2}
        batch_size: 32
        steps: 120
        optimizer: {base_rate: 3.0e-5}
      token_classification:
        model: {name: albert, weights: albert/albert-base-v2}
        batch_size: 32
        steps: 120
        optimizer: {base_rate: 3.0e-5}
      question_answering:
        model: {name: albert, weights: albert/albert-base-v2}
        data: {max_length: 192, stride: 96}
        batch_size: 8
        steps: 100
        optimizer: {base_rate: 5.0e-5}
      pretraining:
        model: {name: albert, width: 96, depth: 2, heads: 3, dropout: 0.05, attention_dropout: 0, embedding_width: 48}
        data: {vocab_size: 2000, max_length: 64}
        pairs: sentence_order
        batch_size: 32
        steps: 1500
        optimizer: {base_rate: 2.0e-3}

  tiny:
    model: {name: albert, width: 12, depth: 2, heads: 3, dropout: 0, attention_dropout: 0, embedding_width: 8}
    data: {vocab_size: 64}
    batch_size: 7
    steps: 5
    optimizer: {name: adamw, base_rate: 1.0e-3, clip_norm: 1.0}
    by_task:
      pretraining: {pairs: sentence_order, data: {max_length: 32}}
