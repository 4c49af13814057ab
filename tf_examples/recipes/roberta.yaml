presets: [roberta_base, xlm_roberta_base]
preset_weights: {xlm_roberta_base: FacebookAI/xlm-roberta-base}
tasks:
  pretraining: pretraining
  classification: text_classification
  question_answering: question_answering
  token_classification: token_classification
  features: text_features

recipes:
  # To fine-tune, give --weights.
  reference:
    model: {name: roberta_base}
    optimizer: {name: adamw, base_rate: 2.0e-5, weight_decay: 0.01, epsilon: 1.0e-6, clip_norm: 1.0}
    schedule: {name: polynomial, warmup_fraction: 0.1}
    small_data: {least_steps: 150, most_epochs: 20}
    by_task:
      classification: {batch_size: 64, epochs: 3}
      token_classification: {batch_size: 32, epochs: 3, optimizer: {base_rate: 5.0e-5}}
      features: {batch_size: 32}
      question_answering: {batch_size: 32, epochs: 2, optimizer: {base_rate: 1.5e-5}}
      pretraining:
        # fairseq's recipe for the base model.
        data: {tokenizer: FacebookAI/roberta-base, max_length: 512}
        batch_size: 2048
        micro_batch_size: 16
        steps: 125000
        small_data: {least_steps: 10000, least_batch_size: 32, most_epochs: 100}
        optimizer: {base_rate: 5.0e-4, base_batch_size: 2048, rate_scaling: sqrt, beta_2: 0.98, clip_norm: null}
        schedule: {warmup_steps: 10000}

  # DeepSpeed's HelloDeepSpeed example, which is a much smaller model.
  hello_deepspeed:
    task: pretraining
    model: {name: roberta_base, width: 256, depth: 6, heads: 8, hidden: 512}
    data: {tokenizer: FacebookAI/roberta-base, max_length: 512}
    batch_size: 8
    steps: 10000
    checkpoint_steps: 1000
    log_steps: 10
    optimizer: {name: adam, base_rate: 1.0e-4}
    by_task:
      pretraining: {data: {pack: 1}}

  quick:
    model: {name: roberta}
    optimizer: {name: adamw, weight_decay: 0.01, epsilon: 1.0e-6, clip_norm: 1.0}
    schedule: {name: polynomial, warmup_fraction: 0.1}
    by_task:
      classification:
        model: {name: roberta, weights: FacebookAI/roberta-base}
        batch_size: 32
        steps: 120
        optimizer: {base_rate: 3.0e-5}
      token_classification:
        model: {name: roberta, weights: FacebookAI/roberta-base}
        batch_size: 32
        steps: 120
        optimizer: {base_rate: 3.0e-5}
      question_answering:
        model: {name: roberta, weights: FacebookAI/roberta-base}
        data: {max_length: 192, stride: 96}
        batch_size: 8
        steps: 100
        optimizer: {base_rate: 5.0e-5}
      pretraining:
        model: {name: roberta, width: 96, depth: 2, heads: 3, dropout: 0.05, attention_dropout: 0}
        data: {vocab_size: 2000, max_length: 64}
        batch_size: 32
        steps: 1500
        optimizer: {base_rate: 2.0e-3}

  tiny:
    model: {name: roberta, width: 12, depth: 2, heads: 3, dropout: 0, attention_dropout: 0}
    data: {vocab_size: 64}
    batch_size: 7
    steps: 5
    optimizer: {name: adamw, base_rate: 1.0e-3, clip_norm: 1.0}
    by_task:
      pretraining: {data: {max_length: 32}}
