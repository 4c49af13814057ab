presets: [distilbert]
tasks:
  classification: text_classification
  question_answering: question_answering
  pretraining: pretraining
  token_classification: token_classification
  features: text_features

recipes:
  # To fine-tune, give --weights.
  reference:
    model: {name: distilbert}
    optimizer: {name: adamw, base_rate: 2.0e-5, weight_decay: 0.01, epsilon: 1.0e-6, clip_norm: 1.0}
    schedule: {name: polynomial, warmup_fraction: 0.1}
    small_data: {least_steps: 150, most_epochs: 20}
    by_task:
      classification: {batch_size: 64, epochs: 3}
      token_classification: {batch_size: 32, epochs: 3, optimizer: {base_rate: 5.0e-5}}
      features: {batch_size: 32}
      question_answering: {batch_size: 32, epochs: 2, optimizer: {base_rate: 5.0e-5}}
      pretraining:
        # To distil, set distillation.teacher.
        batch_size: 4096
        micro_batch_size: 32
        epochs: 3
        small_data: {least_steps: 2000, least_batch_size: 32, most_epochs: 100}
        optimizer: {base_rate: 5.0e-4, base_batch_size: 4096, rate_scaling: sqrt}

  quick:
    model: {name: distilbert}
    optimizer: {name: adamw, weight_decay: 0.01, epsilon: 1.0e-6, clip_norm: 1.0}
    schedule: {name: polynomial, warmup_fraction: 0.1}
    by_task:
      classification:
        model: {name: distilbert, weights: distilbert/distilbert-base-uncased}
        batch_size: 32
        steps: 250
        optimizer: {base_rate: 5.0e-5}
      token_classification:
        model: {name: distilbert, weights: distilbert/distilbert-base-uncased}
        batch_size: 32
        steps: 250
        optimizer: {base_rate: 5.0e-5}
      question_answering:
        model: {name: distilbert, weights: distilbert/distilbert-base-uncased}
        data: {max_length: 192, stride: 96}
        batch_size: 8
        steps: 100
        optimizer: {base_rate: 5.0e-5}
      pretraining:
        model: {name: distilbert, width: 96, depth: 2, heads: 3, dropout: 0.05, attention_dropout: 0}
        data: {vocab_size: 2000, max_length: 64}
        batch_size: 32
        steps: 1500
        optimizer: {base_rate: 2.0e-3}

  tiny:
    model: {name: distilbert, width: 12, depth: 2, heads: 3, dropout: 0, attention_dropout: 0}
    data: {vocab_size: 64}
    batch_size: 7
    steps: 5
    optimizer: {name: adamw, base_rate: 1.0e-3, clip_norm: 1.0}
    by_task:
      pretraining: {data: {max_length: 32}}
