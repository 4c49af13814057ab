#!/bin/bash
# particleflow's benchmark on 1 to 8 Gaudi cards, as eight Kubernetes Jobs, with claims named datasets and runs.
#
#   IMAGE=registry.example.com/tf-examples:hpu launch/jobs/mlpf-gaudi-sweep.sh --dry_run
exec tf-examples launch --via=kubernetes --np=1,2,3,4,5,6,7,8 --image="${IMAGE:?name the image}" \
  --exclusive --cpu=48 --memory=384Gi --hugepages=8Gi \
  --volume=datasets:/datasets:ro --volume=runs:/runs --workdir=/runs --env=TFDS_DATA_DIR=/datasets "$@" -- \
  mlpf train -g -m -c /opt/tf-examples/parameters/clic-test.yaml --plot-freq 0 --batch-multiplier 2 \
  --ntrain 50000 --ntest 50000 --nepochs 11 --benchmark_dir exp_dir
