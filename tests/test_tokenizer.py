import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import tokenizers
from support import GPT2, SURROGATES, T5, TRICKY, byte_bpe, hub_file, loaded

import tokexp
from tokexp import TokexpError
from tokexp.encoding.batch import BLOCK_CHARS
from tokexp.tokenizer import encoder_of

SOURCES = [GPT2, "example:mistral", T5]
FEW = [*TRICKY, " ".join(TRICKY) * 5]
REPEATS = 5 * BLOCK_CHARS // sum(map(len, FEW))  # enough for three threads
MANY = FEW * REPEATS


@pytest.fixture
def small():
    return tokexp.load(byte_bpe(["a b", "ab c", "< b"]))


def test_special_token_text_stays_text_unless_allowed():
    tok, text = loaded("example:llama3"), "a<|eot_id|>b"
    assert tok.encode(text, allow_special=True) == [64, 128009, 65]
    assert max(tok.encode(text)) < 128000
    assert tok.decode([64, 128009, 65]) == tok.decode(tok.encode(text)) == text


@pytest.mark.parametrize("source", ["example:mistral", T5])
def test_control_pieces_stay_text_unless_allowed(source):
    tok = loaded(source)
    assert tok.token_to_id("</s>") in tok.encode("a</s>", allow_special=True)
    assert tok.token_to_id("</s>") not in tok.encode("a</s>")


def test_special_tokens_match_only_in_the_parts_that_allow_them():
    tok, end = loaded(GPT2), "<|endoftext|>"
    parts = [(end, True), (end + end[:3], False), (end[3:], True)]
    assert encoder_of(tok).encode_parts(parts) == [50256, *tok.encode(end * 2)]


def test_a_batch_is_flat_arrays_and_a_sequence(small):
    batch = small.encode_batch(text for text in ["abc", "", "xab"])
    assert (batch.ids.tolist(), batch.offsets.tolist()) == ([257, 120, 256], [0, 1, 1, 3])
    assert (len(batch), batch[-1], batch[1:], batch.lengths.tolist()) == (
        3,
        [120, 256],
        [[], [120, 256]],
        [1, 0, 2],
    )
    assert list(small.encode_batch(pd.Series(["abc"]))) == [[257]]
    assert len(small.encode_batch([])) == 0
    with pytest.raises(IndexError):
        batch[3]


def test_decode_takes_any_sequence_of_ids(small):
    assert small.decode(np.array([257, 120])) == small.decode(iter([257, 120])) == "abcx"
    assert small.decode([]) == ""
    assert small.decode([0xC3]) == "\ufffd"


def test_merges_can_be_looked_up(small):
    assert small.merge_of("ab", "c") == small.merge_of(256, 99) == (1, 257)
    assert small.merge_of("b", "c") is small.merge_of("zz", "c") is None
    assert small.merges.loc[1, ["priority", "left", "right", "result"]].tolist() == [1, "ab", "c", "abc"]


def test_a_trace_lists_each_merge_and_shows_text_as_text(small):
    trace = small.trace("abc")
    assert trace.table[["left", "right", "result"]].to_numpy().tolist() == [
        ["a", "b", "ab"],
        ["ab", "c", "abc"],
    ]
    assert trace.ids == [257]
    shown = loaded(GPT2).trace("a </div>")._repr_html_()
    assert "&lt;/" in shown


@pytest.mark.parametrize("source", SOURCES)
def test_threads_change_no_id(source):
    tok = loaded(source)
    expected = list(map(tok.encode, FEW)) * REPEATS
    for threads in 1, 3:
        assert list(tok.encode_batch(MANY, threads=threads)) == expected


def test_one_tokenizer_serves_several_threads_from_its_first_call():
    expected = [each.ids for each in tokenizers.Tokenizer.from_file(hub_file(GPT2)).encode_batch(TRICKY[:50])]
    tok = pickle.loads(pickle.dumps(loaded(GPT2)))
    jobs = [
        lambda: [tok.encode(text, allow_special=True) for text in TRICKY[:50] * 20],
        lambda: list(tok.encode_batch(TRICKY[:50] * 20, allow_special=True)),
    ]
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda job: job(), jobs * 6)) == [expected * 20] * 12


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_encodes_with_threads():
    tok = loaded(GPT2)
    expected = tok.encode_batch(MANY, threads=2).ids

    def child():
        raise SystemExit(not np.array_equal(tok.encode_batch(MANY, threads=2).ids, expected))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0


@pytest.mark.parametrize("source", SOURCES)
def test_a_lone_surrogate_is_named(source):
    tok = loaded(source)
    for text in SURROGATES:
        with pytest.raises(TokexpError, match="lone surrogate"):
            tok.encode(text)
    with pytest.raises(TokexpError, match="lone surrogate"):
        tok.encode_batch([*SURROGATES, *MANY], threads=2)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("bad", [-1, 10**6, 2**31, 2**70])
def test_an_id_out_of_range_is_named(source, bad):
    with pytest.raises(TokexpError, match=f"^{bad} is not an id"):
        loaded(source).decode([5, bad])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tok: tok.encode(["a"]), "use encode_batch"),
        (lambda tok: tok.encode(b"a"), "not bytes"),
        (lambda tok: tok.encode_batch("a"), "use encode"),
        (lambda tok: tok.encode_batch(["a", None]), "Text 1 is NoneType"),
        (lambda tok: tok.encode_batch(pd.DataFrame({"text": ["a"]})), "one column"),
        (lambda tok: tok.encode_batch(["a"], threads=0), "threads"),
        (lambda tok: tok.decode("a"), "whole numbers"),
        (lambda tok: tok.decode([1.5]), "whole numbers"),
        (lambda tok: tok.decode([[1]]), "whole numbers"),
        (lambda tok: tok.id_to_token(-1), "not an id"),
        (lambda tok: tok.id_to_token(np.array([1, 2])), "not an id"),
        (lambda tok: tok.token_to_id(["a"]), "one str"),
        (lambda tok: tok.token_to_id(b"a"), "one str"),
        (lambda tok: tok.trace("a" * 5000), "at most"),
    ],
)
def test_bad_arguments(small, call, message):
    with pytest.raises(TokexpError, match=message):
        call(small)


@pytest.mark.parametrize("kind", ["chars", "bytes"])
def test_a_normalized_added_token_decodes_as_in_tokenizers(kind):
    hf = loaded("example:mistral").to_hf().backend_tokenizer if kind == "chars" else byte_bpe()
    hf.normalizer = hf.normalizer or tokenizers.normalizers.Lowercase()
    hf.add_tokens(["FooBar"])
    ids = hf.encode("a FooBar b", add_special_tokens=False).ids
    assert hf.token_to_id("FooBar") in ids
    assert tokexp.load(hf).decode(ids) == hf.decode(ids)


def test_a_regex_that_its_engine_gives_up_on_is_an_error_and_no_panic():
    hf = byte_bpe()
    runaway = tokenizers.pre_tokenizers.Split(tokenizers.Regex(r"(a|aa)+\1b$"), "isolated")
    hf.pre_tokenizer = tokenizers.pre_tokenizers.Sequence([runaway, hf.pre_tokenizer])
    with pytest.raises(TokexpError, match="pre-tokenizer"):
        tokexp.load(hf).encode("a" * 60 + "bc")
