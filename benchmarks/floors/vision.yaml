resnext:
  command: train --model=resnext --recipe=quick --data_dir={samples}/cifar10
  at_least: {accuracy: 0.65}
  minutes: 10
densenet:
  command: train --model=densenet --recipe=quick --data_dir={samples}/cifar10
  at_least: {accuracy: 0.65}
  minutes: 10
mobilenet_v2:
  command: train --model=mobilenet_v2 --recipe=quick --data_dir={samples}/cifar10
  at_least: {accuracy: 0.6}
  minutes: 10
vit:
  command: train --model=vit --recipe=quick --data_dir={samples}/cifar10
  at_least: {accuracy: 0.45}
  minutes: 10
unet2d:
  command: train --model=unet2d --recipe=quick --data_dir={samples}/isbi2012
  at_least: {dice: 0.7}
  minutes: 10
unet3d:
  command: train --model=unet3d --recipe=quick --data_dir={samples}/msd-hippocampus
  at_least: {dice: 0.75}
  minutes: 10
unet_industrial:
  command: train --model=unet_industrial --recipe=quick --data_dir={samples}/magnetic-tile
  at_least: {iou: 0.2}
  minutes: 10
segnet:
  command: train --model=segnet --recipe=quick --data_dir={samples}/camvid
  at_least: {miou: 0.3}
  minutes: 10
googlenet:
  command: train --model=googlenet --recipe=quick --data_dir={samples}/cifar10
  at_least: {accuracy: 0.65}
  minutes: 10
