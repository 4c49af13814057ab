presets: [ssd]
tasks: {detection: detection}

recipes:
  # Give a ResNet-34 as --weights.
  reference:
    model: {name: ssd}
    data: {stretch: true, ssd_crop: true, colour: 1}
    loss: &loss {kind: mined, box_weight: 1, box_delta: 1}
    selection: {usual_most: 200}
    batch_size: 128
    # MLPerf trains on past its second drop, until it reaches its target.
    epochs: 60
    small_data: {least_steps: 1000, least_batch_size: 4, most_epochs: 300}
    optimizer: {name: sgd, base_rate: 3.0e-3, base_batch_size: 32, rate_scaling: linear, weight_decay: 5.0e-4}
    schedule: {name: step, warmup_epochs: 5, boundaries: [40, 50]}

  # Starts from an ImageNet classifier, which stays frozen for the first fifth of the run. --weights takes another.
  finetune:
    model: {name: ssd, weights: timm/resnet18.a1_in1k}
    data: {stretch: true, zoom: [0.8, 1.25], colour: 0.5}
    loss: *loss
    freeze: [backbone]
    unfreeze: {at: 0.2, unit: fraction, rate_factor: 0.2}
    batch_size: 16
    epochs: 30
    small_data: {least_steps: 1000, least_batch_size: 4, most_epochs: 300}
    optimizer: {name: adamw, base_rate: 1.0e-3, weight_decay: 0.01, clip_norm: 10}
    schedule: {name: cosine, warmup_fraction: 0.05}

  quick:
    model:
      {name: ssd, backbone: resnet10, width: 16, extras: [[32, 64, 2], [32, 64, 2]],
       strides: [8, 16, 32], sizes: [14, 32, 64, 128], widest_ratios: [2, 2, 2]}
    data: {size: [160, 224], zoom: [0.8, 1.25], flip_vertically: true}
    loss: *loss
    selection: {candidates: 400}
    batch_size: 8
    steps: 500
    optimizer: {name: adamw, base_rate: 4.0e-3, weight_decay: 0.05, clip_norm: 10}
    schedule: {name: cosine, warmup_fraction: 0.1}

  tiny:
    model:
      {name: ssd, backbone: resnet10, width: 4, extras: [[4, 8, 2]], strides: [8, 16], sizes: [8, 16, 32],
       widest_ratios: [2, 2]}
    data: {size: [32, 48], stretch: true, ssd_crop: true, colour: 1, synthetic_examples: 20}
    loss: *loss
    selection: {candidates: 20, usual_most: 5}
    batch_size: 3
    steps: 5
