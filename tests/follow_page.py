"""Does what a page of the manual tells its reader to do, in the current folder: python follow_page.py PAGE [HEADING]

A block whose first line is `# some/file.ext` is a file to save, or in a `diff` block a change to that file. The other
Python blocks are one session. Commands run in this process too, because starting TensorFlow is the slow part.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

BLOCK = re.compile(r"^```(\w+)\n(?:# (\S+\.\w+)\n)?(.*?)^```", re.DOTALL | re.MULTILINE)


def apply_change(path, diff):
    lines = diff.splitlines(keepends=True)
    before = "".join(line[1:] for line in lines if not line.startswith("+"))
    after = "".join(line[1:] for line in lines if not line.startswith("-"))
    text = path.read_text()
    assert text.count(before) == 1, f"{path} should hold this once:\n{before}"
    path.write_text(text.replace(before, after))


def run_command(line):
    from tf_examples.cli.main import dispatch

    program, *arguments = shlex.split(line, comments=True)
    if program != "tf-examples":
        subprocess.run(line, shell=True, check=True)
    elif arguments[0] == "launch":
        subprocess.run([sys.executable, "-m", "tf_examples", *arguments], check=True)
    else:
        assert dispatch(arguments) == 0, line


def follow(text):
    blocks = BLOCK.findall(text)
    # The files come first, since some are part of the package that is about to be imported.
    for language, name, code in blocks:
        if language == "diff":
            apply_change(Path(name), code)
        elif name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(code)

    session = {"__name__": "__main__"}
    for language, name, code in blocks:
        if language == "python" and not name:
            exec(code, session)
        elif language == "sh" and "pip install" not in code:
            for line in code.replace("\\\n", " ").splitlines():
                run_command(line)


if __name__ == "__main__":
    page = Path(sys.argv[1]).read_text()
    start = page.index(sys.argv[2]) if len(sys.argv) > 2 else 0
    follow(page[start:])
