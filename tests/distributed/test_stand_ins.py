"""The order of each device's start-up, and its choice of cards, against stand-ins for the hardware and TensorFlow."""

import importlib
import os
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from tf_examples import UsageError, precision
from tf_examples.config.options import Options
from tf_examples.config.resolve import resolve
from tf_examples.distributed import strategies
from tf_examples.distributed.devices import KINDS, base, cards, choose_device, cpu, gpu, heap, hpu, xpu
from tf_examples.distributed.devices.base import Request
from tf_examples.distributed.strategies import choose_strategy
from tf_examples.distributed.world import World
from tf_examples.private_apis import add_keras_2_convolution_class

SECOND_OF_TWO = World("openmpi", 1, 2, 1, 2)


class Card(NamedTuple):
    device_type: str
    number: int


class DeviceConfig:
    """Stands in for `tf.config` with four cards of one kind. As there, nothing may change once `started` is set."""

    def __init__(self):
        self.started = False
        self.hidden = set()
        self.growing = set()
        self.parts = {}

    def list_physical_devices(self, kind):
        return [Card(kind, number) for number in range(1 if kind == "CPU" else 4)]

    def get_visible_devices(self, kind="GPU"):
        return [card for card in self.list_physical_devices(kind) if card not in self.hidden]

    def get_logical_device_configuration(self, card):
        return self.parts.get(card)

    def set_visible_devices(self, chosen, kind):
        if self.started and chosen != self.get_visible_devices(kind):
            raise RuntimeError("Visible devices cannot be modified after being initialized")
        self.hidden = set(self.list_physical_devices(kind)) - set(chosen)

    def set_memory_growth(self, card, enable):
        if card in self.parts:
            raise ValueError("Cannot set memory growth on device when virtual devices configured")
        if self.started and card not in self.growing:
            raise RuntimeError("Physical devices cannot be modified after being initialized")
        self.growing.add(card)


@pytest.fixture
def machine(monkeypatch):
    """Four cards of every kind. `env_at_import` is the environment as TensorFlow would have seen it."""
    for number in range(4):
        for file, text in (
            (f"accel{number}/device/device_type", "GAUDI2"),
            (f"renderD{number}/device/vendor", "0x8086"),
        ):
            Path(file).parent.mkdir(parents=True)
            Path(file).write_text(text)
    stand_in = mock.Mock()
    state = stand_in.state = DeviceConfig()
    config = stand_in.tf.config
    config.list_physical_devices.side_effect = state.list_physical_devices
    config.set_visible_devices.side_effect = state.set_visible_devices
    config.experimental.set_memory_growth.side_effect = state.set_memory_growth
    # Not mocks, so that only the calls above are recorded.
    config.get_visible_devices = state.get_visible_devices
    config.get_logical_device_configuration = state.get_logical_device_configuration

    def import_tensorflow():
        stand_in.env_at_import = dict(os.environ)
        return stand_in.tf

    for module, name, value in (
        (hpu, "ACCEL_FOLDER", Path()),
        (xpu, "DRM_FOLDER", Path()),
        (gpu, "DRIVER_FILES", [Path()]),
        (hpu, "installed_version", lambda _: "1.14.0.493"),
        (xpu, "installed_version", lambda _: "2.15.0.3.2"),
        (hpu, "import_habana", lambda: stand_in.habana),
        (precision, "keep_keras_in_float32", stand_in.keep_keras_in_float32),
        (gpu, "horovod_has_nccl", lambda: False),
        (strategies, "horovod_has_nccl", lambda: False),
        (base, "import_tensorflow", import_tensorflow),
        (gpu, "import_tensorflow", import_tensorflow),
        (base, "_exported", {}),
        (cards, "LOCK_FOLDER", Path.cwd()),
        (cards, "_held", {}),
    ):
        monkeypatch.setattr(module, name, value)
    with mock.patch.dict(os.environ):
        yield stand_in


def start(name, world=SECOND_OF_TWO, strategy="horovod", dtype="bf16", num_devices=None, deterministic=False):
    device = KINDS[name]()
    return device, device.start(Request(world, strategy, dtype, num_devices, Path("cache"), deterministic))


def test_hpu_sets_its_variables_then_loads_the_module_then_lists_devices(machine):
    os.environ["HABANA_VISIBLE_MODULES"] = "2,3"
    device, names = start("hpu")
    wanted = {"HLS_MODULE_ID": "3", "TF_BF16_CONVERSION": "full", "TF_RECIPE_CACHE_PATH": "cache/hpu-recipes/1"}
    assert machine.env_at_import.items() >= wanted.items()
    assert machine.mock_calls == [
        mock.call.habana.load_habana_module(allow_op_override=False),
        mock.call.keep_keras_in_float32(),
        mock.call.tf.config.list_physical_devices("HPU"),
    ]
    assert (names, device.keras_policy("bf16")) == (["/HPU:0"], "float32")


