"""A rank file's regex cuts text as it does in tiktoken, or is refused."""

import itertools

import pytest
import tiktoken
from format_checks import SHORT, hf_ids, rank_text, write
from tiktoken_ext.openai_public import r50k_pat_str

import tokexp

# With every pair of these bytes a token, a wrong cut shows in the ids.
_PAIRS = map(bytes, itertools.product(b" \n'_-.0123aAsStT\xc3\xa9\xcc\x81\xe2\x80\x8d", repeat=2))
RANKS = {token: rank for rank, token in enumerate([*(bytes([byte]) for byte in range(256)), *_PAIRS])}
TEXTS = [*SHORT, "0123012301 a\u0301_a\u200da²", "a  \n\nat  \n", "'S 'T's é.-", "as\nas"]


@pytest.fixture(scope="module")
def rank_file(tmp_path_factory):
    return write(tmp_path_factory.mktemp("ranks"), {"a.tiktoken": rank_text(RANKS)}) / "a.tiktoken"


@pytest.mark.parametrize(
    "pattern",
    [
        r50k_pat_str,
        r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s",
        r"(?:[0-9][0-9]){1,2}+|[\s\S]",
        r"\w+|\W",
        r"^as|s$|[\s\S]",
        r"\pL+|[\xe9\u{301}]+",
        r"[\p{L}&&[^\p{Lu}]]+|.",
        r"[a-z]+",
    ],
)
def test_patterns_agree_with_tiktoken_here_and_in_the_export(rank_file, pattern):
    theirs = tiktoken.Encoding("a", pat_str=pattern, mergeable_ranks=RANKS, special_tokens={})
    tok, expected = tokexp.load(rank_file, pattern=pattern), list(map(theirs.encode_ordinary, TEXTS))
    assert list(tok.encode_batch(TEXTS)) == expected
    assert hf_ids(tok.to_hf().backend_tokenizer, TEXTS) == expected


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        (r"\ba+", r"uses \\b"),
        (r"[[:alpha:]]+", "read differently"),
        (r"(?s).+", "read differently"),
        ("(a", "not a valid regex"),
        ("", "as a string"),
        (5, "as a string"),
    ],
)
def test_other_patterns_are_refused_by_name(rank_file, pattern, cause):
    with pytest.raises(tokexp.TokexpError, match=cause):
        tokexp.load(rank_file, pattern=pattern)
