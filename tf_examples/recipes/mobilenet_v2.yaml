presets: [mobilenet_v2]
tasks: {classification: image_classification, features: image_features}

recipes:
  reference:
    model: {name: mobilenet_v2, momentum: 0.997}
    data: {image_size: 224, crop: resized, flip: true, eval_crop: 0.875}
    augment: {brightness: 0.125, saturation: 0.5}
    loss: {label_smoothing: 0.1}
    batch_size: 96
    # TF-slim's 5.5 million steps of 96 images.
    epochs: 412
    # Batch norm's averages, at this momentum, need a few thousand steps.
    small_data: {least_steps: 4000, most_epochs: 2000}
    eval_epochs: 1
    ema_decay: 0.9999
    optimizer: {name: rmsprop, epsilon: 1.0, base_rate: 0.045, base_batch_size: 96, rate_scaling: linear, weight_decay: 4.0e-5}
    schedule: {name: exponential, period: 2.5, factor: 0.98}

  # For --weights, such as the file of keras.applications.
  finetune:
    model: {name: mobilenet_v2}
    data: {image_size: 224, crop: resized, crop_area: [0.4, 1], flip: true, eval_crop: 0.875}
    batch_size: 32
    epochs: 10
    eval_epochs: 1
    optimizer: {name: adamw, base_rate: 3.0e-4, weight_decay: 0.01}
    schedule: {name: cosine, warmup_fraction: 0.1}

  quick:
    model:
      {name: mobilenet_v2, stem_stride: 1, last_width: 256, stages: [[1, 16, 1, 2], [4, 24, 1, 1], [4, 40, 2, 2], [4, 64, 1, 2]]}
    data: {image_size: 32, crop: shift, shift_pixels: 3, flip: true}
    batch_size: 64
    epochs: 14
    loss: {label_smoothing: 0.1}
    optimizer: {name: adamw, base_rate: 1.0e-2, weight_decay: 0.05}
    schedule: {name: polynomial, warmup_fraction: 0.15}

  tiny:
    model: {name: mobilenet_v2, stages: [[1, 8, 1, 1], [2, 8, 2, 2]], last_width: 32, dropout: 0}
    data: {image_size: 16, crop: shift, shift_pixels: 1, flip: true, synthetic_examples: 64}
    batch_size: 12
    steps: 5
    optimizer: {name: sgd, base_rate: 0.01, weight_decay: 1.0e-4}
