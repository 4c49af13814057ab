"""CoNLL files and their relatives: a word and its tags on each line, and a blank line after each sentence."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tf_examples.data.delimited import column_key
from tf_examples.data.lines import plain_suffix, read_lines
from tf_examples.data.readers import Reader
from tf_examples.errors import UsageError
from tf_examples.tasks.token_classification.readers.sentences import (
    TAG_COLUMNS,
    WORD_COLUMNS,
    Columns,
    Sentence,
    find_column,
)
from tf_examples.tasks.token_classification.tags import is_entity_tag

# These suffixes mean nothing else. The last three are those of CoNLL-2003's eng.train, eng.testa and eng.testb.
CONLL_SUFFIXES = (".conll", ".conllu", ".iob", ".iob2", ".bio", ".bioes", ".bmes", ".ner", ".train", ".testa", ".testb")

_DOCUMENT_START = "-DOCSTART-"
# The layout is worked out from this many lines.
_SAMPLE_LINES = 500
_LINES_WITH_HEADER = 5
# CoNLL-U's columns. A word that stands for several, or for none, has a number such as 1-2 or 1.1.
_UNIVERSAL_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")
_QUOTED = re.compile(r'"(?:[^"]|"")+"')
# Before a sentence, these are comments. `# O` is the word # with its tag.
_COMMENT = re.compile(r"#\s*[\w. -]+\s=\s|#\s*new(doc|par)\b|#\s+id\s|#\t\w+://")


class _Layout(NamedTuple):
    """How many columns there are, which of them hold the word and the tag, and the header's line, or else 0."""

    width: int
    word: int
    tag: int
    is_numbered: bool
    header_line: int


def read_conll(path: Path, columns: Columns) -> Iterator[Sentence]:
    """Yield the sentences of a file. Columns are divided by tabs or spaces."""
    layout = _find_layout(path, columns)
    sentence = None
    starts_document = False
    for line, text in itertools.islice(read_lines(path), layout.header_line, None):
        cells = _cells(text, layout.width)
        is_document_start = text.lstrip().startswith(_DOCUMENT_START)
        if not cells or is_document_start:
            if sentence:
                yield sentence
            sentence = None
            starts_document = starts_document or is_document_start
        elif _is_comment(text, cells, layout, is_before_sentence=sentence is None):
            starts_document = starts_document or "newdoc" in text
        elif not (layout.is_numbered and _NOT_A_WORD.fullmatch(cells[0])):
            if len(cells) != layout.width:
                raise UsageError(f"{path}, line {line}: expected {layout.width} columns, not {len(cells)}: {text[:60]}")
            if sentence is None:
                sentence = Sentence(path, line, [], [], starts_document)
                starts_document = False
            sentence.words.append(cells[layout.word])
            sentence.tags.append(cells[layout.tag])
    if sentence:
        yield sentence


def _cells(text: str, width: int | None = None) -> list[str]:
    """Between tabs, a word may have spaces in it, or be one. Other white space, such as U+00A0, divides nothing."""
    if not text.replace('""', "").strip():
        return []
    by_tabs = [_unquoted(cell.strip(" ")) for cell in text.rstrip("\t ").split("\t")]
    if len(by_tabs) == width or (width is None and len(by_tabs) > 1 and all(by_tabs)):
        return by_tabs
    cells = re.split(r"[ \t]+", text.strip("\t "))
    lost_its_word = width is not None and len(cells) == width - 1 and text.startswith(" ")
    return ["", *cells] if lost_its_word else cells


def _unquoted(cell: str) -> str:
    """A spreadsheet puts quotation marks around a cell and doubles those inside it. One mark alone is a word."""
    if not _QUOTED.fullmatch(cell):
        return cell
    return cell[1:-1].replace('""', '"')


def _is_comment(text: str, cells: Sequence[str], layout: _Layout, is_before_sentence: bool) -> bool:
    if not text.startswith("#"):
        return False
    return layout.is_numbered or (is_before_sentence and (len(cells) != layout.width or bool(_COMMENT.match(text))))


def _find_header(texts: Sequence[str], columns: Columns) -> tuple[int, list[str]]:
    """The header's line number and its names, or 0 and none. A title may stand above it."""
    for line, text in enumerate(texts[:_LINES_WITH_HEADER], 1):
        names = [column_key(cell) for cell in _cells(text)]
        named = [column_key(name) for name in (columns.words, columns.tags) if name and not name.isdecimal()]
        known_names = {*WORD_COLUMNS, *TAG_COLUMNS, *named}.intersection(names)
        if len(known_names) > 1 and known_names & {*WORD_COLUMNS, *named} and not text.startswith("#"):
            return line, names
    return 0, []


def _find_layout(path: Path, columns: Columns) -> _Layout:
    texts = [text for _, text in itertools.islice(read_lines(path), _SAMPLE_LINES)]
    header_line, names = _find_header(texts, columns)
    is_data = [text.strip() and not text.startswith(("#", _DOCUMENT_START)) for text in texts[header_line:]]
    rows = [_cells(text) for text in itertools.compress(texts[header_line:], is_data)]
    if not any(rows):
        raise UsageError(f"{path} has no words")
    widths = [len(row) for row in rows if row]
    width = max(sorted(set(widths)), key=widths.count)
    if width == 1 and columns.needs_tags:
        raise UsageError(f"{path} has no tags; each line should have a word, and then a tab or a space and its tag")
    rows = [row for row in rows if len(row) == width]

    # A first column that numbers the words leaves room for a word and a tag.
    is_numbered = width > 2 and all(row[0].isdecimal() or _NOT_A_WORD.fullmatch(row[0]) for row in rows)
    if not names and is_numbered and width == len(_UNIVERSAL_COLUMNS):
        names = list(_UNIVERSAL_COLUMNS)
    word = _chosen_column(path, names, columns.words, WORD_COLUMNS, width)
    if word is None:
        word = 1 if is_numbered else 0
    tag = _chosen_column(path, names, columns.tags if columns.needs_tags else None, TAG_COLUMNS, width)
    if tag is None:
        tag = _usual_tag_column(rows, word, width, is_numbered)
    return _Layout(width, word, tag, is_numbered, header_line)


def _chosen_column(path: Path, names: Sequence[str], named: str | None, usual: Sequence[str], width: int) -> int | None:
    """The column that the user named or numbered, or else the one with a usual name, if there is one."""
    key = find_column(names[:width], named, usual)
    if key:
        return names.index(key)
    if named is None:
        return None
    if not named.isdecimal() or not 1 <= int(named) <= width:
        raise UsageError(f"{path} has no column {named}; give a number from 1 to {width}")
    return int(named) - 1


def _usual_tag_column(rows: Sequence[list[str]], word: int, width: int, is_numbered: bool) -> int:
    """CoNLL-2003 has the entities last, after the phrases. Numbered files have them first, before nested ones."""
    candidates = range(word + 1, width)
    with_entities = [column for column in candidates if all(is_entity_tag(row[column]) for row in rows)]
    if is_numbered and with_entities:
        return with_entities[0]
    return width - 1


def _is_conll(path: Path) -> bool:
    return plain_suffix(path) in (*CONLL_SUFFIXES, ".txt", ".tsv")


READER = Reader(recognizes=_is_conll, read=read_conll)
