presets: [efficientdet_d0, efficientdet_d1, efficientdet_d2, efficientdet_d3]
tasks: {detection: detection}
# Every preset starts from the checkpoint of `finetune`.
training_arguments: [weights]

recipes:
  # Give keras.applications' EfficientNet file as --weights. Each preset has its own image size.
  reference:
    model: {name: efficientdet_d0}
    data: {zoom: [0.1, 2.0]}
    # The published figure is with Gaussian soft-NMS, and keeps boxes of any score.
    selection: {candidates: 5000, soft_sigma: 0.5, least_score: 0}
    sync_batch_norm: true
    ema_decay: 0.9998
    batch_size: 64
    eval_batch_size: 2
    epochs: 300
    small_data: {least_steps: 1000, least_batch_size: 4, most_epochs: 1000}
    optimizer:
      {name: sgd, base_rate: 0.08, base_batch_size: 64, rate_scaling: linear, weight_decay: 4.0e-5, clip_norm: 10}
    schedule: {name: cosine, warmup_epochs: 1}

  # Starts from an ImageNet classifier, which stays frozen for the first fifth of the run. --weights takes another.
  finetune:
    model: {name: efficientdet_d0, weights: timm/resnet18.a1_in1k}
    data: {zoom: [0.8, 1.25]}
    freeze: [backbone]
    unfreeze: {at: 0.2, unit: fraction, rate_factor: 0.2}
    batch_size: 8
    epochs: 24
    small_data: {least_steps: 1000, least_batch_size: 4, most_epochs: 300}
    optimizer: {name: adamw, base_rate: 2.0e-3, weight_decay: 0.01, clip_norm: 10}
    schedule: {name: cosine, warmup_fraction: 0.05}

  quick:
    model:
      {name: efficientdet, wider: 0.25, deeper: 0.25, top_level: 5, pyramid_width: 32, repeats: 1, head_depth: 1,
       anchor_size: 2.5}
    data: {size: [160, 224], zoom: [0.8, 1.25], flip_vertically: true}
    selection: {candidates: 400}
    batch_size: 8
    steps: 500
    optimizer: {name: adamw, base_rate: 0.01, weight_decay: 0.05, clip_norm: 10}
    schedule: {name: cosine, warmup_fraction: 0.1}

  tiny:
    model:
      {name: efficientdet, wider: 0.05, deeper: 0.1, top_level: 4, pyramid_width: 8, repeats: 1, head_depth: 0,
       anchor_size: 1}
    data: {size: [32, 48], synthetic_examples: 20}
    selection: {candidates: 20, usual_most: 5, least_score: 0.001}
    batch_size: 3
    steps: 5
