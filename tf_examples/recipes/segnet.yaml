presets: [segnet]
tasks: {segmentation: segmentation}

recipes:
  # Give keras.applications' VGG16 file as --weights.
  reference:
    model: {name: segnet}
    data: {patch: [320, 640], resize: [320, 640]}
    loss: {kind: ce}
    batch_size: 16
    epochs: 125
    eval_epochs: 5
    small_data: {least_steps: 2000, least_batch_size: 4, most_epochs: 1000}
    # The exponent gives the published rate of 2e-5 on eight cards.
    optimizer: {name: adam, base_rate: 1.0e-5, base_batch_size: 16, rate_scaling: 0.3333}

  # Starts from an ImageNet classifier, which stays frozen for the first fifth of the run. --weights takes another.
  finetune:
    model: {name: segnet, weights: timm/resnet18.a1_in1k, width: 32, decoder_activation: relu}
    data: {patch: [256, 256], holdout: 0.2, flip_axes: [1], zoom: [0.8, 1.25], brightness: 0.2, contrast: 0.2}
    freeze: [backbone]
    unfreeze: {at: 0.2, unit: fraction, rate_factor: 0.2}
    batch_size: 8
    epochs: 40
    small_data: {least_steps: 1000, least_batch_size: 4, most_epochs: 300}
    optimizer: {name: adamw, base_rate: 1.0e-3, weight_decay: 0.01, clip_norm: 10}
    schedule: {name: cosine, warmup_fraction: 0.05}

  quick:
    model: {name: segnet, width: 16, stages: 3, batch_norm: true, decoder_activation: relu}
    data: {patch: [120, 160], resize: [120, 160], flip_axes: [1], zoom: [1, 1.3], brightness: 0.2, contrast: 0.3}
    loss: {kind: dice+ce}
    batch_size: 4
    steps: 800
    optimizer: {name: adamw, base_rate: 3.0e-3, weight_decay: 0.05}
    schedule: {name: polynomial, warmup_fraction: 0.1}

  tiny:
    model: {name: segnet, width: 4, stages: 2, batch_norm: true}
    # Recorded curves rest on this recipe, and on pixels that are not rounded.
    data: {patch: [16, 24], resize: [16, 24], holdout: 0.2, flip_axes: [1], round_pixels: false}
    loss: {kind: ce}
    batch_size: 5
    steps: 5
    optimizer: {name: adam, base_rate: 1.0e-3}
