"""Patches, tiles and prediction files for segmentation."""
