presets: [mask_rcnn]
tasks: {detection: detection}

recipes:
  # Give --weights=microsoft/resnet-50.
  reference:
    model: {name: mask_rcnn}
    loss: &loss {kind: sampled, overlaps: [0.3, 0.7], box_weight: 9, box_delta: 0.1111}
    freeze: ["*_bn"]
    batch_size: 32
    eval_batch_size: 1
    epochs: 12
    small_data: {least_steps: 1000, least_batch_size: 4, most_epochs: 300}
    optimizer: {name: sgd, base_rate: 0.04, base_batch_size: 32, rate_scaling: linear, weight_decay: 1.0e-4}
    # The warm-up is 1,000 steps on COCO.
    schedule: {name: step, warmup_epochs: 0.2705, boundaries: [8, 10.67]}

  # Starts from an ImageNet classifier, which stays frozen for the first fifth of the run. --weights takes another.
  finetune:
    model: {name: mask_rcnn, weights: timm/resnet18.a1_in1k, pyramid_width: 128, mask_width: 128, anchor_size: 4}
    data: {size: [512, 512], zoom: [0.8, 1.25]}
    loss: *loss
    regions: {candidates: 1000, samples: 128}
    selection: {proposals: 500}
    eval_batch_size: 1
    freeze: [backbone]
    unfreeze: {at: 0.2, unit: fraction, rate_factor: 0.2, keep_frozen: ["*_bn"]}
    batch_size: 4
    epochs: 12
    small_data: {least_steps: 1000, least_batch_size: 4, most_epochs: 300}
    optimizer: {name: adamw, base_rate: 3.0e-4, weight_decay: 0.01, clip_norm: 10}
    schedule: {name: cosine, warmup_fraction: 0.05}

  # For small pictures, such as those of --dataset=synthetic.
  quick:
    model:
      {name: mask_rcnn, backbone: resnet10, width: 16, pyramid_width: 32, anchor_size: 4, box_width: 128,
       mask_width: 24, mask_depth: 2}
    data: {size: [128, 160]}
    loss: *loss
    regions: {candidates: 100, samples: 48, mask_size: 56}
    selection: {proposal_candidates: 100, proposals: 100, candidates: 200, usual_most: 50}
    batch_size: 4
    steps: 1000
    optimizer: {name: adamw, base_rate: 2.0e-3, weight_decay: 0.01, clip_norm: 10}
    schedule: {name: cosine, warmup_fraction: 0.1}

  # Learns a few photographs by heart, as a check of the whole pipeline. Evaluate on the training data.
  memorise:
    extends: quick
    data: {size: [224, 288], first: 8, flip: false}
    regions: {samples: 64, object_share: 0.35}
    selection: {proposal_candidates: 200, proposals: 200, usual_most: 100}
    batch_size: 2
    steps: 1200

  tiny:
    model:
      {name: mask_rcnn, backbone: resnet10, width: 4, pyramid_width: 8, anchor_size: 2, box_width: 16, mask_width: 4,
       mask_depth: 1, mask_size: 8}
    data: {size: [64, 64], synthetic_examples: 20}
    loss: *loss
    regions: {candidates: 8, samples: 12, mask_size: 16}
    selection: {proposal_candidates: 8, proposals: 12, candidates: 20, usual_most: 5}
    batch_size: 3
    steps: 5
