"""The parts of the pre-training task."""

from __future__ import annotations

import keras

from tf_examples.errors import UsageError
from tf_examples.models.language import names
from tf_examples.tasks.definition import TaskDefinition
from tf_examples.tasks.pretraining.config import PretrainingRecipe
from tf_examples.tasks.pretraining.data import CorpusMetadata, load_data, load_metadata
from tf_examples.tasks.pretraining.masking import MaskingPipeline
from tf_examples.tasks.pretraining.predict import MaskFiller
from tf_examples.tasks.pretraining.task import Pretraining
from tf_examples.tasks.shared.text.distillation import load_teacher
from tf_examples.tasks.shared.text.encoder import EncoderData, check_encoder, complete_encoder_recipe, encoder_arguments


def create_pipeline(
    recipe: PretrainingRecipe, data: EncoderData[CorpusMetadata], model: keras.Model
) -> MaskingPipeline:
    """Return the pipeline that pairs and masks the rows."""
    return MaskingPipeline(recipe, data.metadata.tokenizer)


def create_task(recipe: PretrainingRecipe, data: EncoderData[CorpusMetadata], model: keras.Model) -> Pretraining:
    """Check the model against the data and the recipe, and load the teacher if there is one."""
    metadata = data.metadata
    check_encoder(model, recipe, metadata.tokenizer)
    if recipe.pairs != "none" and names.SENTENCE_PAIR_LOGITS not in model.output:
        raise UsageError(f"pairs={recipe.pairs}, but {model.name} has no head for sentence pairs")
    teacher = load_teacher(recipe, data, encoder_arguments(recipe, metadata))
    return Pretraining(recipe, metadata.token_counts, teacher)


DEFINITION = TaskDefinition(
    complete_recipe=complete_encoder_recipe,
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=encoder_arguments,
    create_pipeline=create_pipeline,
    create_task=create_task,
    create_predictor=MaskFiller,
)