def test_habanas_package_finds_the_keras_2_class_that_it_patches():
    add_keras_2_convolution_class()
    assert isinstance(importlib.import_module("keras.src.layers.convolutional.base_conv").Conv, type)


@pytest.mark.parametrize(
    ("model", "policy"),
    [("resnet", "float32"), ("ssd", "mixed_bfloat16"), ("mlpf", "mixed_bfloat16"), ("fused_mlp", "mixed_bfloat16")],
)
def test_habanas_pass_is_off_for_models_that_compute_with_coordinates(model, policy, machine):
    has_float32_parts = resolve(Options(model=model)).has_float32_parts
    device = KINDS["hpu"]()
    device.start(Request(SECOND_OF_TWO, "horovod", "bf16", None, Path("cache"), has_float32_parts=has_float32_parts))
    assert device.keras_policy("bf16") == policy


def test_the_users_own_hpu_settings_win(machine):
    os.environ |= {"HLS_MODULE_ID": "0", "TF_BF16_CONVERSION": "0"}
    assert start("hpu")[0].keras_policy("bf16") == "mixed_bfloat16"
    assert machine.env_at_import["HLS_MODULE_ID"] == "0"


@pytest.mark.parametrize(("name", "variable"), [("xpu", "ZE_FLAT_DEVICE_HIERARCHY"), ("gpu", "TF_GPU_THREAD_MODE")])
def test_a_rank_pins_its_own_card_and_lets_its_memory_grow(name, variable, machine):
    device, names = start(name)
    kind, config = name.upper(), mock.call.tf.config
    assert variable in machine.env_at_import
    assert machine.mock_calls[1:3] == [
        config.set_visible_devices([Card(kind, 1)], kind),
        config.experimental.set_memory_growth(Card(kind, 1), True),
    ]
    assert (names, device.keras_policy("bf16")) == ([f"/{kind}:0"], "mixed_bfloat16")


@pytest.mark.parametrize("deterministic", [False, True])
def test_one_process_mirrors_every_gpu_with_tf32_unless_deterministic(deterministic, machine):
    assert len(start("gpu", World(), "mirrored", deterministic=deterministic)[1]) == 4
    machine.tf.config.experimental.enable_tensor_float_32_execution.assert_called_once_with(not deterministic)


@pytest.mark.parametrize("name", ["gpu", "xpu"])
def test_after_other_tensorflow_work_a_run_takes_a_free_card_as_it_is(name, machine):
    machine.state.started = True
    cards.reserve(name, "0123")
    cards._held.clear()  # as if another job held card 0
    for _ in range(2):
        assert start(name, World(), "single")[1] == [f"/{name.upper()}:1"]
    assert not machine.state.hidden


def test_after_other_tensorflow_work_any_number_of_gpus_can_be_mirrored(machine):
    machine.state.started = True
    assert start("gpu", World(), "mirrored")[1] == ["/GPU:0", "/GPU:1", "/GPU:2", "/GPU:3"]
    assert start("gpu", World(), "mirrored", num_devices=2)[1] == ["/GPU:0", "/GPU:1"]


@pytest.mark.parametrize("world", [World(), SECOND_OF_TWO])
def test_a_second_run_keeps_the_card_of_the_first(world, machine):
    assert start("gpu", world)[1] == ["/GPU:0"]
    machine.state.started = True
    assert start("gpu", world)[1] == ["/GPU:0"]
    assert machine.state.get_visible_devices("GPU") == [Card("GPU", world.local_rank)]


def test_cards_that_the_user_hid_or_split_stay_so(machine):
    machine.state.set_visible_devices([Card("GPU", 2)], "GPU")
    machine.state.parts[Card("GPU", 2)] = ["half", "half"]
    assert start("gpu", World(), "mirrored")[1] == ["/GPU:0", "/GPU:1"]
    assert machine.state.get_visible_devices("GPU") == [Card("GPU", 2)]
    assert [path.name for path in cards._held] == ["tf-examples-gpu-2.lock"]


def test_more_cards_than_tensorflow_started_with_or_another_kind_is_refused_with_the_remedy(machine):
    start("gpu", World(), "single")
    machine.state.started = True
    with pytest.raises(UsageError, match=r"1 of the 4 GPU cards, and this run needs 2.*num_devices=1, or restart"):
        start("gpu", World(), "mirrored", num_devices=2)
    with pytest.raises(UsageError, match=r"started with a GPU.*device='gpu', or restart"):
        start("cpu", World(), "single")


