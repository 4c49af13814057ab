# The settings of particleflow 1.6's published CLIC network, in that project's format, for `tf-examples mlpf`.
dataset: {target_particles: gen, num_input_features: 17}
train_test_datasets:
  physical: {batch_per_gpu: 50, event_pad_size: -1, datasets: [clic_edm_ttbar_pf, clic_edm_qq_pf]}
datasets:
  clic_edm_ttbar_pf: &version {version: 1.5.0}
  clic_edm_qq_pf: *version
  clic_edm_ttbar_pu10_pf: *version
  clic_edm_zh_tautau_pf: *version
  clic_edm_ww_fullhad_pf: *version
validation_dataset: clic_edm_ttbar_pf
validation_batch_size: 100
validation_num_events: 2000
evaluation_datasets:
  clic_edm_qq_pf: &all_events {batch_size: 50, num_events: -1}
  clic_edm_ttbar_pf: *all_events
  clic_edm_ttbar_pu10_pf: *all_events
  clic_edm_zh_tautau_pf: *all_events
  clic_edm_ww_fullhad_pf: *all_events
evaluation_jet_algo: ee_genkt_algorithm

callbacks:
  plot_freq: 1
  tensorboard: {dump_history: yes, hist_freq: 1}
hypertune:
  algorithm: hyperband
  hyperband: {objective: val_loss, max_epochs: 10, factor: 3}
raytune:
  sched: asha
  asha: {max_t: 200, reduction_factor: 4, grace_period: 10}

setup: {lr: 0.001, lr_schedule: cosinedecay, optimizer: adam, num_epochs: 150, dtype: float32, use_normalizer: no}

loss:
  classification_loss_coef: 100
  cls_loss: {type: SigmoidFocalCrossEntropy, gamma: 2}
  charge_loss_coef: 1
  pt_loss_coef: 10
  pt_loss: &huber {type: Huber}
  eta_loss_coef: 10
  eta_loss: *huber
  sin_phi_loss_coef: 10
  sin_phi_loss: *huber
  cos_phi_loss_coef: 10
  cos_phi_loss: *huber
  energy_loss_coef: 10
  energy_loss: *huber

parameters:
  model: gnn_dense
  node_encoding_hidden_dim: 256
  num_graph_layers_id: 6
  num_graph_layers_reg: 6
  combined_graph_layer:
    bin_size: 256
    max_num_bins: 200
    layernorm: yes
    ffn_dist_num_layers: 3
    ffn_dist_hidden_dim: 64
    distance_dim: 128
    dist_activation: elu
    num_node_messages: 2
    kernel: {type: NodePairGaussianKernel, dist_mult: 0.1}
    node_message: {type: GHConvDense, output_dim: 256}
  output_decoding:
    layernorm: yes
    dropout: 0.1
    id_hidden_dim: 128
    id_num_layers: 1
    charge_hidden_dim: 128
    charge_num_layers: 1
    pt_hidden_dim: 128
    pt_num_layers: 1
    eta_hidden_dim: 128
    eta_num_layers: 1
    phi_hidden_dim: 128
    phi_num_layers: 1
    energy_hidden_dim: 128
    energy_num_layers: 1
