"""OpenAI's tiktoken, which reads a rank file, and whether one can replace a list of merges.

A merge list joins only its own pairs, in its own order. tiktoken joins any two parts that spell a token,
lowest id first, after looking the whole pre-token up. When two neighbours spell a token, nothing has merged
across their outer edges, so they are also the two parts that this token's text reaches alone. One run of
the merges on each token therefore finds every pair that can ever join, and if those pairs are all listed,
in the order of their results' ids, the two rules take the same steps on every text.
"""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from tokexp import bytemap
from tokexp.encoding import reference
from tokexp.errors import TokexpError
from tokexp.formats import rank_file
from tokexp.formats.hf_stages import steps
from tokexp.runtimes.base import Library, Runtime, RuntimeCheck, Verdict, disagreement
from tokexp.spec import RESULT, Spec
from tokexp.util.forks import cached_property

# A few merges out of id order are worth reporting as mismatches. RoBERTa's thousands are its design.
_STRAY_MERGES = 100


class Tiktoken(Library):
    name = "tiktoken"

    def __init__(self, encoding: Any, always: Collection[str] = ()) -> None:
        """`always` names the special tokens that stand for ordinary added tokens, which match in any text."""
        self._encoding = encoding
        self._always = set(always)
        self.added_ids = set(map(encoding.encode_single_token, encoding.special_tokens_set))
        self.size = encoding.n_vocab

    def encode_lists(self, texts: list[str], threads: int = -1) -> list[list[int]]:
        if not self._always:
            return list(map(self._encoding.encode_ordinary, texts))
        encode = self._encoding.encode
        return [encode(text, allowed_special=self._always, disallowed_special=()) for text in texts]

    def decode_batch(self, batch: Iterable[list[int]]) -> list[str]:
        return list(map(self._encoding.decode, batch))

    @cached_property
    def _unsplit(self) -> Any:
        tokens = self._encoding.token_byte_values()
        ranks = {token: self._encoding.encode_single_token(token) for token in tokens}
        return rank_file.encoding("unsplit", "(?s).+", ranks)

    def run_model(self, pre_token: str) -> list[int]:
        return self._unsplit.encode_ordinary(pre_token)

    def token(self, token_id: int) -> str:
        return bytemap.to_unicode(self._encoding.decode_single_token_bytes(token_id))


class TiktokenRuntime(Runtime):
    name = "tiktoken"

    def verdict(self, check: RuntimeCheck) -> Verdict:
        if not check.spec.rules.byte_level:
            return Verdict("not applicable", "inferred", "It runs only byte-level BPE.")
        if reason := missing_feature(check.spec):
            return Verdict("different", "inferred", f"{reason} So export_tiktoken refuses.")
        doubt = merge_conflict(check.spec)
        try:
            found = disagreement(check.encoder, Tiktoken(rank_file.to_tiktoken(check.spec)), check.texts)
        except TokexpError as error:  # tiktoken is not installed, or fails on the regex
            return Verdict("conditional", "inferred", f"{doubt or 'The merges suit a rank file.'} {error}")
        if found:
            return Verdict("different", "run", f"{found} So export_tiktoken refuses. {doubt or ''}".strip())
        agreement = f"it gives the same ids for all {len(check.texts):,} texts"
        if doubt:
            return Verdict("conditional", "run", f"{doubt} So export_tiktoken refuses, although {agreement}.")
        return Verdict("same", "run", f"With export_tiktoken's file, {agreement}.")

    def exported(self, spec: Spec) -> Library:
        if not spec.rules.byte_level:
            raise TokexpError("This tokenizer is not byte-level.")
        if reason := _missing_byte(spec):
            raise TokexpError(reason)
        first_built = list(dict.fromkeys(spec.merges[:, RESULT].tolist()))
        if np.count_nonzero(np.diff(first_built) < 0) > _STRAY_MERGES:
            raise TokexpError("It merges in the order of the ids, and this tokenizer has another order.")
        always = [token.content for token in spec.added if not token.special]
        return Tiktoken(rank_file.to_tiktoken(spec), always)


def _missing_byte(spec: Spec) -> str | None:
    missing = spec.missing_bytes
    return f"It fails on a byte that has no token, such as {missing[0]:#04x}." if missing else None


def missing_feature(spec: Spec) -> str | None:
    """Something around the merges that tiktoken cannot do, or None."""
    try:
        pattern = rank_file.pattern_of(spec)
    except TokexpError:
        return "It runs only byte-level BPE with one regex, no prefix space and no normalizer."
    if any(spec.model_extras.values()):
        return "It has no subword prefixes or suffixes."
    if reason := _missing_byte(spec):
        return reason
    for token in spec.added:
        if not token.special:
            return f"It has no added tokens that match in ordinary text, such as {token.content!r}."
        if token.lstrip or token.rstrip or token.single_word:
            return f"Its special tokens ignore what is beside them, and {token.content!r} does not."
    return _regex_conflict(spec, pattern)


def _regex_conflict(spec: Spec, pattern: str) -> str | None:
    try:
        theirs = rank_file.split_stage(pattern)
    except TokexpError as error:
        return str(error)
    if theirs["pattern"]["Regex"] not in (pattern, rank_file.GPT2):
        return "It reads the regex differently from tokenizers."
    if theirs["invert"] and not any(step.get("invert") for step in steps(spec.pipeline["pre_tokenizer"])):
        return "It drops the text that the regex does not match."
    return None


def merge_conflict(spec: Spec) -> str | None:
    """Why ranks could merge some text differently from the merge list, or None if they cannot."""
    if spec.origin == "tiktoken":  # its merges were derived from ranks
        return None
    latest, latest_text = -1, ""
    for index in spec.ordinary.nonzero()[0].tolist():
        if len(token := spec.tokens[index] or "") < 2:
            continue
        parts, text = reference.parts(spec, token, at_least=2), spec.token_text(index)
        ids = [spec.vocab.get(part, -1) for part in parts]
        merge = spec.pairs.get((ids[0], ids[1])) if len(ids) == 2 else None
        if merge is None and (len(parts) == 2 or not spec.ignore_merges):
            return f"It would give the token {text!r} where the merges leave {len(parts)} parts."
        if merge is not None:
            if merge[0] <= latest:
                return f"It merges in the order of the ids, but {text!r} is built before {latest_text!r}."
            latest, latest_text = merge[0], text
    return None
