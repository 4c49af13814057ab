presets: [mlpf_gnn_dense, mlpf_transformer, mlpf_attention]
tasks: {particle_flow: particle_flow}
training_arguments: [schema, heads.momentum]
preset_arguments: {mlpf_gnn_dense: [scale_inputs, geometry], mlpf_attention: [scale_inputs, geometry]}
preset_recipes:
  mlpf_attention:
    reference: attention_clic
    clic: attention_clic
    cld: attention_cld
    cms: attention_cms
    clic_hits: attention_clic_hits
    cld_hits: attention_cld_hits
    quick: attention_quick
    tiny: attention_tiny

recipes:
  # particleflow's v1.6 settings for each detector.
  clic:
    model: {name: mlpf_gnn_dense}
    data: {max_batch_elements: 25600}
    loss: {class_weight: 100}
    batch_size: 50
    epochs: 150
    eval_epochs: 1
    optimizer: {name: adam, base_rate: 1.0e-3, epsilon: 1.0e-7}
    schedule: {name: cosine}
  clic_hits:
    extends: clic
    model: {schema: clic_hits, width: 512, distance_widths: [128, 128, 128], scale_inputs: true, heads: {widths: [256, 128]}}
    data: {max_batch_elements: 15360}
    epochs: 20
    optimizer: {base_rate: 5.0e-4}
  cms:
    extends: clic
    model:
      schema: cms
      width: 512
      id_blocks: 3
      regression_blocks: 3
      distance_widths: [128, 128, 128]
      scale_inputs: true
      graph: {bin_size: 640}
      heads:
        momentum: pt_correction
        widths: {id: [512, 256, 128], pt: [512, 256], energy: [512, 256], charge: [256, 128], eta: [256, 128], phi: [256, 128]}
    data: {max_batch_elements: 38400}
    loss:
      pt: &log {weight: 1, kind: squared_log}
      energy: *log
      eta: &angle {weight: 1, delta: 0.1}
      sin_phi: *angle
      cos_phi: *angle
    jet_algorithm: antikt
    epochs: 50
    optimizer: {base_rate: 1.0e-4}
    schedule: {name: constant}
  delphes:
    extends: clic
    model:
      schema: delphes
      width: 512
      id_blocks: 3
      regression_blocks: 3
      distance_widths: [128, 128]
      distance_activation: linear
      layer_norm: false
      scale_inputs: true
      graph: {bin_size: 640, max_bins: 100, messages: 1, normalize_degrees: true}
      heads:
        dropout: 0
        widths: {id: [256, 128, 64, 32], charge: [256, 128], pt: &three [256, 128, 64], energy: *three, eta: *three, phi: *three}
    loss:
      class_weight: 1
      pt: {weight: 1}
      energy: {weight: 1}
      eta: *angle
      sin_phi: *angle
      cos_phi: *angle
    jet_algorithm: antikt
    batch_size: 5
    epochs: 50
    optimizer: {base_rate: 1.0e-5}
    # The period is in steps and the length in epochs, so the one is no share of the other.
    as_written: true
    schedule: {name: exponential, unit: steps, period: 10000, factor: 0.99}
  transformer:
    extends: clic
    model: {name: mlpf_transformer}

  # The CLIC network, with scaled inputs and momentum as a correction to the measured one.
  reference:
    extends: clic
    model: {scale_inputs: true, heads: {momentum: relative}}
    small_data: {least_steps: 2000, least_batch_size: 4, most_epochs: 1000}

  quick:
    model:
      name: mlpf_gnn_dense
      width: 64
      id_blocks: 2
      regression_blocks: 0
      distance_widths: [32, 8]
      scale_inputs: true
      geometry: true
      heads: {widths: [64], dropout: 0, momentum: relative}
    data: {train_events: 20000, eval_events: 2000, max_batch_elements: 25600}
    loss:
      {class_weight: 20, class_by_pt: true, focal_gamma: 0, focal_alpha: 0.5, charge_weight: 0.3,
       event: gen_jet_logcosh, event_weight: 200, existence: hard}
    batch_size: 16
    epochs: 3
    optimizer: {name: adamw, base_rate: 4.0e-3, weight_decay: 0.02, beta_2: 0.99, clip_norm: 10}
    schedule: {name: polynomial, warmup_fraction: 0.03}

  tiny:
    model:
      name: mlpf_gnn_dense
      width: 16
      id_blocks: 1
      regression_blocks: 1
      distance_widths: [8, 4]
      scale_inputs: true
      geometry: true
      graph: {bin_size: 16}
      heads: {widths: [16], dropout: 0, momentum: relative}
    data: {train_events: 48, eval_events: 11, synthetic_elements: 20}
    physics_events: 0
    batch_size: 6
    steps: 5
    optimizer: {name: adam, base_rate: 1.0e-3, clip_norm: 1}

  # The attention network, with the settings of particleflow's version 3. A batch is what one of its cards takes.
  attention_clic:
    model: {name: mlpf_attention, schema: clic}
    data: {simulation_version: 3}
    loss: &attention_loss
      presence_weight: 10
      class_weight: 1
      charge_weight: 0
      pt: &log_ratio {weight: 1, kind: squared}
      energy: *log_ratio
      eta: &direction {weight: 0.01, kind: squared}
      sin_phi: *direction
      cos_phi: *direction
    batch_size: 1024
    steps: 100000
    eval_steps: 10000
    checkpoint_steps: 10000
    optimizer: {name: adamw, base_rate: 5.0e-4, weight_decay: 0.01, decay_vectors: true}
    schedule: {name: cosine, end_share: 0.1}
  attention_cld:
    extends: attention_clic
    model: {schema: cld}
  attention_clic_hits:
    extends: attention_clic
    model: {schema: clic_hits_v3}
    batch_size: 16
    optimizer: {base_rate: 1.0e-4}
  attention_cld_hits:
    extends: attention_clic_hits
    model: {schema: cld_hits}
    batch_size: 12
  attention_cms:
    extends: attention_clic
    model: {schema: cms_v3}
    # Upstream takes 64 events without pileup, or 4 with it. This limit is 4 events of 6,400 elements.
    data: {max_batch_elements: 25600}
    batch_size: 64
    optimizer: {base_rate: 4.0e-4}

  attention_quick:
    model: {name: mlpf_attention, width: 32, blocks: 2, task_queries: false, scale_inputs: true, geometry: true}
    data: {train_events: 8000, eval_events: 2000, max_batch_elements: 25600, keep_in_memory: true, simulation_version: 3}
    loss:
      presence_weight: 1
      class_weight: 0.1
      class_by_pt: true
      charge_weight: 0
      pt: {weight: 40, delta: 0.1}
      energy: *log_ratio
      eta: &precise_direction {weight: 3, kind: squared}
      sin_phi: *precise_direction
      cos_phi: *precise_direction
    batch_size: 16
    epochs: 3
    optimizer: {name: adamw, base_rate: 8.0e-3, weight_decay: 0.01, beta_2: 0.99, clip_norm: 10}
    schedule: {name: polynomial, warmup_fraction: 0.03}

  attention_tiny:
    model: {name: mlpf_attention, width: 16, blocks: 2, scale_inputs: true}
    data: {train_events: 48, eval_events: 11, synthetic_elements: 20, simulation_version: 3}
    loss: *attention_loss
    physics_events: 0
    batch_size: 6
    steps: 5
    optimizer: {name: adamw, base_rate: 1.0e-3, weight_decay: 0.01, clip_norm: 1}
