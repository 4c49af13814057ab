#!/bin/bash
# ResNet-50 on two Slurm nodes of four GPUs, for up to three days. Arguments go to `launch`; try --dry_run first.
#
#   launch/jobs/gpu-slurm.sh --sbatch=partition=gpu
exec tf-examples launch --via=slurm --np=8 --nodes=2 --cores=8 --sbatch=time=24:00:00 --max_requeues=2 "$@" -- \
  train --model=resnet50 --device=gpu --dtype=fp16 --per_device_batch_size=128 --data_dir="${DATA_DIR:-/data/imagenet}"
