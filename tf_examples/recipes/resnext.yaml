presets: [resnext50, resnext101, resnext11]
tasks: {classification: image_classification, features: image_features}

recipes:
  reference:
    model: {name: resnext101}
    data: {image_size: 224, crop: resized, crop_area: [0.08, 1], flip: true, eval_crop: 0.875}
    loss: {label_smoothing: 0.1}
    batch_size: 128
    epochs: 90
    small_data: {most_epochs: 300}
    eval_epochs: 1
    optimizer: {name: sgd, momentum: 0.875, base_rate: 0.256, rate_scaling: linear, weight_decay: 6.103515625e-05}
    schedule: {name: cosine, warmup_epochs: 8}

  mixup:
    extends: reference
    augment: {mixup: 0.2}
    epochs: 250

  # For --weights, such as one of timm's.
  finetune:
    model: {name: resnext50}
    data: {image_size: 224, crop: resized, crop_area: [0.4, 1], flip: true, eval_crop: 0.875}
    batch_size: 32
    epochs: 10
    eval_epochs: 1
    optimizer: {name: adamw, base_rate: 3.0e-4, weight_decay: 0.01}
    schedule: {name: cosine, warmup_fraction: 0.1}

  quick:
    model: {name: resnext11, width: 8}
    data: {image_size: 32, crop: shift, shift_pixels: 3, flip: true}
    batch_size: 64
    epochs: 14
    loss: {label_smoothing: 0.1}
    optimizer: {name: adamw, base_rate: 1.0e-2, weight_decay: 0.05}
    schedule: {name: polynomial, warmup_fraction: 0.15}

  tiny:
    model: {name: resnext11, width: 4}
    data: {image_size: 16, crop: shift, shift_pixels: 1, flip: true, synthetic_examples: 64}
    batch_size: 12
    steps: 5
    optimizer: {name: sgd, base_rate: 0.01, weight_decay: 1.0e-4}
