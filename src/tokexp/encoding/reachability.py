"""Tokens that are never emitted: merges do not build them, or no text puts them inside one pre-token.

A token need not be a pre-token itself. It may be the inside of one (`"\\n\\n "` needs another newline after
it), or begin or end within a character. So it is tried in several surroundings, completed in several ways.
"""

import codecs
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import chain, product

import numpy as np

from tokexp.encoding import stages
from tokexp.encoding.batch import Pieces
from tokexp.encoding.char_classes import members
from tokexp.encoding.encoder import Encoder
from tokexp.encoding.scripts import SCRIPTS
from tokexp.errors import TokexpError
from tokexp.formats import hf_stages
from tokexp.spec import SPACE, USER_DEFINED, Spec

CROSSES = "crosses a pre-tokenizer boundary"
NORMALIZED = "the normalizer or pre-tokenizer rewrites its text"
HOLDS_ADDED = "contains an added token, which is matched first"
NOT_UTF8 = "its bytes occur in no UTF-8 text"
NOT_BYTES = "is not spelled in the byte alphabet"
EMPTY = "is empty"

_CONTINUATIONS = bytes(range(0x80, 0xC0))
_SURROUNDINGS = [("", ""), ("a", "a"), ("!", "!"), (" ", ""), ("", "a"), ("", "\n"), ("a", ""), ("!", "")]


def unreachable(spec: Spec, first: int = 0, encoder: Encoder | None = None) -> list[int]:
    """The ids of the ordinary tokens that merges alone do not build from their own text.

    Only ids from `first` on are tried. Passing the tokenizer's `encoder` saves building one.
    SentencePiece can merge a character that has no row, but tokenizer.json cannot, so such a token counts.
    In Unigram they are the tokens that another cut of their own text outscores. WordPiece has none.
    """
    ids = first + np.flatnonzero(spec.ordinary[first:])
    tokens = [spec.tokens[index] or "" for index in ids.tolist()]
    if spec.rules.has_merges:
        symbols = {token for token in spec.vocab if len(token) == 1}
        texts = (_as_piece(spec, token) if symbols.issuperset(token) else b"" for token in tokens)
        built = (encoder or Encoder(_merges_only(spec))).encode_pieces(Pieces.from_bytes(texts))
    elif spec.scores is not None:
        built = (encoder or Encoder(spec)).encode_pieces(Pieces.from_bytes(map(str.encode, tokens)))
    else:
        return []
    firsts = np.append(built.ids, -1)[built.offsets[:-1]]
    return ids[(built.lengths != 1) | (firsts != ids)].tolist()


def _merges_only(spec: Spec) -> Spec:
    """`spec` without the stages and fallbacks that could keep it off the kernel."""
    if spec.sentencepiece is not None:
        return spec
    pipeline = {"pre_tokenizer": hf_stages.byte_level(use_regex=False)} if spec.rules.byte_level else {}
    return replace(spec, pipeline=pipeline, byte_fallback=False, unk_id=None)


def _as_piece(spec: Spec, token: str) -> bytes:
    """A token as it stands in a pre-token, or nothing if it is not spelled in the vocabulary's alphabet."""
    try:
        return spec.rules.to_piece(token)
    except TokexpError:
        return b""


def why_unreachable(spec: Spec, tokens: Sequence[str]) -> dict[str, str]:
    """The tokens (spelled as `spec` does) that no merges could make appear, each with the reason."""
    encoder = Encoder(spec)
    if spec.rules.marks_word_starts:
        return _why_no_word(spec, encoder, tokens)
    added = [token.content for token in spec.added if not token.special]
    added += [spec.tokens[index] or "" for index in spec.ids_of_type(USER_DEFINED)]
    targets = {token: piece for token in tokens if (piece := _as_piece(spec, token))}
    found = {token: NOT_BYTES if token else EMPTY for token in tokens if token not in targets}

    def pre_tokens(texts: Iterable[str]) -> list[bytes]:
        plain = [text.replace(SPACE, " ") if spec.rules.marks_spaces else text for text in texts]
        return encoder.pre_tokens(plain).tolist()

    named_letters = _named_letters(spec)
    # Most tokens are a pre-token as they stand, with or without a dummy prefix. One batch clears those.
    alone = set(pre_tokens(target.decode(errors="ignore") for target in targets.values()))
    alone |= {piece.removeprefix(SPACE.encode()) for piece in alone if spec.rules.marks_spaces}
    for token, target in targets.items():
        if target in alone:
            continue
        texts = _completions(target)
        pieces = pre_tokens(before + text + after for text in texts for before, after in _SURROUNDINGS)
        if not texts:
            found[token] = NOT_UTF8
        elif any(target in piece for piece in pieces) or any(
            target in piece for piece in pre_tokens(_among_letters(target, named_letters))
        ):
            continue
        elif any(content in text for content in added for text in texts):
            found[token] = HOLDS_ADDED
        else:
            found[token] = CROSSES if target in b"".join(pre_tokens(texts[:1])) else NORMALIZED
    return found


