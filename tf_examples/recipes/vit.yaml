presets: [vit_b16, vit_b32, vit_l16, vit_l32]
tasks: {classification: image_classification, features: image_features}

recipes:
  reference:
    # Fine-tuning: give --weights, such as google/vit-base-patch16-224.
    model: {name: vit_b16, dropout: 0.1}
    data: {image_size: 384, crop: resized, crop_area: [0.6, 1], flip: true}
    augment: {rotation: 15, brightness: 0.125, saturation: 0.5}
    batch_size: 256
    micro_batch_size: 32
    epochs: 10
    small_data: {least_batch_size: 32, most_epochs: 100}
    eval_epochs: 1
    optimizer: {name: sgd, base_rate: 0.06, clip_norm: 1.0}
    # The warm-up is 1,000 steps on ImageNet.
    schedule: {name: cosine, warmup_epochs: 0.19982}

  # For a small data set of your own.
  finetune:
    model: {name: vit_b16}
    data: {image_size: 224, crop: resized, crop_area: [0.4, 1], flip: true}
    batch_size: 32
    epochs: 5
    eval_epochs: 1
    optimizer: {name: adamw, base_rate: 5.0e-5, weight_decay: 0.01, clip_norm: 1.0}
    schedule: {name: cosine, warmup_fraction: 0.1}

  quick:
    model: {name: vit_b16, patch: 8, width: 128, depth: 4, heads: 4, hidden: 256}
    data: {image_size: 32, crop: shift, shift_pixels: 3, flip: true}
    batch_size: 64
    epochs: 25
    loss: {label_smoothing: 0.1}
    optimizer: {name: adamw, base_rate: 1.5e-3, weight_decay: 0.1}
    schedule: {name: polynomial, warmup_fraction: 0.15}

  tiny:
    model: {name: vit_b16, patch: 8, width: 16, depth: 1, heads: 2}
    data: {image_size: 16, crop: shift, shift_pixels: 1, flip: true, synthetic_examples: 64}
    batch_size: 12
    steps: 5
    optimizer: {name: sgd, base_rate: 0.01, weight_decay: 1.0e-4}
