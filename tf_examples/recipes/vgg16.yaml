presets: [vgg16]
tasks: {classification: image_classification, features: image_features}

recipes:
  # The paper's 74 epochs. It lowered the rate three times, when validation stalled; here the drops are fixed.
  reference:
    model: {name: vgg16}
    data: {image_size: 224, crop: resized, crop_area: [0.19, 0.77], crop_aspect: [1, 1], flip: true, eval_crop: 0.875}
    batch_size: 256
    epochs: 74
    small_data: {most_epochs: 300}
    eval_epochs: 1
    # Pixels are not scaled, so the first gradients from He's initialisation are large.
    optimizer: {name: sgd, base_rate: 0.01, base_batch_size: 256, rate_scaling: linear, weight_decay: 5.0e-4, clip_norm: 5}
    schedule: {name: step, boundaries: [30, 50, 65]}

  # For --weights, such as the file of keras.applications.
  finetune:
    model: {name: vgg16}
    data: {image_size: 224, crop: resized, crop_area: [0.4, 1], flip: true, eval_crop: 0.875}
    batch_size: 32
    epochs: 10
    eval_epochs: 1
    optimizer: {name: adamw, base_rate: 3.0e-5, weight_decay: 0.01}
    schedule: {name: cosine, warmup_fraction: 0.1}

  quick:
    model: {name: vgg16, stages: 3, width: 16, hidden: 128, batch_norm: true, dropout: 0.1}
    data: {image_size: 32, crop: shift, shift_pixels: 3, flip: true}
    batch_size: 64
    epochs: 12
    loss: {label_smoothing: 0.1}
    optimizer: {name: adamw, base_rate: 3.0e-3, weight_decay: 0.05}
    schedule: {name: polynomial, warmup_fraction: 0.15}

  tiny:
    model: {name: vgg16, stages: 1, width: 4, hidden: 16, batch_norm: true, dropout: 0}
    data: {image_size: 16, crop: shift, shift_pixels: 1, flip: true, synthetic_examples: 64}
    batch_size: 12
    steps: 5
    optimizer: {name: sgd, base_rate: 0.01, weight_decay: 1.0e-4}
