ssd:
  command: train --model=ssd --recipe=quick --data_dir={samples}/bccd
  at_least: {ap50: 0.5}
  minutes: 15
retinanet:
  command: train --model=retinanet --recipe=quick --data_dir={samples}/bccd
  at_least: {ap50: 0.5}
  minutes: 15
efficientdet:
  command: train --model=efficientdet --recipe=quick --data_dir={samples}/bccd
  at_least: {ap50: 0.5}
  minutes: 15
mask_rcnn_shapes:
  command: train --model=mask_rcnn --recipe=quick --dataset=synthetic
  at_least: {mask_ap50: 0.7}
  minutes: 15
mask_rcnn_memorise:
  command: >-
    train --model=mask_rcnn --recipe=memorise --data_dir={samples}/coco
    --eval_data={samples}/coco/annotations/instances_train2017.json
  at_least: {mask_ap50: 0.7}
  minutes: 15
