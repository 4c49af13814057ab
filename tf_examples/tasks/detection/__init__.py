"""Object detection: boxes, and with Mask R-CNN their masks, scored as COCO scores them."""
