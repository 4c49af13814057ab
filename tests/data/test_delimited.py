"""Decoding text, and finding the dialect and the header of CSV and TSV files."""

import csv
import gzip
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tf_examples import UsageError
from tf_examples.data.delimited import open_delimited
from tf_examples.data.lines import MAX_LINE_CHARACTERS, read_lines
from tf_examples.files import read_text


def written(text, encoding="utf-8"):
    Path("file").write_bytes(text.encode(encoding))
    return Path("file")


def cells_of(text):
    return [row.cells for row in open_delimited(written(text), ["label", "text"]).rows()]


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), ("", "utf-8-sig"), ("", "utf-16"), ("\ufeff", "utf-16-be"), ("", "cp1252")]
)
def test_every_usual_encoding_gives_the_same_text(mark, encoding, ending):
    lines = ["£12", "", "“Köln” … Åre"]
    path = written(mark + ending.join(lines), encoding)
    assert read_text(path) == "\n".join(lines)
    assert list(read_lines(path)) == list(enumerate(lines, 1))
    path.write_bytes(gzip.compress(path.read_bytes()))
    assert list(read_lines(path)) == list(enumerate(lines, 1))


def test_a_late_line_in_another_encoding_is_read_and_spoils_no_other():
    Path("file").write_bytes(b"plain\n" * 20_000 + "Köln\n".encode("cp1252") + "Köln\n".encode())
    assert list(read_lines(Path("file")))[-2:] == [(20_001, "Köln"), (20_002, "Köln")]


def test_the_limit_of_a_line_counts_characters_and_not_bytes():
    longest = "語" * MAX_LINE_CHARACTERS
    assert list(read_lines(written(longest + "\n"))) == [(1, longest)]
    with pytest.raises(UsageError, match="line 1: longer than the limit"):
        list(read_lines(written(longest * 2)))


@pytest.mark.parametrize("encoding", ["utf-16-le", "shift_jis"])
def test_settings_in_an_unknown_encoding_are_refused(encoding):
    with pytest.raises(UsageError, match="is not text; save it as UTF-8"):
        read_text(written("name: 猫、犬", encoding))


texts = st.text('ab ,;"\n', max_size=6).map(lambda text: f"x{text}y")


@given(st.lists(st.tuples(texts, st.sampled_from("01")), min_size=1, max_size=8), st.sampled_from(",;\t"))
def test_whatever_the_csv_module_writes_reads_back(rows, separator):
    file = io.StringIO()
    csv.writer(file, delimiter=separator).writerows([("text", "label"), *rows])
    assert [tuple(cells) for cells in cells_of(file.getvalue())] == rows


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("count", [1, 3, 5])
def test_stray_quotes_stay_text_and_swallow_no_row(separator, count):
    rows = [["0", '"He said'], ["1", "fine"], ["0", 'and left"'], ["1", '"Yes" she said'], ["0", '5" nails']][:count]
    assert cells_of("\n".join(separator.join(row) for row in [["label", "text"], *rows])) == rows


@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize(("cell", "text"), [('"a ""b"""', 'a "b"'), ('"Yes" she said', '"Yes" she said')])
def test_the_first_quote_may_come_late(separator, cell, text):
    rows = "label,text\n" + "1,fine\n" * 1000 + f"0,{cell}\n"
    assert cells_of(rows.replace(",", separator))[-1] == ["0", text]


@pytest.mark.parametrize(
    ("text", "first_row"),
    [
        ("1,5;2,5;3,5\n4,5;5,5;6,5\n", ["1,5", "2,5", "3,5"]),
        ("a, b, c\t1\nd, e, f\t0\n", ["a, b, c", "1"]),
        ("1,a|b|c\n2,d|e|f\n", ["1", "a|b|c"]),
        ("text\nwell, yes\nno\nperhaps\n", ["well, yes"]),
        ('label, text\n1, "a, b"\n', ["1", "a, b"]),
    ],
)
def test_another_separator_inside_the_cells_does_not_mislead(text, first_row):
    assert cells_of(text)[0] == first_row


def test_rows_have_the_line_on_which_they_start():
    table = open_delimited(written('A title\n\ntext,label\n"one\ntwo",1\n\nthree,0\nfour,1\n'), ["label"])
    assert [row.line for row in table.rows()] == [4, 7, 8]


def test_a_file_that_is_cut_inside_quotes_is_refused():
    with pytest.raises(UsageError, match="line 4: a quoted cell is not closed"):
        cells_of('"size","label"\n"1","a"\n"2","b"\n"3","c')


@pytest.mark.parametrize("separator", [",", ";", "\t"])
@pytest.mark.parametrize("labels", [("0", "1"), ("good", "bad")])
@pytest.mark.parametrize("label_is_first", [True, False])
@pytest.mark.parametrize(("before", "between"), [(3, 0), (300, 0), (300, 1), (300, 400)])
def test_two_stray_quotes_swallow_no_row_anywhere(separator, labels, label_is_first, before, between):
    texts = [*["fine"] * before, '"He said', *["more"] * between, 'and left"', "last"]
    rows = [["label", "text"], *([labels[number % 2], text] for number, text in enumerate(texts))]
    if not label_is_first:
        rows = [row[::-1] for row in rows]
    assert cells_of("\n".join(separator.join(row) for row in rows)) == rows[1:]


@pytest.mark.parametrize("before", [1, 300])
def test_proper_and_stray_quotes_may_share_a_file(before):
    lines_and_texts = [
        *[("fine", "fine")] * before,
        ('"a, b"', "a, b"),
        ('"He said', '"He said'),
        ("more\n", "more"),
        ('and left"', 'and left"'),
        ('"Dear Sir\nwell, yes\nthanks, Ann"', "Dear Sir\nwell, yes\nthanks, Ann"),
        ('"Yes" she said', '"Yes" she said'),
        ('"never closed', '"never closed'),
        ('"a ""b"""', 'a "b"'),
    ]
    text = "label,text\n" + "".join(f"1,{line}\n" for line, _ in lines_and_texts)
    assert cells_of(text) == [["1", text] for _, text in lines_and_texts]


def test_two_lines_that_nothing_tells_from_one_row_are_refused():
    with pytest.raises(UsageError, match="line 3: this line and the next may be two rows"):
        cells_of('text,reply\nhello,hi\nwhat,"He said\nthen,and left"\n')
