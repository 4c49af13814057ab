presets: [bart_base, bart_large]
tasks: {summarization: text_to_text, translation: text_to_text, classification: text_classification}

recipes:
  # The paper's fine-tuning, with fairseq's numbers for CNN/DailyMail and for MNLI. Give --weights.
  reference:
    model: {name: bart_large, dropout: 0.1, attention_dropout: 0.1}
    optimizer: {name: adamw, weight_decay: 0.01, epsilon: 1.0e-8}
    schedule: {name: polynomial}
    small_data: {least_steps: 150, least_batch_size: 8, most_epochs: 20}
    by_task:
      summarization:
        <<: &fine_tuning
          data: {start_mark: true}
          label_smoothing: 0.1
          beams: 5
          # fairseq's step holds up to 65,536 tokens.
          batch_size: 64
          micro_batch_size: 2
          steps: 20000
          optimizer: {base_rate: 3.0e-5, clip_norm: 0.1}
          schedule: {warmup_steps: 500}
        metric: rouge
        no_repeat_ngram_size: 3
      translation: *fine_tuning
      classification:
        batch_size: 128
        micro_batch_size: 16
        steps: 30968
        optimizer: {base_rate: 5.0e-6, beta_2: 0.98}
        schedule: {warmup_fraction: 0.06}

  # For a small data set of your own.
  finetune:
    model: {name: bart, weights: facebook/bart-base}
    batch_size: 16
    epochs: 3
    small_data: {least_steps: 150, least_batch_size: 8, most_epochs: 20}
    optimizer: {name: adamw, base_rate: 3.0e-5, weight_decay: 0.01, clip_norm: 1.0}
    schedule: {name: polynomial, warmup_fraction: 0.1}
    by_task:
      summarization: {data: {start_mark: true}, label_smoothing: 0.1, micro_batch_size: 4, metric: rouge}
      translation: {data: {start_mark: true}, label_smoothing: 0.1}

  quick:
    optimizer: {name: adamw, weight_decay: 0.01, beta_2: 0.98, clip_norm: 1.0}
    schedule: {name: polynomial, warmup_fraction: 0.2}
    by_task:
      summarization:
        <<: &from_scratch
          model: {name: bart, width: 128, depth: 2, heads: 4, hidden: 512}
          data: {start_mark: true, vocab_size: 4000, max_batch_tokens: 1536}
          label_smoothing: 0.1
          beams: 4
          batch_size: 256
          eval_batch_size: 64
          epochs: 4
          optimizer: {base_rate: 2.5e-3}
        metric: rouge
      translation: *from_scratch
      classification:
        model: {name: bart, weights: facebook/bart-base}
        batch_size: 32
        steps: 120
        optimizer: {base_rate: 5.0e-5}

  tiny:
    model: {name: bart, width: 16, depth: 1, heads: 2, hidden: 32, max_positions: 128, dropout: 0}
    data: {vocab_size: 100}
    batch_size: 7
    steps: 5
    optimizer: {name: adamw, base_rate: 1.0e-3, clip_norm: 1.0}
    by_task:
      summarization: {data: {start_mark: true}, metric: rouge, beams: 2, no_repeat_ngram_size: 3}
      translation: {data: {start_mark: true}}
