"""The two promises: released programs keep working, and what a release saved still opens."""

import ast
import importlib
import inspect
import pickle
from functools import reduce
from pathlib import Path

import pytest
import tokenizers

import tokexp

DATA = Path(__file__).parent / "data"
TEXTS = ["low lower lowest", "new newer newest", "low new"]
SIGNATURES = (DATA / "released/signatures.txt").read_text(encoding="utf-8").splitlines()


def unpickled(name):
    return pickle.loads((DATA / f"released/{name}.pickle").read_bytes())


def reference_ids(folder="bytes"):
    backend = tokenizers.Tokenizer.from_file(str(DATA / "format1" / folder / "tokenizer.json"))
    return [each.ids for each in backend.encode_batch(TEXTS, add_special_tokens=False)]


@pytest.mark.parametrize(
    ("name", "folder"), [("tokenizer", "bytes"), ("tokenizer-sentencepiece", "sentencepiece")]
)
def test_a_pickled_tokenizer_encodes_and_has_its_history(name, folder):
    tok, saved = unpickled(name), tokexp.load(DATA / "format1" / folder)
    assert list(tok.encode_batch(TEXTS)) == reference_ids(folder)
    assert tok.decode_batch(reference_ids(folder)) == TEXTS
    assert (tok.changes, tok.recipe) == (saved.changes, saved.recipe)


def test_pickled_counts_still_train():
    counts = unpickled("counts")
    others = dict.fromkeys([" lower", " lowest", "new", " newer", " newest", " new"], 1)
    assert dict(counts.table.itertuples(index=False)) == {"low": 2, **others}
    assert len(tokexp.extend(DATA / "format1/bytes", counts, 12).encode(" newest")) == 1


def test_a_pickled_batch_trie_and_corpus():
    assert list(unpickled("batch")) == reference_ids()
    trie, tok = unpickled("trie"), unpickled("tokenizer")
    assert trie.search("l") == tok.token_to_id("l")
    assert tok.decode(trie.fewest(TEXTS[0])) == TEXTS[0]
    assert list(unpickled("corpus")) == TEXTS


def test_shards_in_format_1():
    shards = tokexp.read_shards(DATA / "released/shards")
    assert len(shards) == 2
    assert [ids for shard in shards for ids in shard] == reference_ids()


@pytest.mark.parametrize("line", SIGNATURES)
def test_a_released_call_still_binds(line):
    """A release may add optional arguments after the old ones, and change nothing else."""
    path, _, arguments = line.partition("(")
    module, _, names = path.partition(":")
    owner, *attributes = names.split(".")
    found = getattr(importlib.import_module(module), owner)
    if attributes and attributes[0] in getattr(found, "__annotations__", ()):
        return  # a field of a result, which only an instance has
    found = reduce(getattr, attributes, found)
    if not arguments:
        return
    function = ast.parse(f"def old({arguments}: pass")
    exec(compile(function, line, "exec"), scope := {})
    old, new = (list(inspect.signature(each).parameters.values()) for each in (scope["old"], found))
    new = [each.replace(annotation=each.empty) for each in new]
    by_position = [each for each in old if each.kind != each.KEYWORD_ONLY]
    assert new[: len(by_position)] == by_position
    assert [each for each in old if each not in new] == []
    added = [each for each in new if each not in old and each.kind != each.VAR_KEYWORD]
    assert [each for each in added if each.default is each.empty] == []


def test_what_the_released_notebooks_read():
    from tokexp.encoding import bpe_kernel, reference

    spec = unpickled("tokenizer-sentencepiece").spec
    assert (spec.kind, spec.origin) == ("chars", "sentencepiece")
    assert unpickled("tokenizer").spec.kind == "bytes"
    assert "def merge(" in inspect.getsource(bpe_kernel.merge)
    assert "def merge_steps(" in inspect.getsource(reference.merge_steps)


@pytest.mark.filterwarnings("ignore:.*too few documents")
def test_reports_that_were_pickled_without_the_later_columns_print():
    new, held_out = tokexp.extend(DATA / "format1/bytes", TEXTS, 3), ["newly lowered"]
    for report in tokexp.budget_curve(new, held_out), tokexp.compare({"a": new}, {"b": held_out}):
        for column in {"unknown_share", "whole_word_share"}.intersection(report.table):
            del report.table[column]
        assert "tokens" in repr(pickle.loads(pickle.dumps(report)))
