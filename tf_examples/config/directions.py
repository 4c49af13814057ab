"""Whether a lower or a higher value of a metric is better."""

from __future__ import annotations

import re
from collections.abc import Mapping

# The field's usual names, which need no declaration. A name is matched by its last word, as in `masked_loss`.
_LOWER_IS_BETTER = re.compile("loss|error|mse|mae|rmse|mape|msle|nll|crossentropy|perplexity|wer|cer|iqr|fid|distance")
_HIGHER_IS_BETTER = re.compile(
    "accuracy|acc|auc|precision|recall|f1|r2|dice|iou|miou|ap|ap50|bleu|rouge[12l]?|psnr|ssim|score|match|pearson"
)


def is_minimized(metric: str, declared: Mapping[str, bool]) -> bool | None:
    """Return whether a lower value of a metric is better, or None if nothing says.

    A detail such as `dice/liver` or `loss/box` goes the way of the name before the slash.
    """
    main_name = metric.partition("/")[0]
    for name in (metric, main_name):
        if name in declared:
            return declared[name]
    last_word = re.split(r"[\W_]+", main_name.lower())[-1]
    if _LOWER_IS_BETTER.fullmatch(last_word):
        return True
    if _HIGHER_IS_BETTER.fullmatch(last_word):
        return False
    return None
