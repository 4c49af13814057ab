"""The words and the lines of script that the guides of several tasks' exports share."""

from __future__ import annotations

IMAGES = "[batch, height, width, 3] RGB pixels in 0..255, of any one size. The model resizes and normalises them."
DEEP_PIXELS = " Scale pictures of more than 8 bits to 0..255 first, by `facts.pixel_range` if there is one."

OPEN_PICTURE = """
from PIL import Image, ImageOps
picture = ImageOps.exif_transpose(Image.open("picture.jpg")).convert("RGB")
"""
READ_IMAGES = OPEN_PICTURE + "inputs = [np.asarray(picture)[None]]\n"

SHOW_BEST_CLASS = """
probabilities = outputs["probabilities"][0]
names = description["class_names"] or range(len(probabilities))
print(names[probabilities.argmax()], probabilities.max())
"""
SHOW_LIKELY_CLASSES = """
for name, probability in zip(description["class_names"], outputs["probabilities"][0]):
    if probability > 0.5:
        print(name, probability)
"""


def class_meanings(axes: str = "batch", several: bool = False) -> dict[str, str]:
    """Describe a classifier's outputs, of the shape [`axes`, classes]. With `several`, classes are not exclusive."""
    kind = "Each class has its own, from a sigmoid." if several else "They add up to 1."
    return {
        "logits": f"[{axes}, classes], in the order of `class_names`.",
        "probabilities": f"[{axes}, classes], in the order of `class_names`. {kind}",
    }
