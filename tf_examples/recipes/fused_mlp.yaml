presets: [fused_mlp]
tasks: {image_fitting: image_fitting, regression: table_regression, classification: table_classification}

recipes:
  # tiny-cuda-nn's image sample. Tables have no published recipe.
  reference:
    model: {name: fused_mlp, network: {n_neurons: 64, n_hidden_layers: 2}}
    by_task:
      image_fitting:
        model:
          encoding: {otype: HashGrid, n_levels: 16, log2_hashmap_size: 15, base_resolution: 16, per_level_scale: 1.5}
        loss: relative_l2
        batch_size: 262144
        steps: 1000
        small_data: {}
        optimizer: {name: adam, base_rate: 1.0e-2, beta_2: 0.99, epsilon: 1.0e-15}
      regression: &table
        batch_size: 256
        epochs: 30
        small_data: {least_batch_size: 32, most_epochs: 200}
        optimizer: {name: adamw, base_rate: 3.0e-3, weight_decay: 0.1}
        schedule: {name: cosine, warmup_fraction: 0.05}
      classification: *table

  quick:
    extends: reference
    epochs: 10
    small_data: null
    by_task:
      image_fitting:
        loss: l2
        batch_size: 32768
        steps: 1000
        schedule: {name: cosine}

  tiny:
    model: {name: fused_mlp, network: {n_neurons: 16, n_hidden_layers: 2}}
    batch_size: 12
    steps: 5
    optimizer: {name: adam, base_rate: 1.0e-2}
    by_task:
      image_fitting:
        model: {encoding: {otype: HashGrid, n_levels: 3, log2_hashmap_size: 6, base_resolution: 4}}
