"""Runs on every rank: a JSON list of calls in, a JSON list of rank 0's results out.

A call is the keyword arguments of `tf_examples.train`. With `"call": "module:function"` they go to that function.
A failure becomes `{"error": message, "status": exit status}`.
"""

import json
import pkgutil
import sys

from tf_examples.distributed.world import discover
from tf_examples.errors import Failure


def make_call(call):
    name = call.pop("call", None)
    try:
        return pkgutil.resolve_name(name or "tf_examples:train")(**(call if name else {"data": None, **call}))
    except Failure as error:
        return {"error": str(error), "status": error.exit_status}


if __name__ == "__main__":
    results = [make_call(call) for call in json.loads(sys.argv[1])]
    if discover().rank == 0:
        print(json.dumps(results))
