presets: [efficientnet_b0, efficientnet_b1, efficientnet_b2, efficientnet_b3]
tasks: {classification: image_classification, features: image_features}

recipes:
  # The paper's optimizer and schedule. RandAugment stands in for its AutoAugment, and there is no stochastic depth.
  reference:
    model: {name: efficientnet_b0}
    data: {image_size: 224, crop: resized, crop_area: [0.08, 1], flip: true, eval_crop: 0.875, interpolation: bicubic}
    augment: {rand_augment: 2}
    loss: {label_smoothing: 0.1}
    batch_size: 256
    epochs: 350
    small_data: {most_epochs: 1000}
    eval_epochs: 1
    ema_decay: 0.9999
    optimizer:
      {name: rmsprop, epsilon: 1.0e-3, base_rate: 0.016, base_batch_size: 256, rate_scaling: linear, weight_decay: 1.0e-5}
    schedule: {name: exponential, warmup_epochs: 5, period: 2.4, factor: 0.97}

  # For --weights, such as the file of keras.applications.
  finetune:
    model: {name: efficientnet_b0}
    data: {image_size: 224, crop: resized, crop_area: [0.4, 1], flip: true, eval_crop: 0.875}
    batch_size: 32
    epochs: 10
    eval_epochs: 1
    optimizer: {name: adamw, base_rate: 3.0e-4, weight_decay: 0.01}
    schedule: {name: cosine, warmup_fraction: 0.1}

  quick:
    model: {name: efficientnet_b0, wider: 0.5, stages: [[1, 32, 1, 1, 3], [4, 64, 2, 2, 3], [4, 128, 1, 2, 3]]}
    data: {image_size: 32, crop: shift, shift_pixels: 3, flip: true}
    batch_size: 64
    epochs: 12
    loss: {label_smoothing: 0.1}
    optimizer: {name: adamw, base_rate: 1.0e-2, weight_decay: 0.05}
    schedule: {name: polynomial, warmup_fraction: 0.15}

  tiny:
    model: {name: efficientnet_b0, wider: 0.125, stages: [[2, 64, 1, 2, 3]], dropout: 0}
    data: {image_size: 16, crop: shift, shift_pixels: 1, flip: true, synthetic_examples: 64}
    batch_size: 12
    steps: 5
    optimizer: {name: sgd, base_rate: 0.01, weight_decay: 1.0e-4}
