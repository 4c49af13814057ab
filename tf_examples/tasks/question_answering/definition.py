"""The parts of the question answering task."""

from __future__ import annotations

import keras

from tf_examples.tasks.definition import Context, TaskDefinition
from tf_examples.tasks.question_answering.config import QuestionAnsweringRecipe
from tf_examples.tasks.question_answering.data import QuestionAnsweringData, load_data, load_metadata
from tf_examples.tasks.question_answering.predict import QuestionAnswerer
from tf_examples.tasks.question_answering.spans import AnswerFinder
from tf_examples.tasks.question_answering.task import QuestionAnswering
from tf_examples.tasks.shared.text.data import create_text_pipeline
from tf_examples.tasks.shared.text.distillation import load_teacher
from tf_examples.tasks.shared.text.encoder import check_encoder, complete_encoder_recipe, encoder_arguments

# To suit the short windows of made-up data.
_SYNTHETIC_STRIDE = 12


def complete_recipe(recipe: QuestionAnsweringRecipe, context: Context) -> QuestionAnsweringRecipe:
    """Settle the windows' length and stride, besides what every encoder's task fills in."""
    if recipe.data.dataset == "synthetic" and recipe.data.max_length is None:
        recipe = recipe.with_defaults({"data.stride": _SYNTHETIC_STRIDE})
    return complete_encoder_recipe(recipe, context)


def create_task(recipe: QuestionAnsweringRecipe, data: QuestionAnsweringData, model: keras.Model) -> QuestionAnswering:
    """Check the model against the data, and load the teacher if there is one."""
    metadata = data.metadata
    check_encoder(model, recipe, metadata.tokenizer)
    finder = AnswerFinder(recipe.max_answer or metadata.max_answer, metadata.may_lack_answers, recipe.null_threshold)
    teacher = load_teacher(recipe, data, encoder_arguments(recipe, metadata))
    return QuestionAnswering(finder, data.scored_questions, teacher)


DEFINITION = TaskDefinition(
    complete_recipe=complete_recipe,
    load_data=load_data,
    load_metadata=load_metadata,
    model_arguments=encoder_arguments,
    create_pipeline=create_text_pipeline,
    create_task=create_task,
    create_predictor=QuestionAnswerer,
)
