presets: [cyclegan]
tasks: {translation: image_translation}

recipes:
  reference:
    model: {name: cyclegan}
    batch_size: 2
    epochs: 200
    small_data: {least_steps: 4000, least_batch_size: 2, most_epochs: 1000}
    eval_epochs: 10
    optimizer: {name: adam, beta_1: 0.5, base_rate: 4.0e-4, base_batch_size: 2, rate_scaling: sqrt}
    schedule: &schedule {name: cosine, warmup_epochs: 25, decay_start: 100}
    parts:
      discriminators:
        optimizer: {name: adam, beta_1: 0.5, base_rate: 2.0e-4, base_batch_size: 2, rate_scaling: sqrt}
        schedule: *schedule

  quick:
    model: {name: cyclegan, width: 16, blocks: 2, halvings: 2, pool_size: 16, shortcut: true}
    data: {image_size: 64, jitter: 16}
    loss: {cycle: 3, identity: 0}
    batch_size: 2
    steps: 4000
    optimizer: {name: adam, beta_1: 0.5, base_rate: 1.0e-3}
    schedule: {name: polynomial, unit: fraction, decay_start: 0.5}

  tiny:
    model: {name: cyclegan, width: 4, blocks: 1, halvings: 1, pool_size: 4}
    # Recorded curves rest on this recipe, and on pixels that are not rounded.
    data: {image_size: 16, jitter: 2, round_pixels: false}
    batch_size: 3
    steps: 5
    optimizer: {name: adam, base_rate: 1.0e-3}
