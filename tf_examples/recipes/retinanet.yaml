presets: [retinanet]
tasks: {detection: detection}

recipes:
  # Give --weights=microsoft/resnet-50.
  reference:
    model: {name: retinanet}
    data: {zoom: [0.8, 1.2]}
    selection: {candidates: 5000}
    sync_batch_norm: true
    batch_size: 64
    eval_batch_size: 2
    epochs: 18
    small_data: {least_steps: 1000, least_batch_size: 4, most_epochs: 300}
    optimizer: {name: sgd, base_rate: 0.08, base_batch_size: 64, rate_scaling: linear, weight_decay: 1.0e-4}
    # The warm-up is 500 steps on COCO.
    schedule: {name: step, warmup_epochs: 0.2705, boundaries: [14.25, 16.75]}

  # Starts from an ImageNet classifier, which stays frozen for the first fifth of the run. --weights takes another.
  finetune:
    model: {name: retinanet, weights: timm/resnet18.a1_in1k, pyramid_width: 128, head_depth: 2, anchor_size: 3}
    data: {size: [512, 512], zoom: [0.8, 1.25]}
    freeze: [backbone]
    unfreeze: {at: 0.2, unit: fraction, rate_factor: 0.2}
    batch_size: 8
    epochs: 24
    small_data: {least_steps: 1000, least_batch_size: 4, most_epochs: 300}
    optimizer: {name: adamw, base_rate: 1.0e-3, weight_decay: 0.01, clip_norm: 10}
    schedule: {name: cosine, warmup_fraction: 0.05}

  quick:
    model: {name: retinanet, backbone: resnet10, width: 16, top_level: 4, pyramid_width: 32, head_depth: 1, anchor_size: 2.5}
    data: {size: [160, 224], zoom: [0.8, 1.25], flip_vertically: true}
    selection: {candidates: 400}
    batch_size: 8
    steps: 500
    optimizer: {name: adamw, base_rate: 6.0e-3, weight_decay: 0.05, clip_norm: 10}
    schedule: {name: cosine, warmup_fraction: 0.1}

  tiny:
    model: {name: retinanet, backbone: resnet10, width: 4, top_level: 4, pyramid_width: 8, head_depth: 1, anchor_size: 1}
    data: {size: [32, 48], zoom: [0.8, 1.2], synthetic_examples: 20}
    selection: {candidates: 20, usual_most: 5, least_score: 0.001}
    batch_size: 3
    steps: 5
