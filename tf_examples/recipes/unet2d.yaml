presets: [unet2d]
tasks: {segmentation: segmentation}

recipes:
  reference:
    model: {name: unet2d}
    data: {patch: [388, 388], resize: [388, 388], holdout: 0.2, flip_axes: [0, 1], zoom: [1, 1.6], brightness: 0.2}
    batch_size: 8
    steps: 6400
    optimizer: {name: adam, base_rate: 1.0e-4, weight_decay: 5.0e-4}

  # Starts from an ImageNet classifier, which stays frozen for the first fifth of the run. --weights takes another.
  finetune:
    model: {name: unet2d, weights: timm/resnet18.a1_in1k, width: 16, levels: 5, padded: true, batch_norm: true, dropout: 0}
    data: {patch: [256, 256], holdout: 0.2, flip_axes: [1], zoom: [0.8, 1.25], brightness: 0.2, contrast: 0.2}
    freeze: [backbone]
    unfreeze: {at: 0.2, unit: fraction, rate_factor: 0.2}
    batch_size: 8
    epochs: 40
    small_data: {least_steps: 1000, least_batch_size: 4, most_epochs: 300}
    optimizer: {name: adamw, base_rate: 1.0e-3, weight_decay: 0.01, clip_norm: 10}
    schedule: {name: cosine, warmup_fraction: 0.05}

  quick:
    model: {name: unet2d, width: 16, levels: 3, padded: true, batch_norm: true, dropout: 0}
    data: {patch: [96, 96], holdout: 0.2, flip_axes: [0, 1], transpose: true, brightness: 0.2, contrast: 0.2}
    batch_size: 8
    steps: 400
    optimizer: {name: adamw, base_rate: 5.0e-3, weight_decay: 0.01}
    schedule: {name: polynomial, warmup_fraction: 0.1}

  tiny:
    model: {name: unet2d, width: 4, levels: 2, dropout: 0}
    # Recorded curves rest on this recipe, and on pixels that are not rounded.
    data: {patch: [32, 32], holdout: 0.2, flip_axes: [0, 1], zoom: [0.8, 1.2], round_pixels: false}
    batch_size: 5
    steps: 5
    optimizer: {name: adam, base_rate: 1.0e-3}
