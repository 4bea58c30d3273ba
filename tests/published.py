"""Today's splitting regexes as their models publish them, and tiny tokenizers that cut with them."""

from support import byte_bpe
from tokenizers import Regex, pre_tokenizers

import tokexp
from tokexp import bytemap
from tokexp.formats import hf_stages

QWEN35 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CL100K = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
    r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)
_CASED = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+",
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*",
)
_REST = r" ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
TEKKEN = "|".join([*_CASED, r"\p{N}", _REST])
O200K = "|".join([*(word + "(?i:'s|'t|'re|'ve|'m|'ll|'d)?" for word in _CASED), r"\p{N}{1,3}", _REST])
DEEPSEEK_V3 = [
    "\\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
    "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
]


def with_patterns(regexes, *merges, **options):
    """A tiny byte-level tokenizer with a Split for each regex. The other arguments go to `byte_bpe`."""
    base = byte_bpe(*merges, **options)
    splits = [pre_tokenizers.Split(Regex(regex), "isolated") for regex in regexes]
    base.pre_tokenizer = pre_tokenizers.Sequence([*splits, pre_tokenizers.ByteLevel(False, use_regex=False)])
    return tokexp.load(base)


def pieces(tok, text):
    """The pieces that `tokenizers` cuts `text` into."""
    stage = hf_stages.build("pre_tokenizer", tok.spec.pipeline["pre_tokenizer"])
    return [bytemap.to_bytes(piece).decode() for piece, _ in stage.pre_tokenize_str(text)]
