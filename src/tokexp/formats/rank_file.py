"""tiktoken's rank file, in which each line holds a token in base64 and its rank, which is also its id.

The regex that goes with it is translated exactly to the dialect of `tokenizers`, or refused.
"""

import base64
import re
from binascii import a2b_base64
from collections.abc import Mapping
from itertools import accumulate, pairwise
from typing import Any

import tokenizers

from tokexp import bytemap, merges
from tokexp.errors import TokexpError, library_errors, require, warn
from tokexp.formats import files, hf_stages
from tokexp.spec import MAX_IDS, AddedToken, Spec

GPT2 = r"""'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"""
_CONTRACTION, _LEAD = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"[^\r\n\p{L}\p{N}]?"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{_SPACES}"
O200K = (
    rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"
)
# tiktoken's faster spellings of GPT-2's pattern, which cut every text the same way.
_SAME_AS_GPT2 = (
    r"""'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s""",
    r"""'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+""",
)

_LEXEME = re.compile(
    r"""\\[pPxu]\{[^}]*\} | \\[pP]\w | \\x\w\w | \\u\w{4} | \\.
      | \A\(\?i\) | \(\?<?[=!] | \(\?[^:)>]*[:)>]? | \{\d+,?\d*\}[+?]?
      | \[:\^?\w+:\] | \[\^?\]? | -- | ~~ | .""",
    re.VERBOSE | re.DOTALL,
)
_SHARED_GROUPS = ("(", "(?:", "(?i:", "(?>", "(?=", "(?!", "(?<=", "(?<!")
_WORD = r"\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\x{200C}\x{200D}"
_ANYWHERE = {r"\w": f"[{_WORD}]", r"\W": f"[^{_WORD}]"}
_OUTSIDE_CLASSES = {"$": r"\z", "^": r"\A"}  # to `tokenizers`, these two match at every line
_FIRST_LINE = re.compile(rb"\s*[A-Za-z0-9+/=]+[ \t]+\d+\s")


def looks_like(data: bytes) -> bool:
    return _FIRST_LINE.match(data[:10_000]) is not None


def parse(data: bytes, source: object) -> dict[bytes, int]:
    ranks: dict[bytes, int] = {}
    lines = files.as_lines(data, MAX_IDS, source)
    for number, line in enumerate(lines, 1):
        if not line:
            continue
        try:
            encoded, digits = line.split()
            # Whisper's multilingual file spells an empty token "=".
            token, rank = b"" if encoded == "=" else a2b_base64(encoded, strict_mode=True), int(digits)
        except ValueError:
            cause = f"line {number:,}, {line!r:.60}, is cut off or not a base64 token and its rank"
            raise files.damaged(source, cause) from None
        if number == len(lines) and rank in ranks.values():
            raise files.damaged(source, f"it is cut off, or its last line has the duplicate id {rank}")
        if ranks.setdefault(token, rank) != rank:
            raise files.damaged(source, f"line {number:,} is a duplicate of the token {token!r:.60}")
    return ranks


def from_ranks(
    ranks: Mapping[bytes, int], pattern: str, specials: Mapping[str, int], name: str, source: object
) -> Spec:
    """The tokenizer that `tiktoken.Encoding` makes of the same three things."""
    pre_tokenizers = [split_stage(pattern), hf_stages.byte_level(use_regex=False)]
    spelled, offsets = bytemap.to_unicode(b"".join(ranks)), pairwise([0, *accumulate(map(len, ranks))])
    vocab = dict(zip([spelled[start:end] for start, end in offsets], ranks.values(), strict=True))
    names: dict[int, str] = {}  # tiktoken lets special tokens share an id, and tokenizer.json does not
    for content, token_id in specials.items():
        if (first := names.setdefault(token_id, content)) != content:
            warn(f"In {source}, {first!r} and {content!r} share the id {token_id}. Only the first is kept.")
    specials = {content: token_id for token_id, content in names.items()}
    if clash := vocab.keys() & specials.keys():
        raise files.damaged(source, f"{min(clash)!r} is both a special token and an ordinary one")
    tokens = files.tokens_by_id({**vocab, **specials}, source)
    files.check_split_work(vocab, source)
    if missing := [byte for byte, char in enumerate(bytemap.ALPHABET) if char not in vocab]:
        cause = f"it is cut off or has no token for the byte {missing[0]:#04x}, on which tiktoken would fail"
        raise files.damaged(source, cause)
    return Spec(
        "bytes",
        "tiktoken",
        name,
        tuple(tokens),
        merges.every_split(vocab, range(len(tokens))),
        tuple(AddedToken(token_id, names[token_id]) for token_id in sorted(names)),
        ignore_merges=True,
        pipeline={
            "pre_tokenizer": hf_stages.sequence("pre_tokenizer", pre_tokenizers),
            "decoder": hf_stages.byte_level(use_regex=True, add_prefix_space=True),
        },
    )


