# The CLIC and CLD jobs of particleflow 3, in that project's format, for `tf-examples mlpf --spec-file`.
project:
  storage_root: data

productions:
  clic: {workspace_dir: "${project.storage_root}/clic"}
  cld: {workspace_dir: "${project.storage_root}/cld"}

models:
  defaults:
    gpus: 1
    dtype: bfloat16
    optimizer: adamw
    lr: 0.0005
    lr_schedule: cosinedecay
    num_steps: 100000
    val_freq: 10000
    checkpoint_freq: 10000
    gpu_batch_multiplier: 1024
    ntest: 100
    architecture:
      type: attention
      attention: {num_convs: 3, num_heads: 16, head_dim: 16}

  pyg-clic-v1:
    dataset: clic
    test_datasets: &clic
      - {name: clic_edm_ttbar_pf, version: 3.2.0, splits: &all [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}
      - {name: clic_edm_ww_fullhad_pf, version: 3.2.0, splits: *all}
      - {name: clic_edm_qq_pf, version: 3.2.0, splits: *all}
    train_datasets: {physical: {batch_size: 1, samples: *clic}}
    validation_datasets: {physical: {batch_size: 1, samples: *clic}}

  pyg-cld-v1:
    dataset: cld
    test_datasets: &cld
      - {name: cld_edm_ttbar_pf, version: 3.2.0, splits: *all}
      - {name: cld_edm_ww_fullhad_pf, version: 3.2.0, splits: *all}
      - {name: cld_edm_qq_pf, version: 3.2.0, splits: *all}
    train_datasets: {physical: {batch_size: 1, samples: *cld}}
    validation_datasets: {physical: {batch_size: 1, samples: *cld}}
