"""Small files for `predict`. Each function fills a folder."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

SENTENCES = ["the red cat sleeps here", "blue bird sings today there", "dog runs"]


def _bright_box_on_noise(shape, seed):
    values = np.random.RandomState(seed).randint(1, 128, shape).astype(np.uint8)
    values[2 : shape[0] // 2, 3 : shape[1] // 2] += 100
    return values


def pictures(folder):
    Image.fromarray(_bright_box_on_noise((20, 28, 3), seed=0)).save(folder / "wide.png")
    Image.fromarray(_bright_box_on_noise((26, 18, 3), seed=1)).save(folder / "7.png")


def grey_pictures(folder):
    Image.fromarray(_bright_box_on_noise((37, 45), seed=0)).save(folder / "box.png")


def volumes(folder):
    volume = nibabel.Nifti1Image(_bright_box_on_noise((11, 12, 9), seed=0), np.diag([1.0, 2.0, 3.0, 1.0]))
    volume.to_filename(folder / "box.nii")


def sentences(folder):
    (folder / "sentences.txt").write_text("\n".join(SENTENCES) + "\n")


def gaps(folder):
    (folder / "gaps.txt").write_text("red cat [MASK] here\n[MASK] bird sings [MASK]\n")


def questions(folder):
    paragraphs = []
    # The last passage needs several windows.
    for number, passage in enumerate([*SENTENCES, " ".join(SENTENCES * 3)]):
        answer = {"text": passage.split()[0], "answer_start": 0}
        paragraphs.append({"context": passage, "qas": [{"id": f"q{number}", "question": "red", "answers": [answer]}]})
    (folder / "questions.json").write_text(json.dumps({"data": [{"paragraphs": paragraphs}]}))


def table(folder):
    """The columns of the synthetic table, with a missing number and a category that training never saw."""
    rows = ["number_0,number_1,number_2,kind_0,kind_1", "0.5,-1.25,2,a,a", "-0.3,,0.1,b,d", "1.5,0.75,-2,z,c"]
    (folder / "rows.csv").write_text("\n".join(rows) + "\n")


def events(folder):
    """Two events in particleflow's parquet layout. The first column holds an element's type or a particle's code."""
    random = np.random.RandomState(0)

    def column(width, first_value):
        lengths = (5, 12)
        rows_of_events = [random.uniform(0.1, 1, (length, width)).astype(np.float32) for length in lengths]
        for rows in rows_of_events:
            rows[:, 0] = first_value
        return [[rows.tolist() for rows in rows_of_events]]

    columns = {"X_track": column(16, 1), "X_cluster": column(17, 2)}
    for name in ("ygen", "ycand"):
        columns[f"{name}_track"] = column(8, 211)
        columns[f"{name}_cluster"] = column(8, 22)
    pyarrow.parquet.write_table(pyarrow.table(columns), folder / "events.parquet")


WRITERS = {
    writer.__name__: writer for writer in (pictures, grey_pictures, volumes, sentences, gaps, questions, table, events)
}


def write_inputs(kind):
    """Returns the value for `--input`: the file, or the folder if there are several."""
    folder = Path("inputs")
    folder.mkdir()
    WRITERS[kind](folder)
    files = list(folder.iterdir())
    return files[0] if len(files) == 1 else folder
