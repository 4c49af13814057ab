presets: [googlenet]
tasks: {classification: image_classification, features: image_features}
training_arguments: [auxiliary_weight]

recipes:
  # The paper states no rate, batch, weight decay or length. Those are from Caffe's replication of it.
  reference:
    model: {name: googlenet, auxiliary_weight: 0.3}
    data: {image_size: 224, crop: resized, crop_area: [0.08, 1], flip: true, eval_crop: 0.875}
    augment: {brightness: 0.125, saturation: 0.5}
    batch_size: 32
    epochs: 250
    small_data: {most_epochs: 300}
    eval_epochs: 1
    # The paper's Polyak averaging.
    ema_decay: 0.9999
    optimizer: {name: sgd, base_rate: 0.01, base_batch_size: 32, rate_scaling: sqrt, weight_decay: 2.0e-4}
    schedule: {name: exponential, period: 8, factor: 0.96}

  quick:
    model:
      name: googlenet
      auxiliary_weight: 0.3
      alpha: 0.25
      depths: [1, 3, 1]
      small_stem: true
      batch_norm: true
      dropout: 0.1
      auxiliary_dropout: 0.3
    data: {image_size: 32, crop: shift, shift_pixels: 3, flip: true}
    batch_size: 64
    epochs: 12
    loss: {label_smoothing: 0.1}
    optimizer: {name: adamw, base_rate: 1.0e-2, weight_decay: 0.05}
    schedule: {name: polynomial, warmup_fraction: 0.15}

  tiny:
    model:
      {name: googlenet, auxiliary_weight: 0.3, alpha: 0.0625, depths: [1, 1, 1], small_stem: true, dropout: 0, auxiliary_dropout: 0}
    data: {image_size: 16, crop: shift, shift_pixels: 1, flip: true, synthetic_examples: 64}
    batch_size: 12
    steps: 5
    optimizer: {name: sgd, base_rate: 0.01, weight_decay: 1.0e-4}
