"""The recipe fields of image embeddings."""

from tf_examples.tasks.image_classification.config import ImageClassificationRecipe


class ImageFeaturesRecipe(ImageClassificationRecipe):
    """The recipe of image embeddings. `model.pooling` says how the last feature map becomes one vector."""