def pattern_of(spec: Spec) -> str:
    """The one regex that does all of a tokenizer's splitting, which is all that tiktoken can run."""
    if spec.rules.byte_level and not hf_stages.steps(spec.pipeline.get("normalizer")):
        match hf_stages.steps(spec.pipeline.get("pre_tokenizer")):
            case [{"type": "ByteLevel", "use_regex": True, "add_prefix_space": False}]:
                return GPT2
            case [
                {"type": "Split", "pattern": {"Regex": regex}} as split,
                {"type": "ByteLevel", "use_regex": False, "add_prefix_space": False},
            ] if (split["behavior"], split["invert"]) in (("Isolated", False), ("Removed", True)):
                return regex
    raise TokexpError(
        f"tiktoken cannot run {spec.name}: it takes only byte-level BPE with one regex and no normalizer. "
        "Use the saved tokenizer.json instead."
    )


def ranks_of(spec: Spec) -> dict[bytes, int]:
    """Ids as ranks. They merge as the tokenizer does for origin "tiktoken"; otherwise that needs a check."""
    return {spec.token_bytes(index): index for index in spec.ordinary.nonzero()[0].tolist()}


def to_bytes(ranks: Mapping[bytes, int]) -> bytes:
    return b"".join(b"%s %d\n" % (base64.b64encode(token) or b"=", rank) for token, rank in ranks.items())


def to_tiktoken(spec: Spec) -> Any:
    """A `tiktoken.Encoding` of `ranks_of(spec)`, with every added token as a special one."""
    return encoding(spec.name, pattern_of(spec), ranks_of(spec), dict(spec.added_ids))


def encoding(name: str, pattern: str, ranks: dict[bytes, int], specials: dict[str, int] | None = None) -> Any:
    tiktoken = require("tiktoken", "examples")
    with library_errors(f"tiktoken cannot run {name}. Use a tokenizer.json instead"):
        return tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens=specials or {})


def split_stage(pattern: str) -> hf_stages.Stage:
    """The Split that cuts text as tiktoken does with `pattern`."""
    if not isinstance(pattern, str) or not pattern:
        raise TokexpError(f"pattern must be the rank file's regex as a string, not {pattern!r:.80}.")
    regex = GPT2 if pattern in _SAME_AS_GPT2 else _translate(pattern)
    with library_errors(f"The pattern {pattern!r:.200} is not a valid regex. Fix it"):
        eraser = tokenizers.normalizers.Replace(tokenizers.Regex(regex), "")
        missed = eraser.normalize_str(_sample())
    # tiktoken drops the text that its pattern misses.
    return hf_stages.split(regex, "Removed", invert=True) if missed else hf_stages.split(regex)


def _sample() -> str:
    """The first two planes of Unicode, then each kind of character beside each other kind."""
    kinds = "aA1 \n\t'.\u0301中\U00020000\U000e0001\U0010ffff"
    points = [*range(0xD800), *range(0xE000, 0x20000)]
    return "".join(map(chr, points)) + "".join(left + right for left in kinds for right in kinds)


def _translate(pattern: str) -> str:
    out: list[str] = []
    open_at: list[int] = []  # where in `out` each unclosed group or class starts
    atom = classes = 0  # where the last thing that can be repeated starts; how many classes are open
    for lexeme in _LEXEME.findall(pattern):
        if _differs(lexeme, classes > 0):
            raise TokexpError(
                f"The pattern {pattern!r:.200} uses {lexeme}, which tiktoken and tokenizers read "
                "differently. Write the pattern without it."
            )
        if lexeme[0] == "{" and lexeme[1:] and lexeme[-1] == "+" and not classes:
            # Possessive to tiktoken, but "one or more of these" to `tokenizers`.
            out[atom:] = ["(?>", *out[atom:], lexeme[:-1], ")"]
            continue
        atom = len(out)
        if lexeme[0] == "[" or (lexeme in _SHARED_GROUPS and not classes):
            open_at.append(atom)
            classes += lexeme[0] == "["
        elif lexeme == ("]" if classes else ")") and open_at:
            atom = open_at.pop()
            classes -= lexeme == "]"
        out.append(_respell(lexeme if classes else _OUTSIDE_CLASSES.get(lexeme, lexeme)))
    return "".join(out)


def _differs(lexeme: str, in_class: bool) -> bool:
    if lexeme[0] == "\\":
        letter = lexeme[1:2]
        return letter in "<>" or (letter.isascii() and letter.isalnum() and letter not in "pPxusSdDwWrntfvAz")
    if in_class:
        return lexeme in ("--", "~~") or lexeme.startswith(("[:", "(?"))
    unknown_group = lexeme.startswith("(?") and lexeme not in (*_SHARED_GROUPS, "(?i)")
    return unknown_group or lexeme.startswith("[:") or bool(re.fullmatch(r"\{\d+\}\?", lexeme))


def _respell(lexeme: str) -> str:
    if re.fullmatch(r"\\[pP]\w|\\x[89a-fA-F]\w", lexeme):
        return f"{lexeme[:2]}{{{lexeme[2:]}}}"
    if lexeme.startswith(r"\u{"):
        return r"\x" + lexeme[2:]
    return _ANYWHERE.get(lexeme, lexeme)
