resnet:
  command: train --model=resnet --recipe=quick --data_dir={samples}/cifar10
  at_least: {accuracy: 0.70}
  minutes: 10
resnet_horovod:
  command: launch --np=2 --via=mpirun -- train --model=resnet --recipe=quick --data_dir={samples}/cifar10 --strategy=horovod
  at_least: {accuracy: 0.70}
  minutes: 10
cifar_cnn_fp32:
  command: train --model=cifar_cnn --recipe=quick --data_dir={samples}/cifar10 --dtype=fp32
  at_least: {accuracy: 0.50}
  minutes: 10
cifar_cnn_bf16:
  command: train --model=cifar_cnn --recipe=quick --data_dir={samples}/cifar10 --dtype=bf16
  at_least: {accuracy: 0.50}
  minutes: 10
cifar_cnn_fp16:
  command: train --model=cifar_cnn --recipe=quick --data_dir={samples}/cifar10 --dtype=fp16
  at_least: {accuracy: 0.50}
  minutes: 10
