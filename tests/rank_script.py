"""Runs on every rank: a JSON list of calls in, a JSON list of rank 0's results out.

A call is the keyword arguments of `tf_examples.train`. With `"call": "module:function"` they go to that function.
A failure becomes `{"error": message, "status": exit status}`.
"""

import json
import pkgutil
import sys

from tf_examples.cluster.world import discover
from tf_examples.errors import Failure

results = []
for call in json.loads(sys.argv[1]):
    name = call.pop("call", None)
    try:
        results.append(pkgutil.resolve_name(name or "tf_examples:train")(**(call if name else {"data": None, **call})))
    except Failure as error:
        results.append({"error": str(error), "status": error.exit_status})
if discover().rank == 0:
    print(json.dumps(results))
