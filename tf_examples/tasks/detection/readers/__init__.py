"""The file formats of images with boxes and masks: COCO, Pascal VOC, YOLO, CVAT, LabelMe and tables."""
