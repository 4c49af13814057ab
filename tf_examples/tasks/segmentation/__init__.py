"""Semantic segmentation: a class for each pixel or voxel. It trains on patches, and scores whole images."""