def test_after_a_run_on_the_cpu_auto_stays_there_and_a_gpu_is_refused(machine):
    assert gpu.Gpu().is_usable()
    start("cpu", World(), "single")
    machine.state.started = True
    assert not gpu.Gpu().is_usable()
    with pytest.raises(UsageError, match=r"0 of the 4 GPU cards.*device='cpu', or restart"):
        start("gpu", World(), "mirrored")


def test_an_hpu_that_converts_to_bf16_does_not_pretend_to_train_in_fp32(machine):
    for _ in range(2):
        assert start("hpu", dtype="bf16")[1] == ["/HPU:0"]
    with pytest.raises(UsageError, match=r"needs fp32.*or restart"):
        start("hpu", dtype="fp32")


def test_a_second_job_takes_other_cards_and_a_third_is_warned(machine, capsys):
    taken = []
    for _ in range(3):
        cards._held.clear()  # as in a new process, while the earlier jobs' locks stay
        taken += cards.reserve("gpu", "0123", 1, 2)
    assert taken == [1, 3, 2]
    cards._held.clear()
    cards.reserve("gpu", "0123", count=2)
    assert "shares" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["hpu", "xpu", "gpu"])
def test_more_ranks_than_cards(name, machine):
    with pytest.raises(UsageError, match=f"needs 8 {name.upper()} devices, and has 4"):
        start(name, World("openmpi", 0, 8, 0, 8))


def test_auto_prefers_an_accelerator_and_an_unsupported_pairing_names_the_supported_one(machine):
    assert choose_device("auto").name == "hpu"
    with pytest.raises(UsageError, match="use fp32 or bf16"):
        start("hpu", dtype="fp16")
    with pytest.raises(UsageError, match="use --strategy=single or horovod"):
        choose_strategy("multi_worker", SECOND_OF_TWO, "xpu", KINDS["xpu"].strategies, None)
    assert choose_strategy("auto", SECOND_OF_TWO, "gpu", KINDS["gpu"].strategies, None) == "multi_worker"


def test_auto_takes_horovod_on_gpus_only_with_nccl_and_asking_for_it_without_is_warned_of(machine, monkeypatch):
    request = Request(SECOND_OF_TWO, "horovod", "fp32", None, Path())
    assert "no NCCL" in gpu.Gpu().notes(request)[0]
    monkeypatch.setattr(strategies, "has_horovod", lambda: True)
    monkeypatch.setattr(strategies, "horovod_problem", lambda _: None)
    assert choose_strategy("auto", SECOND_OF_TWO, "gpu", gpu.Gpu.strategies, None) == "multi_worker"
    for module in (gpu, strategies):
        monkeypatch.setattr(module, "horovod_has_nccl", lambda: True)
    assert choose_strategy("auto", SECOND_OF_TWO, "gpu", gpu.Gpu.strategies, None) == "horovod"
    assert not gpu.Gpu().notes(request)


@pytest.mark.parametrize(
    ("name", "variable", "value"), [("hpu", "TF_BF16_CONVERSION", "full"), ("xpu", "ITEX_AUTO_MIXED_PRECISION", "1")]
)
def test_an_fp32_run_that_the_users_variable_converts_is_warned(name, variable, value, machine):
    request = Request(World(), "single", "fp32", None, Path())
    assert not KINDS[name]().notes(request)
    os.environ[variable] = value
    assert variable in KINDS[name]().notes(request)[0]


def test_the_tensorflow_that_habanas_library_aborts_in_is_refused_before_it_loads(machine, monkeypatch):
    monkeypatch.setattr(hpu, "installed_version", {"habana-tensorflow": "1.14.0.493", "tensorflow": "2.15.0"}.get)
    with pytest.raises(UsageError, match="needs tensorflow-cpu"):
        start("hpu")
    assert not machine.mock_calls


def test_cpu_settings_give_way_to_the_users_own(machine):
    os.environ |= {"TF_ENABLE_ONEDNN_OPTS": "0", "TF_NUM_INTRAOP_THREADS": "7", "MALLOC_ARENA_MAX": "4"}
    heap.tune_heap.cache_clear()
    with mock.patch.object(heap.ctypes, "CDLL") as libc:
        start("cpu")
    assert machine.env_at_import.items() >= {"TF_ENABLE_ONEDNN_OPTS": "0", "TF_NUM_INTRAOP_THREADS": "7"}.items()
    assert [call.args[0] for call in libc().mallopt.mock_calls] == [-4, -1]


def test_a_rank_confined_to_one_core_of_many_is_warned(monkeypatch):
    monkeypatch.setattr(cpu, "allowed_cpus", lambda: {0})
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    assert "bound to 1 core and could have 8" in cpu.Cpu().notes(Request(SECOND_OF_TWO, "", "", None, Path()))[0]
