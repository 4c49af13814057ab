"""Classification: one class for each image, or for each row of a caller's own arrays."""
