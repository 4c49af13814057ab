presets: [resnet18, resnet34, resnet50, resnet101, resnet152, resnet8, resnet20, resnet32, resnet56]
tasks: {classification: image_classification, features: image_features}

recipes:
  # ImageNet with SGD.
  reference:
    model: {name: resnet50}
    data: {image_size: 224, crop: resized, flip: true, eval_crop: 0.875, antialias: false}
    batch_size: 256
    epochs: 90
    small_data: {most_epochs: 300}
    eval_epochs: 1
    optimizer: {name: sgd, base_rate: 0.1, base_batch_size: 256, rate_scaling: linear, weight_decay: 1.0e-4}
    schedule: {name: step, warmup_epochs: 5, boundaries: [30, 60, 80], factor: 0.1}

  # ImageNet with LARS. The published rates follow no rule, so there is one recipe per global batch.
  lars:
    extends: reference
    epochs: 40
    loss: {label_smoothing: 0.1}
    optimizer: {name: lars, base_rate: 2.5, rate_scaling: none}
    schedule: {name: polynomial, warmup_epochs: 3, boundaries: [], power: 2, end_rate: 1.0e-4}
  lars_2048:
    extends: lars
    batch_size: 2048
    optimizer: {base_rate: 9.5}
  lars_4096:
    extends: lars
    batch_size: 4096
    optimizer: {base_rate: 13}
    schedule: {warmup_epochs: 7, decay_end: 41}
  lars_8192:
    extends: lars
    batch_size: 8192
    epochs: 42
    optimizer: {base_rate: 17}
    schedule: {warmup_epochs: 5, decay_end: 43}
  mlperf:
    extends: lars_2048
    epochs: 35
    eval_epochs: 4
    optimizer: {base_rate: 9, weight_decay: 5.0e-5}
    schedule: {decay_end: 36}

  # For --weights, such as microsoft/resnet-50.
  finetune:
    model: {name: resnet50}
    data: {image_size: 224, crop: resized, crop_area: [0.4, 1], flip: true, eval_crop: 0.875}
    batch_size: 32
    epochs: 10
    eval_epochs: 1
    optimizer: {name: adamw, base_rate: 3.0e-4, weight_decay: 0.01}
    schedule: {name: cosine, warmup_fraction: 0.1}

  quick:
    model: {name: resnet8}
    data: {image_size: 32, crop: shift, shift_pixels: 3, flip: true}
    batch_size: 64
    epochs: 20
    eval_epochs: 5
    loss: {label_smoothing: 0.1}
    optimizer:
      {name: sgd, nesterov: true, base_rate: 0.2, base_batch_size: 64, rate_scaling: linear, weight_decay: 5.0e-4}
    schedule: {name: polynomial, warmup_fraction: 0.15}

  # Sized for the 8 x 8 digits.
  demo:
    extends: quick
    data: {image_size: 16, shift_pixels: 1, flip: false}
    epochs: 12
    eval_epochs: 4

  tiny:
    model: {name: resnet8, width: 4}
    data: {image_size: 16, crop: shift, shift_pixels: 1, flip: true, synthetic_examples: 64}
    batch_size: 12
    steps: 5
    optimizer: {name: sgd, base_rate: 0.01, weight_decay: 1.0e-4}
