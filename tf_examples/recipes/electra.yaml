presets: [electra_base]
tasks:
  pretraining: pretraining
  classification: text_classification
  question_answering: question_answering
  token_classification: token_classification
  features: text_features
training_arguments: [start_local]

recipes:
  # To fine-tune, give --weights.
  reference:
    model: {name: electra_base}
    optimizer: {name: adamw, base_rate: 2.0e-5, weight_decay: 0.01, epsilon: 1.0e-6, clip_norm: 1.0}
    schedule: {name: polynomial, warmup_fraction: 0.1}
    small_data: {least_steps: 150, most_epochs: 20}
    by_task:
      classification: {batch_size: 32, epochs: 3, optimizer: &fine_tuning {base_rate: 1.0e-4, layer_decay: 0.8}}
      token_classification: {batch_size: 32, epochs: 3, optimizer: {base_rate: 5.0e-5}}
      features: {batch_size: 32}
      question_answering: {batch_size: 32, epochs: 2, data: {max_length: 512}, optimizer: *fine_tuning}
      pretraining:
        data: {masked_share: 0.85, random_share: 0}
        batch_size: 65536
        micro_batch_size: 64
        steps: 7038
        small_data: {least_steps: 7000, least_batch_size: 32, most_epochs: 100}
        optimizer:
          {name: lamb, base_rate: 6.0e-3, base_batch_size: 65536, rate_scaling: sqrt, beta_1: 0.878, beta_2: 0.974}
        schedule: {power: 0.5, warmup_steps: 2000}

  # Give the first phase's run as --weights.
  phase2:
    extends: reference
    task: pretraining
    data: {max_length: 512}
    batch_size: 32768
    micro_batch_size: 8
    steps: 1564
    small_data: {least_steps: 1500}
    optimizer: {base_rate: 4.0e-3, base_batch_size: 32768}
    schedule: {warmup_steps: 200}

  quick:
    model: {name: electra}
    optimizer: {name: adamw, weight_decay: 0.01, epsilon: 1.0e-6, clip_norm: 1.0}
    schedule: {name: polynomial, warmup_fraction: 0.1}
    by_task:
      classification:
        model: &small {name: electra, width: 96, depth: 2, heads: 3}
        data: {vocab_size: 4000}
        batch_size: 32
        steps: 1500
        optimizer: {base_rate: 1.0e-3}
      token_classification:
        model: *small
        data: {vocab_size: 4000}
        batch_size: 32
        steps: 1500
        optimizer: {base_rate: 1.0e-3}
      question_answering:
        model: *small
        data: {max_length: 192, stride: 96, vocab_size: 4000}
        batch_size: 8
        steps: 100
        optimizer: {base_rate: 1.0e-3}
      pretraining:
        model: {name: electra, width: 96, depth: 2, heads: 3, dropout: 0, attention_dropout: 0, start_local: true}
        data: {vocab_size: 2000, max_length: 32, masked_share: 0.85, random_share: 0}
        batch_size: 64
        steps: 2500
        optimizer: {base_rate: 2.0e-3}

  tiny:
    model: {name: electra, width: 12, depth: 2, heads: 3, dropout: 0, attention_dropout: 0}
    data: {vocab_size: 64}
    batch_size: 7
    steps: 5
    optimizer: {name: adamw, base_rate: 1.0e-3, clip_norm: 1.0}
    by_task:
      pretraining: {data: {max_length: 32}}
