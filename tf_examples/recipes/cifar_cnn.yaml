presets: [cifar_cnn]
tasks: {classification: image_classification, features: image_features}

recipes:
  # DeepSpeed's CIFAR-10 example. Its default precision is --dtype=fp16.
  reference:
    model: {name: cifar_cnn}
    data: {image_size: 32}
    per_class_accuracy: true
    batch_size: 16
    epochs: 30
    small_data: {most_epochs: 300}
    optimizer: {name: adamw, base_rate: 1.0e-3, beta_1: 0.8, weight_decay: 3.0e-7, decay_vectors: true, clip_norm: 1.0}
    # The warm-up is 1,000 steps on CIFAR-10.
    schedule: {name: constant, warmup_epochs: 0.32}
    loss_scale: {initial: 32768, growth_steps: 500}

  # DeepSpeed's run_ds_moe.sh and run_ds_prmoe.sh. They leave the balance loss out, which is model.balance_weight=0.
  moe:
    extends: reference
    model: {num_experts: [2], gate_noise: rsample}

  residual_moe:
    extends: moe
    model: {num_experts: [2, 4], residual: true}

  quick:
    extends: reference
    data: {flip: true}
    batch_size: 64
    epochs: 15
    small_data: null
    optimizer: {base_rate: 3.0e-3, beta_1: 0.9, weight_decay: 0.05, decay_vectors: false}
    schedule: {name: cosine, warmup_fraction: 0.1}

  tiny:
    model: {name: cifar_cnn}
    data: {image_size: 32, crop: shift, shift_pixels: 2, flip: true, synthetic_examples: 64}
    per_class_accuracy: true
    batch_size: 12
    steps: 5
    optimizer: {name: sgd, base_rate: 0.01, weight_decay: 1.0e-4}
