"""Records golden.json and archives/*.tar.xz with the code of one commit, by default the released one.

    cd tests && python -m released.record [--commit=COMMIT] [PART_OF_A_CASE_NAME ...]

Only the released commit writes archives.
An archive holds `run/` as training left it, and what the same code then did with that run: `outputs.npz` from
`model.keras`, `predictions/` from `predict`, and `resumed.json` from training on.
"""

import argparse
import json
import os
import shutil
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
from released import history
from released.inputs import write_inputs


def without_owner(member):
    member.uid = member.gid = member.mtime = 0
    member.uname = member.gname = ""
    return member


def store_run(case):
    """Archive the run in the current folder, with what the recording code does with it."""
    from released import cases

    # Event files have the host's name in theirs, and nothing reads them or the pictures back.
    shutil.copytree("run", "kept/run", ignore=shutil.ignore_patterns("tensorboard", "pictures"))
    np.savez("kept/outputs.npz", *cases.saved_model_outputs("run"))
    if case.inputs:
        cases.predict("run", write_inputs(case.inputs), "kept/predictions")
    Path("kept/resumed.json").write_text(json.dumps(cases.resume(case, "run")))
    history.ARCHIVES.mkdir(exist_ok=True)
    with tarfile.open(history.ARCHIVES / f"{case.name}.tar.xz", "w:xz") as archive:
        for path in sorted(Path("kept").iterdir()):
            archive.add(path, path.name, filter=without_owner)


def store_curve(name, outcome):
    """One case a line, so that a diff shows which cases changed."""
    golden = json.loads(history.GOLDEN.read_text()) if history.GOLDEN.exists() else {}
    golden[name] = outcome
    lines = [f"{json.dumps(key)}: {json.dumps(golden[key])}" for key in sorted(golden)]
    history.GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--commit", default=history.RELEASED)
    parser.add_argument("names", nargs="*", default=[""], help="Record the cases whose name holds one of these.")
    arguments = parser.parse_args()
    os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")

    with tempfile.TemporaryDirectory() as scratch:
        history.unpack(arguments.commit, scratch)
        # `cases` imports tf_examples, so it has to wait until the commit's copy is first on the path.
        sys.path.insert(0, scratch)
        from released import cases

        for case in cases.CASES:
            if any(name in case.name for name in arguments.names):
                os.chdir(tempfile.mkdtemp(dir=scratch))
                store_curve(case.name, cases.train(case, "run"))
                if case.stored and arguments.commit == history.RELEASED:
                    store_run(case)
                print(f"recorded {case.name}", flush=True)


if __name__ == "__main__":
    main()
