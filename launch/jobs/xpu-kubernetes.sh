#!/bin/bash
# ResNet-50 on four Intel GPUs of one Kubernetes node, with claims named imagenet and runs. Arguments go to `launch`.
#
#   IMAGE=registry.example.com/tf-examples:xpu launch/jobs/xpu-kubernetes.sh --dry_run
exec tf-examples launch --via=kubernetes --np=4 --image="${IMAGE:?name the image}" \
  --cpu=32 --memory=128Gi \
  --volume=imagenet:/data:ro --volume=runs:/runs --workdir=/runs "$@" -- \
  train --model=resnet50 --device=xpu --strategy=horovod --dtype=bf16 --per_device_batch_size=256 --data_dir=/data
