format_version: 2
family: resnet
task: classification
model:
  name: resnet8
  weights: null
  width: 4
data:
  dir: null
  dataset: digits
  train: null
  eval: null
  labels: null
  holdout: 0.1
  split_seed: 0
  fold: null
  folds: 5
  selection_holdout: 0.1
  separate_duplicates: true
  score_trained: false
  image_size: 16
  num_classes: null
  first_label: 1
  skip_bad: false
  synthetic_examples: 64
  pixel_range: auto
  layout: auto
  image_dir: null
  image_column: null
  label: null
  label_kind: auto
  decimal: null
  crop: shift
  flip: true
  shift_pixels: 1
  crop_area:
  - 0.05
  - 1.0
  crop_aspect:
  - 0.75
  - 1.33
  eval_crop: 1.0
  eval_stretch: false
  interpolation: bilinear
  antialias: true
optimizer:
  name: sgd
  learning_rate: 0.1
  base_rate: 0.01
  base_batch_size: 256
  rate_scaling: none
  layer_decay: 1.0
  weight_decay: 0.0001
  decay_vectors: false
  clip_norm: null
  momentum: 0.9
  nesterov: false
schedule:
  name: constant
  warmup_steps: null
  warmup_epochs: null
  warmup_fraction: 0.0
  warmup_start_rate: 0.0
task_class: null
batch_size: 12
batch_per_replica: false
accumulation_steps: 1
micro_batch_size: null
eval_batch_size: null
epochs: null
steps: 300
max_steps_per_epoch: null
small_data: null
as_written: false
seed: 0
dtype: fp32
loss_scale:
  initial: 32768.0
  growth_steps: 2000
max_skipped_steps: 10
max_skipped_share: 0.01
allow_non_finite_data: false
sync_batch_norm: null
ema_decay: 0.0
freeze: []
parts: {}
log_steps: 100
loggers:
- tensorboard
logging: {}
eval_steps: null
eval_epochs: null
checkpoint_steps: null
checkpoint_minutes: 10.0
keep_checkpoints: 3
best_metric: null
best_mode: null
patience: null
augment:
  rotation: 0.0
  brightness: 0.0
  saturation: 0.0
  rand_augment: 0
  magnitude: 9.0
  mixup: 0.0
  cutmix: 0.0
loss:
  label_smoothing: 0.0
per_class_accuracy: false
top_k: 5
run:
  first_step: 0
  total_steps: 300
  train_examples: 1438
  steps_per_epoch: 119.83333333333333
  peak_rate: 0.1
  device: cpu
  strategy: single
  replicas: 1
  per_device_batch_size: null
  synchronized_batch_norm: false
  jit: false
  deterministic: false
  plugins: []
  versions:
    tf-examples: 0.2.0
    tensorflow: 2.22.1
    keras: 3.16.0
