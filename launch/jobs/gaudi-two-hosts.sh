#!/bin/bash
# ResNet-50 with LARS on two Gaudi servers, over ssh. Arguments go to `launch`; try --dry_run first.
#
#   HOSTS=first:8,second:8 launch/jobs/gaudi-two-hosts.sh --ssh_port=3022 --interface=eth0
exec tf-examples launch --np=16 --hosts="${HOSTS:?name the hosts, such as first:8,second:8}" --max_restarts=2 "$@" -- \
  train --model=resnet50 --recipe=lars_4096 --device=hpu --strategy=horovod --dtype=bf16 \
  --data_dir="${DATA_DIR:-/data/imagenet}"
