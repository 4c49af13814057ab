# The settings of particleflow's CLIC benchmark, in that project's format, for `tf-examples mlpf`.
dataset: {target_particles: gen, num_input_features: 17, enable_tfds_caching: yes}
train_test_datasets:
  physical: {batch_per_gpu: 50, event_pad_size: 512, datasets: [clic_edm_ttbar_pf]}
datasets:
  clic_edm_ttbar_pf: {version: 1.5.0}
validation_dataset: clic_edm_ttbar_pf
validation_num_events: 2000
do_checkpoint_callback: no
do_validation_callback: no
evaluation_datasets:
  clic_edm_ttbar_pf: {batch_size: 50, num_events: -1}
evaluation_jet_algo: ee_genkt_algorithm

setup: {lr: 0.0005, lr_schedule: cosinedecay, optimizer: adam, num_epochs: 11, dtype: float32, use_normalizer: no}

loss:
  classification_loss_coef: 200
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
