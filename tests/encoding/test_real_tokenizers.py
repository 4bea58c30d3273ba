"""Published tokenizers give their own library's ids, and its text back."""

import sys
from functools import cache

import pytest
import sentencepiece
import tiktoken
import tokenizers
from hypothesis import given
from support import GPT2, LANGUAGES, ROBERTA, SMOLLM, T5, TRICKY, hub_file, lines, loaded, shared, texts
from tiktoken.load import load_tiktoken_bpe

import tokexp
from tokexp.encoding.batch import BLOCK_CHARS
from tokexp.formats import example_files, hf_json
from tokexp.tokenizer import encoder_of

JITTED = [
    "llama3",
    "llama4",
    "llama3 json",
    GPT2,
    ROBERTA,
    SMOLLM,
    "mistral",
    "mistral v3",
    "chatglm3",
    "mistral json",
]


@cache
def pair(name):
    """Our tokenizer, and the reference's functions to encode a list of texts and to decode one."""
    if name in ("llama3", "llama4"):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("TIKTOKEN_CACHE_DIR", "")
            ranks = load_tiktoken_bpe(str(example_files.tokenizer_file(name)))
        pattern = example_files.llama_settings(name)[0]
        encoding = tiktoken.Encoding(name, pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
        return (
            loaded(f"example:{name}"),
            lambda rows: list(map(encoding.encode_ordinary, rows)),
            encoding.decode,
        )
    if name in (GPT2, ROBERTA, SMOLLM) or name.endswith(" json"):
        if name.endswith(" json"):
            hf = hf_json.to_tokenizers(loaded(f"example:{name.split()[0]}").spec)
        else:
            hf = tokenizers.Tokenizer.from_file(hub_file(name))
        tok = tokexp.load(hf)
        hf.encode_special_tokens = True
        return (
            tok,
            lambda rows: [each.ids for each in hf.encode_batch_fast(rows, add_special_tokens=False)],
            lambda ids: hf.decode(ids, skip_special_tokens=False),
        )
    file = {
        "mistral": lambda: example_files.tokenizer_file("mistral"),
        "mistral v3": lambda: next(example_files.tokenizer_file("mistral").parent.glob("*.model.v3")),
        "chatglm3": lambda: shared("tokenizers/chatglm3.model"),
        T5: lambda: hub_file(T5, "spiece.model"),
    }[name]()
    processor = sentencepiece.SentencePieceProcessor(model_file=str(file))
    return tokexp.load(file), processor.encode, processor.decode


def check(name, rows):
    tok, encode, decode = pair(name)
    expected, batch = encode(rows), tok.encode_batch(rows)
    assert [row for row, ids, ours in zip(rows, expected, batch, strict=True) if ids != ours] == []
    assert tok.decode_batch(batch) == list(map(decode, expected))


@pytest.mark.parametrize("name", [*JITTED, T5])
def test_tricky_strings(name):
    check(name, TRICKY)
    tok, encode, decode = pair(name)
    assert list(map(tok.encode, TRICKY)) == encode(TRICKY)
    assert encoder_of(tok).jitted == (name in JITTED)
    cut_short = [ids[1:-1] for ids in encode(TRICKY)]  # some now start or end inside a character
    assert list(map(tok.decode, cut_short)) == list(map(decode, cut_short))


@pytest.mark.parametrize("name", JITTED)
def test_every_line_of_the_test_corpora(name):
    check(name, [line for language in LANGUAGES for line in lines(f"{language}.test")])


@pytest.mark.parametrize("name", JITTED)
@given(texts)
def test_random_strings(name, text):
    tok, encode, _ = pair(name)
    assert tok.encode(text) == tok.encode_batch([text])[0] == tok.trace(text).ids == encode([text])[0]


@pytest.mark.parametrize("name", ["llama3", GPT2, "mistral"])
def test_long_runs(name):
    units = ["a", " ", "7", "漢", "ab", "\n", "=-", "😀", "कि", " a"]
    check(name, [f"x{unit * 17_001}y z" for unit in units])


@pytest.mark.parametrize("name", ["llama4", "mistral"])
def test_one_text_of_many_blocks(name):
    check(name, ["", "\n".join(TRICKY) * (BLOCK_CHARS // 1000), "a" + "1234567" * (BLOCK_CHARS // 3)])


@pytest.mark.parametrize("name", [GPT2, "mistral", T5])
def test_a_profiler_that_keeps_every_frame_changes_nothing(name):
    """Dask's workers and debuggers keep frames, and so the arrays that a finished call had."""
    rows = ["Plain words, which make few ids.", "𐍈" * BLOCK_CHARS, "𐍈" * BLOCK_CHARS]
    check(name, rows[:1])  # Compiling makes millions of frames.
    frames, before = [], sys.getprofile()
    sys.setprofile(lambda frame, *_: frames.append(frame))
    try:
        check(name, rows[:1])  # The output shrinks at the end.
        check(name, rows)  # It grows between blocks.
    finally:
        sys.setprofile(before)
