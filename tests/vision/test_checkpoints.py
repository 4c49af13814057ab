"""Telling what a checkpoint is, and what loading one reports."""

import json
from pathlib import Path

import numpy as np
import pytest
from applications import randomise
from safetensors.numpy import save_file

from tf_examples.config.families import family_of
from tf_examples.models import CifarCNN
from tf_examples.models.convert.identify import identify_checkpoint
from tf_examples.models.convert.load_report import load_report
from tf_examples.models.private_keras import load_weights_except
from tf_examples.models.weights import WeightsError

RESNET = {"model_type": "resnet", "embedding_size": 64, "depths": [3, 4, 6, 3]}
VIT = {"model_type": "vit", "hidden_size": 768, "num_hidden_layers": 12, "num_attention_heads": 12, "patch_size": 32}


def checkpoint_folder(config):
    folder = Path("checkpoint")
    folder.mkdir()
    if config is not None:
        (folder / "config.json").write_text(json.dumps(config))
    save_file({}, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("config", "model", "task"),
    [
        ({"architecture": "resnet18"}, "resnet18", "classification"),
        ({"architecture": "resnext50_32x4d"}, "resnext50", "classification"),
        ({**RESNET, "layer_type": "basic", "hidden_sizes": [64, 128, 256, 512]}, "resnet34", "classification"),
        ({**RESNET, "layer_type": "bottleneck"}, "resnet50", "classification"),
        (VIT, "vit_b32", "classification"),
        ({**VIT, "hidden_size": 192}, "vit", "classification"),
        ({"model_type": "bert", "architectures": ["BertForMaskedLM"]}, "bert", "pretraining"),
        ({"model_type": "albert", "architectures": ["AlbertForQuestionAnswering"]}, "albert", "question_answering"),
        ({"model_type": "electra", "architectures": ["ElectraForPreTraining"]}, "electra", "pretraining"),
        ({"model_type": "roberta", "architectures": ["RobertaForSequenceClassification"]}, "roberta", "classification"),
        ({"model_type": "distilbert", "architectures": ["DistilBertForMaskedLM"]}, "distilbert", "pretraining"),
        ({"model_type": "bert", "architectures": ["BertForTokenClassification"]}, "bert", "token_classification"),
        ({"model_type": "xlm-roberta", "architectures": ["XLMRobertaModel"]}, "roberta", "features"),
        ({"model_type": "t5"}, "t5", "text_to_text"),
    ],
)
def test_a_config_tells_a_model_and_a_task_that_exist(config, model, task):
    assert identify_checkpoint(checkpoint_folder(config)) == (model, task)
    assert task in family_of(model).tasks


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (None, "no config.json"),
        ({"num_classes": 5}, "names no architecture"),
        ({"model_type": "swin"}, "no family matches this swin"),
        ({"model_type": "bert"}, "no architectures"),
    ],
)
def test_otherwise_the_user_is_asked_to_name_the_model(config, reason):
    with pytest.raises(WeightsError, match=f"{reason}.*name the model"):
        identify_checkpoint(checkpoint_folder(config))


@pytest.mark.parametrize("name", ["stored.weights.h5", "stored.keras"])
def test_kerass_private_loader_skips_layers_in_both_formats(name):
    stored = randomise(CifarCNN(num_classes=10))
    save = stored.save if name.endswith(".keras") else stored.save_weights
    save(name)
    model = CifarCNN(num_classes=3)
    head = model.get_layer("logits")
    new_kernel = head.kernel.numpy()

    load_weights_except(model, Path(name), [head])

    np.testing.assert_array_equal(model.get_layer("dense2").kernel, stored.get_layer("dense2").kernel)
    np.testing.assert_array_equal(head.kernel, new_kernel)


def test_the_report_names_a_head_that_stays_new():
    CifarCNN(num_classes=10).save_weights("stored.weights.h5")
    assert load_report(CifarCNN(num_classes=10, weights="stored.weights.h5")).new_layers == ()
    assert load_report(CifarCNN(num_classes=3, weights="stored.weights.h5")).new_layers == ("logits",)
