presets: [unet_industrial]
tasks: {segmentation: segmentation}

recipes:
  # One DAGM class: --data_dir names its folder.
  reference:
    model: {name: unet_industrial}
    data: {patch: [512, 512], skip_empty: true, flip_axes: [0, 1], transpose: true}
    loss: {kind: adaptive}
    batch_size: 16
    # As published: each of eight cards normalises over its own two pictures.
    sync_batch_norm: false
    steps: 2500
    optimizer: {name: rmsprop, centered: true, momentum: 0.8, epsilon: 1.0e-10, base_rate: 1.0e-4, weight_decay: 1.0e-5}
    schedule: {name: exponential, unit: steps, period: 500, factor: 0.8}
  original:
    extends: reference
    model: {width: 64, down: [128, 256, 512], bottom: 1024, narrowing: 1}

  # Starts from an ImageNet classifier, which stays frozen for the first fifth of the run. --weights takes another.
  finetune:
    model: {name: unet_industrial, weights: timm/resnet18.a1_in1k, width: 16, bottom: 128, batch_norm: true}
    data: {patch: [256, 256], holdout: 0.2, foreground_share: 0.5, flip_axes: [0, 1], brightness: 0.1, contrast: 0.2}
    freeze: [backbone]
    unfreeze: {at: 0.2, unit: fraction, rate_factor: 0.2}
    batch_size: 8
    epochs: 40
    small_data: {least_steps: 1000, least_batch_size: 4, most_epochs: 300}
    optimizer: {name: adamw, base_rate: 1.0e-3, weight_decay: 0.01, clip_norm: 10}
    schedule: {name: cosine, warmup_fraction: 0.05}

  quick:
    model: {name: unet_industrial, width: 8, down: [16, 32, 32, 48], bottom: 64, local_contrast: 5}
    data:
      {patch: [96, 160], resize: [96, 160], margin: 0, holdout: 0.2, flip_axes: [0, 1], zoom: [0.9, 1.2], brightness: 0.1,
       contrast: 0.3}
    loss: {kind: ce, foreground_weight: 8}
    batch_size: 8
    steps: 2000
    ema_decay: 0.99
    optimizer: {name: adamw, base_rate: 1.0e-3, weight_decay: 0.1, clip_norm: 1.0}
    schedule: {name: polynomial, warmup_fraction: 0.1}

  tiny:
    model: {name: unet_industrial, width: 4, down: [8], bottom: 8}
    # Recorded curves rest on this recipe, and on pixels that are not rounded.
    data: {patch: [16, 16], scale: 0.5, holdout: 0.2, foreground_share: 0.5, transpose: true, round_pixels: false}
    loss: {kind: adaptive}
    batch_size: 5
    steps: 5
    optimizer: {name: adam, base_rate: 1.0e-3}
