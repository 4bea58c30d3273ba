import itertools
import re
from pathlib import Path

import pytest
import tiktoken
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from support import GPT2, SMOLLM, TRICKY, byte_bpe, loaded

import tokexp
from tokexp import TokexpError, export_tiktoken
from tokexp.formats import rank_file
from tokexp.runtimes.ranks import merge_conflict


def opened(exported, monkeypatch):
    from tiktoken.load import load_tiktoken_bpe

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    ranks = load_tiktoken_bpe(str(exported.path))
    return tiktoken.Encoding(
        "", pat_str=exported.pattern, mergeable_ranks=ranks, special_tokens=exported.special_tokens
    )


def test_the_documented_lines_read_the_file_as_it_is_now(tmp_path):
    page = (Path(__file__).parents[2] / "docs/deployment.md").read_text(encoding="utf-8")
    block = re.findall(r"```python\n(.*?)```", page, re.DOTALL)[-1]
    for merges in ["a b"], ["a b", "ab c"]:
        names = {"ranks": export_tiktoken(byte_bpe(merges), tmp_path / "ranks", overwrite=True)}
        exec(re.sub(r"(?m)^ranks = .*", "", block), names)
        assert names["encoding"].encode("abc") == byte_bpe(merges).encode("abc").ids


@pytest.mark.parametrize(("source", "split"), [(GPT2, "phrases"), ("example:llama3", "marks")])
def test_tiktoken_reads_an_extended_tokenizer(source, split, tmp_path, monkeypatch, recwarn):
    hindi = tokexp.examples.texts("hi")
    new = tokexp.extend(loaded(source), hindi[:500], 200, split=split)
    exported = export_tiktoken(new, tmp_path / "new.tiktoken")
    encoding, texts = opened(exported, monkeypatch), TRICKY + hindi[500:700]
    assert list(map(encoding.encode_ordinary, texts)) == list(new.encode_batch(texts))
    marked = f"a{exported.table['token'][0]}b"
    assert encoding.encode(marked, allowed_special="all") == new.encode(marked, allow_special=True)
    assert "new.tiktoken" in repr(exported) and "new.tiktoken" in exported._repr_html_()


@st.composite
def merge_lists(draw):
    tokens, merges = ["a", "b"], []
    for _ in range(draw(st.integers(1, 5))):
        pair = draw(st.tuples(st.sampled_from(tokens), st.sampled_from(tokens)))
        if " ".join(pair) not in merges and len("".join(pair)) < 6:
            tokens.append("".join(pair))
            merges.append(" ".join(pair))
    return merges


@settings(max_examples=80)
@given(merge_lists(), st.booleans())
def test_what_is_not_refused_agrees_on_every_short_text(merges, ignore_merges):
    backend = byte_bpe(merges, ignore_merges=ignore_merges)
    spec = tokexp.load(backend).spec
    texts = ["".join(letters) for length in range(1, 8) for letters in itertools.product("ab", repeat=length)]
    ours = [each.ids for each in backend.encode_batch(texts)]
    agrees = list(map(rank_file.to_tiktoken(spec).encode_ordinary, texts)) == ours
    assert agrees or merge_conflict(spec)


def with_regex(regex):
    backend, stages = byte_bpe(["a b"]), tokenizers.pre_tokenizers
    backend.pre_tokenizer = stages.Sequence(
        [stages.Split(tokenizers.Regex(regex), "isolated"), stages.ByteLevel(False, use_regex=False)]
    )
    return backend


def with_added(token):
    backend = byte_bpe(["a b"])
    backend.add_tokens([token])
    return backend


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: byte_bpe(["b c", "a b", "ab c"], ignore_merges=True),
            "'abc' where the merges leave 2 parts",
        ),
        (lambda: byte_bpe(extra=["abc"]), "'abc' where the merges leave 3 parts"),
        (lambda: byte_bpe(["a b", "b c", "a bc", "c d", "ab c"]), "order of the ids"),
        (lambda: with_regex(r"\p{N}{1,3}+|\P{N}"), "reads the regex differently"),
        (lambda: with_regex(r"\p{L}+"), "drops the text"),
        (lambda: with_added("word"), "match in ordinary text"),
        (lambda: with_added(tokenizers.AddedToken("<mask>", special=True, lstrip=True)), "beside them"),
        (lambda: loaded(SMOLLM), "one regex"),
        (lambda: loaded("example:mistral"), "only byte-level"),
    ],
)
def test_refusals_write_nothing(make, message, tmp_path):
    with pytest.raises(TokexpError, match=message):
        export_tiktoken(make(), tmp_path / "ranks")
    assert not list(tmp_path.iterdir())


def test_a_file_is_replaced_only_on_request(tmp_path):
    (path := tmp_path / "ranks").write_text("mine")
    for target, message in (path, "overwrite=True"), (tmp_path, "is a folder"):
        with pytest.raises(TokexpError, match=message):
            export_tiktoken(byte_bpe(["a b"]), target)
    assert path.read_text() == "mine"
    export_tiktoken(byte_bpe(["a b"]), path, overwrite=True)
    assert path.read_text().endswith("YWI= 256\n")
