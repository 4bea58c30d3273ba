"""A tiktoken regex in the dialect of `tokenizers`: translated exactly, or refused by name."""

import re

import tokenizers

from tokexp.errors import TokexpError, library_errors
from tokexp.formats import hf_stages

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


def split_stage(pattern: str) -> hf_stages.Stage:
    """The Split that cuts text as tiktoken does with `pattern`."""
    if not isinstance(pattern, str) or not pattern:
        raise TokexpError(f"pattern must be the rank file's regex as a string, not {pattern!r:.80}.")
    regex = GPT2 if pattern in _SAME_AS_GPT2 else _translate(pattern)
    with library_errors(f"The pattern {pattern!r:.200} is not a valid regex. Mend it"):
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
