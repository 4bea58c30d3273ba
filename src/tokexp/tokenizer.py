"""The one public class."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from tokexp.changes import Changes
from tokexp.encoding.batch import TokenBatch
from tokexp.encoding.decoder import Decoder
from tokexp.encoding.encoder import Encoder
from tokexp.encoding.trace import Trace, trace
from tokexp.errors import TokexpError, plural, true_or_false
from tokexp.formats import sources
from tokexp.spec import LEFT, PRIORITY, RESULT, RIGHT, Spec
from tokexp.util.forks import cached_property

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd
    import sentencepiece
    import tiktoken
    import tokenizers
    from numpy.typing import NDArray
    from transformers import PreTrainedTokenizerBase, PreTrainedTokenizerFast

# What `load` takes, and so does every function that takes a tokenizer.
TokenizerLike: TypeAlias = (
    "Tokenizer | str | os.PathLike[str] | PreTrainedTokenizerBase | tokenizers.Tokenizer"
    " | sentencepiece.SentencePieceProcessor | tiktoken.Encoding"
)


class Tokenizer:
    """An immutable tokenizer. Get one from `tokexp.load` or from an edit such as `tokexp.extend`.

    It pickles, and is safe to use from several threads and after a fork.
    """

    def __init__(
        self, spec: Spec, changes: Changes | None = None, recipe: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        self._spec = spec
        self._changes = Changes() if changes is None else changes
        self._recipe = tuple(recipe)

    def __reduce__(self) -> tuple[Any, ...]:
        return Tokenizer, (self._spec, self._changes, self._recipe)

    def __len__(self) -> int:
        """One more than the highest id: the number of embedding rows that a model needs."""
        return len(self._spec.tokens)

    def __repr__(self) -> str:
        spec = self._spec
        edits = "".join(f" + {step['edit']}" for step in self._recipe)
        merges = f"{plural(len(spec.merges), 'merge')}, " if spec.rules.has_merges else ""
        return (
            f"<Tokenizer {spec.name}{edits}: {spec.rules.label}, {len(self):,} ids, "
            f"{merges}{plural(len(spec.added), 'added token')}>"
        )

    @property
    def spec(self) -> Spec:
        """The plain data behind this tokenizer. Its layout is internal and may change."""
        return self._spec

    @property
    def changes(self) -> Changes:
        """What the edit that made this tokenizer added, removed or skipped, and why."""
        return self._changes

    @property
    def recipe(self) -> tuple[Mapping[str, Any], ...]:
        """Every edit since the first load, oldest first, each with its arguments."""
        return self._recipe

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self._spec)

    @cached_property
    def _decoder(self) -> Decoder:
        return Decoder(self._spec)

    def encode(self, text: str, *, allow_special: bool = False) -> list[int]:
        """The ids of a text, without BOS or EOS. Special-token text stays text unless allowed."""
        return self._encoder.encode(
            text, allow_special is not False and true_or_false("allow_special", allow_special)
        )

    def encode_batch(
        self, texts: Iterable[str], *, allow_special: bool = False, threads: int | None = None
    ) -> TokenBatch:
        """The ids of many texts in one flat array. The result does not depend on `threads`."""
        return self._encoder.encode_batch(texts, true_or_false("allow_special", allow_special), threads)

    def decode(self, ids: Iterable[int]) -> str:
        """The text of some ids, as the source's own library gives it. A cut character becomes U+FFFD."""
        return self._decoder.decode(ids)

    def decode_batch(self, batch: TokenBatch | Iterable[Iterable[int]]) -> list[str]:
        return self._decoder.decode_batch(batch)

    def trace(self, text: str) -> Trace:
        """Each step that encodes `text`: BPE's merges, Unigram's best cuts or WordPiece's longest matches."""
        return trace(self._spec, self._encoder, text)

    def encode_chat(
        self,
        messages: Iterable[Mapping[str, Any]],
        *,
        add_generation_prompt: bool = True,
        **template_options: object,
    ) -> list[int]:
        """The ids of a chat. Markers inside the messages stay text.

        `messages` are dicts with a "role" and a "content". The ids end in the assistant's prompt, unless
        `add_generation_prompt` is False. Other options, such as `tools=`, go to the chat template.

            tok.encode_chat([{"role": "user", "content": "Tere!"}])
        """
        from tokexp import chat

        prompt = true_or_false("add_generation_prompt", add_generation_prompt)
        return chat.encode_chat(self._spec, self._encoder, messages, prompt, template_options)

    def chat_labels(
        self, messages: Iterable[Mapping[str, Any]], **template_options: object
    ) -> dict[str, list[int]]:
        """A whole chat as `input_ids`, with `labels` that are -100 outside the assistant's turns.

        The arguments are those of `encode_chat`. transformers' Trainer takes the result as one example.

            tok.chat_labels([{"role": "user", "content": "Tere!"}, {"role": "assistant", "content": "Hi!"}])
        """
        from tokexp import chat

        return chat.chat_labels(self._spec, self._encoder, messages, template_options)

    def model_inputs(
        self, texts: Sequence[str], pairs: Sequence[str] | None = None, *, allow_special: bool = False
    ) -> dict[str, NDArray[np.int64]]:
        """The inputs that transformers gives a model for this tokenizer, as padded NumPy arrays."""
        from tokexp import model_inputs

        allow_special = true_or_false("allow_special", allow_special)
        return model_inputs.build(self._spec, self._encoder, texts, pairs, allow_special)

    def id_to_token(self, token_id: int) -> str:
        """An id's vocabulary entry, such as `"Ġthe"` or `"▁the"`."""
        return self._spec.tokens[self._known(token_id)] or ""

    def token_bytes(self, token_id: int) -> bytes:
        """The bytes that an id stands for, which may be only part of a character."""
        return self._spec.token_bytes(self._known(token_id))

    def token_to_id(self, token: str) -> int | None:
        """The id of a vocabulary entry or an added token, or None."""
        if not isinstance(token, str):
            raise TokexpError(f"token_to_id takes one str, such as 'Ġthe', not {token!r:.80}.")
        return self._spec.added_ids.get(token, self._spec.vocab.get(token))

    def merge_of(self, left: int | str, right: int | str) -> tuple[int, int] | None:
        """The (priority, result id) of a pair of ids or entries, or None. Low priorities merge first."""
        ids = [
            self.token_to_id(side) if isinstance(side, str) else self._known(side) for side in (left, right)
        ]
        return None if ids[0] is None or ids[1] is None else self._spec.pairs.get((ids[0], ids[1]))

    @property
    def merges(self) -> pd.DataFrame:
        """Every merge, first to last: its priority, and its operands and result as entries and ids."""
        import pandas as pd

        merges, tokens = self._spec.merges, pd.Series(self._spec.tokens).to_numpy()
        ids = {"left": merges[:, LEFT], "right": merges[:, RIGHT], "result": merges[:, RESULT]}
        return pd.DataFrame(
            {"priority": merges[:, PRIORITY]}
            | {name: tokens[column] for name, column in ids.items()}
            | {f"{name}_id": column for name, column in ids.items()}
        )

    def to_hf(self) -> PreTrainedTokenizerFast:
        """A transformers fast tokenizer with the same ids."""
        from tokexp import saving

        return saving.to_hf(self._spec, self._encoder)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write files that load without tokexp, check them by reloading, and return the folder."""
        from tokexp import saving

        overwrite = true_or_false("overwrite", overwrite)
        return saving.save(self._spec, self._encoder, self._changes, self._recipe, folder, overwrite)

    def _known(self, token_id: int) -> int:
        try:
            index = operator.index(token_id)
        except TypeError:
            index = -1
        if not 0 <= index < len(self) or self._spec.tokens[index] is None:
            raise TokexpError(f"{token_id!r} is not an id of {self._spec.name} (0 to {len(self) - 1}).")
        return index


def load(
    source: TokenizerLike,
    *,
    pattern: str | None = None,
    revision: str | None = None,
    subfolder: str | None = None,
) -> Tokenizer:
    """Load a tokenizer that encodes as its source's own library does.

    `source` is a Hub id, a folder, tokenizer.json, tekken.json, vocab.json beside merges.txt, WordPiece's
    vocab.txt, a SentencePiece model, a tiktoken rank file (give its regex as `pattern`), a live object of one
    of those libraries, or an example such as `"example:llama3"`. `revision` is a Hub id's branch, tag or
    commit, and `subfolder` is where a repository or folder keeps the tokenizer.

        tokexp.load("openai-community/gpt2", revision="main")
    """
    if isinstance(source, Tokenizer) and pattern is None and revision is None and subfolder is None:
        return source
    return Tokenizer(*sources.read(source, pattern, revision, subfolder))


def edited(base: Tokenizer, result: Spec | Tokenizer, changes: Changes, **arguments: Any) -> Tokenizer:
    """The result of one edit of `base`. `arguments` is JSON data for the recipe.

    If the edit has encoded with its `result` already, the tables that it built for that are kept.
    """
    recipe = (*base.recipe, {"edit": changes.edit, **arguments})
    tok = Tokenizer(result if isinstance(result, Spec) else result.spec, changes, recipe)
    if isinstance(result, Tokenizer):
        vars(tok)["_encoder"] = result._encoder
    return tok


def encoder_of(tok: Tokenizer) -> Encoder:
    """A tokenizer's own encoder, whose tables and cache are built only once."""
    return tok._encoder
