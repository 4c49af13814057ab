"""The file formats of images with boxes and masks: COCO's JSON and TFRecords, and Pascal VOC."""
