presets: [transformer_tiny, transformer_base, transformer_big]
tasks: {translation: text_to_text, summarization: text_to_text}

recipes:
  # Each card takes 4,096 tokens. The peak is 2 / sqrt(8000 x 1024), and the exponent makes that 2.5 on eight cards.
  reference:
    model: {name: transformer_big}
    data: {vocab_size: 32768, max_batch_tokens: 4096}
    label_smoothing: 0.1
    beams: 4
    batch_size: 1024
    batch_per_replica: true
    eval_batch_size: 32
    steps: 300000
    small_data: {least_steps: 10000, most_epochs: 100}
    eval_steps: 10000
    optimizer: {name: adam, base_rate: 6.988e-4, base_batch_size: 1024, rate_scaling: 0.1073, beta_2: 0.997, epsilon: 1.0e-9}
    schedule: {name: inverse_sqrt, warmup_steps: 8000}
    by_task: &other_tasks
      summarization: {metric: rouge}

  quick:
    model: {name: transformer_tiny, inner_dropout: 0}
    data: {vocab_size: 4000, max_batch_tokens: 1536}
    label_smoothing: 0.1
    beams: 4
    batch_size: 256
    eval_batch_size: 64
    epochs: 4
    optimizer: {name: adam, base_rate: 4.0e-3, beta_2: 0.98}
    schedule: {name: polynomial, warmup_fraction: 0.2}
    by_task: *other_tasks

  tiny:
    model: {name: transformer_tiny, width: 16, depth: 1, heads: 2, hidden: 32, dropout: 0, inner_dropout: 0}
    data: {vocab_size: 100}
    label_smoothing: 0.1
    beams: 2
    batch_size: 7
    steps: 5
    optimizer: {name: adam, base_rate: 1.0e-3}
    by_task: *other_tasks
