presets: [densenet121, densenet161, densenet169]
tasks: {classification: image_classification, features: image_features}

recipes:
  reference:
    model: {name: densenet121}
    data: {image_size: 224, crop: resized, crop_area: [0.08, 1], flip: true, eval_crop: 0.875}
    batch_size: 256
    epochs: 90
    small_data: {most_epochs: 300}
    eval_epochs: 1
    # The exponent gives the published rate of 0.28 at a batch of 1,024. Keras's L2 of 1e-4 is a decay of twice that.
    optimizer: {name: sgd, nesterov: true, base_rate: 0.1, rate_scaling: 0.743, weight_decay: 2.0e-4}
    schedule: {name: step, warmup_epochs: 5, boundaries: [30, 60, 80]}

  # For --weights, such as the file of keras.applications.
  finetune:
    model: {name: densenet121}
    data: {image_size: 224, crop: resized, crop_area: [0.4, 1], flip: true, eval_crop: 0.875}
    batch_size: 32
    epochs: 10
    eval_epochs: 1
    optimizer: {name: adamw, base_rate: 3.0e-4, weight_decay: 0.01}
    schedule: {name: cosine, warmup_fraction: 0.1}

  quick:
    model: {name: densenet121, depths: [1, 3, 4], growth: 16, small_stem: true}
    data: {image_size: 32, crop: shift, shift_pixels: 3, flip: true}
    batch_size: 64
    epochs: 12
    loss: {label_smoothing: 0.1}
    optimizer: {name: adamw, base_rate: 1.0e-2, weight_decay: 0.05}
    schedule: {name: polynomial, warmup_fraction: 0.15}

  tiny:
    model: {name: densenet121, depths: [1, 1], growth: 4, small_stem: true}
    data: {image_size: 16, crop: shift, shift_pixels: 1, flip: true, synthetic_examples: 64}
    batch_size: 12
    steps: 5
    optimizer: {name: sgd, base_rate: 0.01, weight_decay: 1.0e-4}
