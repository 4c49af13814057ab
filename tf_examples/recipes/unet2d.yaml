presets: [unet2d]
tasks: {segmentation: segmentation}

recipes:
  reference:
    model: {name: unet2d}
    data: {patch: [388, 388], resize: [388, 388], holdout: 0.2, flip_axes: [0, 1], zoom: [1, 1.6], brightness: 0.2}
    batch_size: 8
    steps: 6400
    optimizer: {name: adam, base_rate: 1.0e-4, weight_decay: 5.0e-4}

  quick:
    model: {name: unet2d, width: 16, levels: 3, padded: true, batch_norm: true, dropout: 0}
    data: {patch: [96, 96], holdout: 0.2, flip_axes: [0, 1], transpose: true, brightness: 0.2, contrast: 0.2}
    batch_size: 8
    steps: 400
    optimizer: {name: adamw, base_rate: 5.0e-3, weight_decay: 0.01}
    schedule: {name: polynomial, warmup_fraction: 0.1}

  tiny:
    model: {name: unet2d, width: 4, levels: 2, dropout: 0}
    data: {patch: [32, 32], holdout: 0.2, flip_axes: [0, 1], zoom: [0.8, 1.2]}
    batch_size: 5
    steps: 5
    optimizer: {name: adam, base_rate: 1.0e-3}
