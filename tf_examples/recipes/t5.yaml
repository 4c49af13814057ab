presets: [t5_small, t5_base]
tasks: {text_to_text: text_to_text, summarization: text_to_text, translation: text_to_text}

recipes:
  # Give --weights=google-t5/t5-base.
  reference:
    model: {name: t5_base}
    data: {vocab_size: 32128}
    metric: f1
    batch_size: 16
    epochs: 1
    small_data: {least_steps: 300, least_batch_size: 8, most_epochs: 20}
    optimizer: {name: adam, base_rate: 1.0e-3}
    by_task: &other_tasks
      summarization: {data: {prefix: "summarize: "}, metric: rouge}
      # Name the languages in data.prefix, as in "translate English to German: ".
      translation: {metric: bleu}

  quick:
    extends: reference
    model: {name: t5_small, weights: google-t5/t5-small, dropout: 0, inner_dropout: 0}
    batch_size: 8
    steps: 120
    small_data: null
    optimizer: {base_rate: 1.0e-4, clip_norm: 1.0}
    schedule: {name: polynomial, warmup_fraction: 0.1}

  tiny:
    model: {name: t5_small, width: 16, depth: 1, heads: 2, hidden: 32, dropout: 0, inner_dropout: 0}
    data: {vocab_size: 100}
    metric: f1
    batch_size: 7
    steps: 5
    optimizer: {name: adam, base_rate: 1.0e-3}
    by_task: *other_tasks
