import json
import os
import sys

import pytest
import tokenizers
from matplotlib.figure import Figure
from support import GPT2, ROBERTA, T5, TRICKY, byte_bpe, hub_file, loaded, train_sentencepiece
from tokenizers import normalizers, pre_tokenizers

import tokexp
from tokexp import TokexpError
from tokexp.deploy import parity as parity_module

TEXTS = [text for text in TRICKY if text]


def checks(result):
    return set(zip(result.table["library"], result.table["source"], strict=True))


@pytest.mark.parametrize(
    ("source", "second", "original"),
    [
        ("example:llama3", "tiktoken", "tiktoken"),
        ("example:mistral", "sentencepiece", "sentencepiece"),
        (GPT2, "tiktoken", "tokenizers"),
    ],
)
def test_real_tokenizers_agree_with_every_library_that_applies(source, second, original):
    result = tokexp.parity(source, TEXTS, repeats=0)
    assert result.exact
    assert checks(result) == {("tokenizers", "export"), (second, "export"), (original, "original")}
    assert set(result.skipped) == {"sentencepiece", "tiktoken"} - {second}
    assert result.table["match_rate_low"].tolist() == pytest.approx([0.025 ** (1 / len(TEXTS))] * 3)
    assert f"on all {len(TEXTS)} documents" in repr(result)


def test_one_swapped_merge_among_50000_is_caught():
    original = tokenizers.Tokenizer.from_file(hub_file(GPT2))
    content = json.loads(original.to_str())
    merges = content["model"]["merges"]
    first, second = merges.index(["r", "e"]), merges.index(["e", "r"])
    merges[first], merges[second] = merges[second], merges[first]
    swapped = tokenizers.Tokenizer.from_str(json.dumps(content))
    texts = ["Nothing to see.", *tokexp.examples.texts("en")]
    differing = [at for at, text in enumerate(texts) if original.encode(text).ids != swapped.encode(text).ids]

    result = tokexp.parity(tokexp.load(swapped), texts, against=original, repeats=0)
    found = result.mismatches.query("source == 'original'")
    assert not result.exact
    assert found["document"].tolist() == differing != []
    assert set(found["stage"]) == {"model"}
    # tiktoken merges in the order of the ids, so it sees the swap without being given the original.
    expected = {
        "tokenizers export": 0,
        "tiktoken export": len(differing),
        "tokenizers original": len(differing),
    }
    assert {f"{row.library} {row.source}": row.mismatches for row in result.table.itertuples()} == expected


def test_a_mismatch_names_its_first_token_and_context(monkeypatch):
    monkeypatch.setattr(parity_module, "_CHUNK_CHARS", 3)  # numbers must run on across chunks
    ours, theirs = byte_bpe(["a b", "b c"]), byte_bpe(["a b"], ["bc"])
    result = tokexp.parity(tokexp.load(ours), ["abc", "ab", "<i>bc"], against=theirs, repeats=0)
    assert result.mismatches.to_dict("records") == [
        {"library": "tokenizers", "source": "original", "document": 2, "stage": "model", "position": 3}
        | {"context": "<i>bc", "ours": "bc", "theirs": "b", "our_id": 257, "their_id": ord("b")}
    ]
    assert result.table["match_rate"].iloc[-1] == 2 / 3
    assert (
        repr(result).split("\n")[0].endswith("differ from those of tokenizers (original) on 1 of 3 documents")
    )
    assert "&lt;i&gt;bc" in result._repr_html_()


@pytest.mark.parametrize(
    ("change", "stage"),
    [
        (lambda tok: setattr(tok, "normalizer", normalizers.Lowercase()), "normalizer"),
        (
            lambda tok: setattr(
                tok, "pre_tokenizer", pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
            ),
            "pre-tokenizer",
        ),
        (lambda tok: tok.add_tokens(["cd"]), "added tokens"),
    ],
)
def test_the_stage_that_differs(change, stage):
    theirs = byte_bpe(["b !"])
    ours = tokexp.load(theirs)
    change(theirs)
    found = tokexp.parity(ours, ["Ab! cd"], against=theirs, repeats=0).mismatches
    assert found["stage"].tolist() == [stage]


def test_an_added_token_that_takes_a_space_is_at_fault():
    ours, theirs = byte_bpe(), byte_bpe()
    ours.add_tokens(["cd"])
    theirs.add_tokens([tokenizers.AddedToken("cd", lstrip=True)])
    found = tokexp.parity(tokexp.load(ours), ["a cd", "cd"], against=theirs, repeats=0).mismatches
    assert found[["document", "stage"]].to_numpy().tolist() == [[0, "added tokens"]]


