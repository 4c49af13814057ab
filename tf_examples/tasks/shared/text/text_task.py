"""The tokenizer, the files and the batching of every text task."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from tf_examples.config.recipe import Recipe
from tf_examples.console import say
from tf_examples.data.cache import cached_folder, stamp
from tf_examples.data.order import LengthOrder, Order
from tf_examples.data.source import Splits, digest
from tf_examples.data.splits import split_files
from tf_examples.data.text.google_bert import converted_bundle
from tf_examples.data.text.rows import Row, TokenRows
from tf_examples.data.text.synthetic import synthetic_folder
from tf_examples.data.text.tensor2tensor import SUBWORDS_FILE, Subwords
from tf_examples.data.text.tokenizer import Tokenizer, load_tokenizer, train_tokenizer
from tf_examples.errors import UsageError
from tf_examples.models.convert.locate import locate
from tf_examples.tasks.base import Context, Task


class TextTask(Task):
    tokenizer: Tokenizer

    def restore(self, recipe: Recipe, context: Context) -> None:
        if not self.find_tokenizer(context):
            raise UsageError("no tokenizer came with the weights; name one with --set data.tokenizer=NAME")

    def find_tokenizer(self, context: Context) -> bool:
        model, named = self.recipe.model, self.recipe.data.tokenizer
        if model.weights and (bundle := converted_bundle(model.weights, context.cache_dir)):
            model.weights = str(bundle)
        if not (origin := context.run_folder or named or model.weights):
            return False
        path = locate(origin)
        path = path.parent if path.is_file() and origin != named else path
        subwords = next(
            (file for file in (path / SUBWORDS_FILE, path) if file.suffix == ".subwords" and file.is_file()), None
        )
        if not (found := Subwords(subwords) if subwords else load_tokenizer(path)):
            raise UsageError(f"{origin} has no tokenizer.json or vocab.txt; name one with --set data.tokenizer=NAME")
        self.tokenizer = found
        return True

    def start(
        self,
        context: Context,
        synthetic: str,
        accept: Callable[[Path], bool],
        texts: Callable[[list[Path]], Iterable[str]],
    ) -> list[list[Path]]:
        """Find each split's files, and the tokenizer. If there is none, one is learned from `texts` of the first."""
        where = self.recipe.data
        if context.data is not None or where.dataset not in (None, "synthetic"):
            raise UsageError("text tasks read files; give --data_dir")
        if where.dataset:
            where = where.model_copy(update={"dir": str(synthetic_folder(synthetic, context.cache_dir))})
        train, evaluation = split_files(where, accept, "text file of this task")
        if not self.find_tokenizer(context):
            first = train or evaluation

            def learn(folder: Path) -> None:
                say(f"learning a vocabulary of up to {where.vocab_size:,} pieces")
                train_tokenizer(texts(first), where.vocab_size).save(folder)

            found = load_tokenizer(cached_folder(context.cache_dir, f"vocabulary-1-{self._identity(first)}", learn))
            assert found
            self.tokenizer = found
        self.facts["vocabulary"] = f"{self.tokenizer.size} pieces, fingerprint {self.tokenizer.fingerprint}"
        return [[] if evaluation and not context.training else train, evaluation]

    def _identity(self, paths: Sequence[Path]) -> str:
        """Parallel files are named by one side alone, so their neighbours of the same name count too."""
        stems = {(path.parent, path.name.split(".")[0]) for path in paths}
        near = sorted(
            file
            for folder in {folder for folder, _ in stems}
            for file in folder.iterdir()
            if (folder, file.name.split(".")[0]) in stems
        )
        settings = self.recipe.data.model_dump_json(
            exclude={"holdout", "split_seed", "fold", "max_batch_tokens", "pad_to"}
        )
        return digest(type(self).__name__, [*map(str, paths)], stamp(near), settings)

    def token_rows(
        self, paths: list[Path], rows: Callable[[list[Path]], Iterable[Row]], context: Context, *also: object
    ) -> TokenRows | None:
        """`also` is whatever else the rows depend on."""
        if not paths:
            return None
        source = TokenRows(
            digest(self._identity(paths), self.tokenizer.fingerprint, str(also)), lambda: rows(paths), context.cache_dir
        )
        source.least_length = self.recipe.data.pad_to
        return source

    def order(self, splits: Splits, batch_size: int, seed: int) -> Order:
        source: Any = splits.train
        return LengthOrder(source.lengths, batch_size, seed, self.recipe.data.max_batch_tokens)

    def model_arguments(self) -> dict[str, Any]:
        return {"vocab_size": self.tokenizer.size}

    def save_assets(self, folder: Path) -> None:
        self.tokenizer.save(folder)
