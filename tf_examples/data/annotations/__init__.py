"""Parsers for what annotation tools export: CVAT's XML, LabelMe's JSON and YOLO's text files."""
