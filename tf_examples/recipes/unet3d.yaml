presets: [unet3d]
tasks: {segmentation: segmentation}

recipes:
  reference:
    model: {name: unet3d}
    data: {patch: [128, 128, 128], holdout: 0.2, flip_axes: [0, 1, 2], brightness: 0.1}
    batch_size: 2
    steps: 16000
    optimizer: {name: adam, base_rate: 2.0e-4}

  quick:
    model: {name: unet3d, widths: [16, 32, 64]}
    data: {patch: [32, 48, 32], holdout: 0.2, flip_axes: [0], brightness: 0.1, contrast: 0.2}
    batch_size: 2
    steps: 250
    optimizer: {name: adamw, base_rate: 5.0e-3, weight_decay: 0.01}
    schedule: {name: polynomial, warmup_fraction: 0.1}

  tiny:
    model: {name: unet3d, widths: [4, 8]}
    data: {patch: [8, 8, 8], holdout: 0.2, flip_axes: [0, 2]}
    batch_size: 3
    steps: 5
    optimizer: {name: adam, base_rate: 1.0e-3}
