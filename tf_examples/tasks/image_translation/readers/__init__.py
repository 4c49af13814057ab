"""The formats of two sets of images: folders, and TensorFlow Datasets."""