def _why_no_word(spec: Spec, encoder: Encoder, tokens: Sequence[str]) -> dict[str, str]:
    """For WordPiece, where a token must start a piece, or else follow something inside one."""
    texts = {token: spec.rules.unspell(token).decode() for token in tokens}
    trials = {
        token: [text[1:]] if text[0] == " " else ["a" + text, "!" + text] for token, text in texts.items()
    }
    pieces = set(map(bytes.decode, encoder.pre_tokens(chain.from_iterable(trials.values())).tolist()))
    found = {}
    for token, listed in trials.items():
        if pieces.isdisjoint(listed):
            is_kept = listed[0] in stages.normalize(spec, listed[0]).replace(" ", "") or " " in listed[0]
            found[token] = EMPTY if not token else CROSSES if is_kept else NORMALIZED
    return found


def _named_letters(spec: Spec) -> list[str]:
    """The letters and marks of each script that the tokenizer's regex treats in its own way."""
    named = set(re.findall(r"p\{(\w+)\}", json.dumps(spec.pipeline.get("pre_tokenizer")))) & set(SCRIPTS)
    return [
        "".join(map(chr, np.flatnonzero(members(rf"\p{{{script}}}")).tolist())) for script in sorted(named)
    ]


def _among_letters(data: bytes, scripts: Sequence[str]) -> Iterator[str]:
    """Texts that hold `data` inside words of its own letters, and of each of `scripts`.

    A phrase such as `ों के` starts with a mark, and is one piece only after a letter of its own script.
    """
    own = "".join(filter(str.isalpha, data.decode(errors="ignore")))
    for alphabet in filter(None, [own[:1], *scripts]):
        letter = next(filter(str.isalpha, alphabet))
        for text in _completions(data, alphabet if alphabet in scripts else ""):
            yield from (before + text + letter for before in (letter, f"{letter} ", ""))


def _completions(data: bytes, alphabet: str = "") -> list[str]:
    """Texts that contain `data`: its cut characters, if any, are completed to each category of character.

    With an `alphabet`, they are completed to its characters only.
    """
    body = data.lstrip(_CONTINUATIONS)
    try:
        middle, used = codecs.utf_8_decode(body, "strict", False)
    except UnicodeDecodeError:
        return []
    head, tail = data[: len(data) - len(body)], body[used:]
    return [
        first + middle + last
        for first in _ending_in(head, alphabet)
        for last in _starting_with(tail, alphabet)
    ]


@cache
def _ending_in(head: bytes, alphabet: str) -> list[str]:
    if not head:
        return [""]
    if alphabet:
        return _one_per_category(char for char in map(str.encode, alphabet) if char.endswith(head))
    leads = (bytes([lead, *more]) for size in range(3 - len(head) + 1) for lead, *more in _openings(size))
    return _one_per_category(lead + head for lead in leads)


def _openings(size: int) -> Iterator[tuple[int, ...]]:
    """Lead bytes with `size` continuation bytes. Of the astral planes, only the first has many kinds."""
    return product([0xF0] if size == 2 else range(0xC2, 0xF5), *[_CONTINUATIONS] * size)


@cache
def _starting_with(tail: bytes, alphabet: str) -> list[str]:
    if not tail:
        return [""]
    if alphabet:
        return _one_per_category(char for char in map(str.encode, alphabet) if char.startswith(tail))
    missing = 2 + (tail[0] >= 0xE0) + (tail[0] >= 0xF0) - len(tail)
    rests = product(*[_CONTINUATIONS, _CONTINUATIONS, b"\x80"][:missing])
    return _one_per_category(tail + bytes(rest) for rest in rests)


def _one_per_category(candidates: Iterable[bytes]) -> list[str]:
    """One valid character of each class that splitting patterns tell apart."""
    kinds: dict[str, str] = {}
    for candidate in candidates:
        if len(char := candidate.decode(errors="ignore")) == 1 and char.encode() == candidate:
            category = unicodedata.category(char)
            kinds.setdefault(category if category[0] == "L" else category[0], char)
    return list(kinds.values())
