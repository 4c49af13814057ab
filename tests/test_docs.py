"""The manual's links, and its commands: each resolves as written, and runs at `tiny` size."""

import json
import re
import shlex
from pathlib import Path

import pytest
from pictures import class_folders
from support import ROOT

from tf_examples.cli.flags import FlagValues, define_options, options_from, parse
from tf_examples.cli.main import dispatch
from tf_examples.config.families import family_of, public_families
from tf_examples.config.resolve import resolve

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# These name files and checkpoints that a test does not have, or hardware.
REPLACED = r"--(model|recipe|weights|data_dir|dataset|train_data|eval_data|device)=.*|--set|data\..*"


def commands_of(page):
    """From code blocks, and the training commands from tables."""
    text = page.read_text().replace("\\\n", " ")
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    lines = re.findall(r"tf-examples (.*)", blocks) + re.findall(r"\| `tf-examples (train --model=[^`]+)`", text)
    return [shlex.split(line, comments=True) for line in lines]


def at_tiny_size(command):
    if command[0] != "train":
        return command
    family = family_of(next(word for word in command if word.startswith("--model=")).partition("=")[2])
    data = "--data_dir=photos" if "--data_dir=photos" in command else "--dataset=synthetic"
    kept = [word for word in command[1:] if not re.fullmatch(REPLACED, word)]
    return ["train", f"--model={family.name}", "--recipe=tiny", "--steps=1", data, *kept]


def sessions():
    """A training command with those that use its run. Of two that come to the same, one is enough."""
    found = {}
    for page in PAGES:
        commands = [at_tiny_size(command) for command in commands_of(page)]
        # particleflow's command needs its YAML files, and the real launch a process; both have tests of their own.
        commands = [words for words in commands if words[0] not in ("mlpf", "launch") or "--dry_run" in words]
        about_run = [words for words in commands if {"--model_dir=run", "run"} & set(words)]
        for session in [about_run, *([words] for words in commands if words not in about_run)]:
            if len(session) == 1:
                session = [[word for word in session[0] if word != "--model_dir=run"]]
            if session:
                name = f"{page.stem}-{session[0][1].removeprefix('--model=')}"
                found.setdefault(repr(session), pytest.param(session, id=name))
    return list(found.values())


def test_links_lead_somewhere_and_reach_every_page():
    links = [(page, link) for page in PAGES for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert {(page.parent / link).resolve() for page, link in links} >= {page.resolve() for page in PAGES[1:]}
    assert [link for page, link in links if not (page.parent / link).exists()] == []


def test_the_models_page_names_every_preset():
    named = set(re.findall(r"`(\w+)`", (ROOT / "docs" / "models.md").read_text()))
    assert {name for family in public_families() for name in (family.name, *family.presets)} - named == set()


def test_the_training_commands_resolve_as_written():
    commands = [command for page in PAGES for command in commands_of(page) if command[0] == "train"]
    assert len(commands) > 30
    for command in commands:
        define_options(flags := FlagValues())
        assert parse(flags, command[1:]) == [], command
        resolve(options_from(flags))


@pytest.mark.slow
@pytest.mark.parametrize("session", sessions())
def test_the_commands_run(session, capsys):
    class_folders("photos"), class_folders("new_photos", 1)
    Path("sentences.txt").write_text("the cat sleeps here\n")
    for command in session:
        assert dispatch(command) == 0, command
        printed = capsys.readouterr().out
        assert json.loads(printed)["step"] == 1 if command[0] == "train" else printed.strip(), command