def test_sentencepiece_models_that_differ_in_normalizer_or_scores():
    from sentencepiece import SentencePieceProcessor
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    original = train_sentencepiece(["ab ab bc"] * 5)
    proto = ModelProto.FromString(original.serialized_model_proto())
    proto.normalizer_spec.remove_extra_whitespaces = False
    spaced = SentencePieceProcessor(model_proto=proto.SerializeToString())
    proto = ModelProto.FromString(original.serialized_model_proto())
    proto.pieces[original.piece_to_id("bc")].score = 5
    rescored = SentencePieceProcessor(model_proto=proto.SerializeToString())
    result = tokexp.parity(tokexp.load(original), ["a  b", "cabc"], against=[spaced, rescored], repeats=0)
    assert result.mismatches[["source", "document", "stage"]].to_numpy().tolist() == [
        ["original 1", 0, "normalizer"],
        ["original 2", 1, "model"],
    ]


def test_a_saved_folder_is_checked_against_each_of_its_files(tmp_path):
    base = tokexp.load(train_sentencepiece(["abc ab bc"] * 5, normalization_rule_name="identity"))
    result = tokexp.parity(base.save(tmp_path / "saved"), ["abc bc", "cab"], repeats=0)
    assert result.exact
    assert {("tokenizers", "original"), ("sentencepiece", "original")} <= checks(result)


def test_an_original_that_no_library_opens_is_skipped_unless_asked_for(tmp_path):
    byte_bpe(["a b"]).model.save(str(tmp_path))
    assert "no tokenizer.json" in tokexp.parity(tmp_path, ["ab"], repeats=0).skipped["The original"]
    with pytest.raises(TokexpError, match=r"no tokenizer\.json"):
        tokexp.parity(tmp_path, ["ab"], against=tmp_path)


def test_t5s_known_difference_is_reported():
    found = tokexp.parity(
        loaded(T5), ["plain text", "º\u0301"], against=hub_file(T5, "spiece.model"), repeats=0
    )
    assert found.mismatches[["document", "stage"]].to_numpy().tolist() == [[1, "normalizer"]]


def test_tiktoken_does_not_apply_where_ids_are_not_ranks():
    result = tokexp.parity(loaded(ROBERTA), TEXTS, repeats=0)
    assert result.exact
    assert "order of the ids" in result.skipped["tiktoken"]


def test_tiktoken_does_not_apply_where_a_byte_is_missing():
    tokenizer = byte_bpe()
    tokenizer.model = tokenizers.models.BPE({"a": 0, "b": 1}, [])
    result = tokexp.parity(tokenizer, ["abc"], repeats=0)
    assert result.exact
    assert "a byte that has no token" in result.skipped["tiktoken"]


def test_without_tiktoken_the_others_still_run(monkeypatch):
    monkeypatch.setitem(sys.modules, "tiktoken", None)
    result = tokexp.parity(byte_bpe(["a b"]), ["ab"], repeats=0)
    assert result.exact
    assert "extra" in result.skipped["tiktoken"]


def test_timings_are_interleaved_and_become_ratios(monkeypatch):
    # A clock that moves only when a library runs or is read: tokexp takes 1 s, the others 3 s and 5 s.
    now, order = [0.0], []

    def clock():
        now[0] += 1
        return now[0]

    def takes(seconds):
        def encode_lists(self, texts, threads=-1):
            if threads == 1:
                now[0] += seconds - 1
                order.append(self.name)
            return [[256]]

        return encode_lists

    monkeypatch.setattr(parity_module, "perf_counter", clock)
    monkeypatch.setattr("tokexp.runtimes.hf.HuggingFace.encode_lists", takes(3))
    monkeypatch.setattr("tokexp.runtimes.ranks.Tiktoken.encode_lists", takes(5))
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "true")
    result = tokexp.parity(tokexp.load(byte_bpe(["a b"])), ["ab"], repeats=3)
    assert order == ["tokenizers", "tiktoken"] * 2 + ["tiktoken", "tokenizers"]
    assert result.table["speedup"].tolist() == result.table["speedup_low"].tolist() == pytest.approx([3, 5])
    assert os.environ["TOKENIZERS_PARALLELISM"] == "true"
    assert "Only 2 characters were timed" in repr(result)
    ax = Figure().subplots()
    assert [bar.get_width() for bar in result.plot(ax).patches] == pytest.approx([3, 5])


def test_bad_arguments():
    tok = tokexp.load(byte_bpe())
    with pytest.raises(TokexpError, match="repeats"):
        tokexp.parity(tok, ["a"], repeats=-1)
    with pytest.raises(TokexpError, match="empty"):
        tokexp.parity(tok, [])
    with pytest.raises(TokexpError, match="to_hf"):
        tokexp.parity(tok, ["a"], against=tok)
    with pytest.raises(TokexpError, match="Nothing was timed"):
        tokexp.parity(tok, ["a"], repeats=0).plot()
