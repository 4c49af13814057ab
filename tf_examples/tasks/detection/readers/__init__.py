"""Pictures with boxes and outlines: COCO's JSON and TFRecords, and Pascal VOC."""
