"""The kernel against its plain twin and against `tokenizers`, on small vocabularies made to be awkward."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from support import byte_bpe

import tokexp
from tokexp.encoding import reference
from tokexp.encoding.fast import cache_kernel, tables
from tokexp.encoding.fast.lane_kernel import WIDTH
from tokexp.encoding.fast.long_pieces import encode_long
from tokexp.encoding.fast.splitter import pack
from tokexp.spec import PRIORITY


@st.composite
def merge_lists(draw):
    """Merges over three letters in any order, so some tokens are dead and some merge before their parts."""
    tokens, merges = list("abc"), []
    for _ in range(draw(st.integers(0, 14))):
        left, right = draw(st.sampled_from(tokens)), draw(st.sampled_from(tokens))
        if len(left + right) < 9 and f"{left} {right}" not in merges:
            merges.append(f"{left} {right}")
            tokens.append(left + right)
    return draw(st.permutations(merges))


words = st.text("abc", max_size=40) | st.text("abc", min_size=100, max_size=200)


def spelled(tok, text):
    return [tok.id_to_token(each) for each in tok.encode(text)]


def test_the_leftmost_of_equal_pairs_merges_first():
    assert spelled(tokexp.load(byte_bpe(["a a"])), "aaaaa") == ["aa", "aa", "a"]


@pytest.mark.parametrize(("ignore_merges", "expected"), [(False, ["a", "bc"]), (True, ["abc"])])
def test_ignore_merges_finds_a_dead_token_only_when_it_stands_alone(ignore_merges, expected):
    tok = tokexp.load(byte_bpe(["b c", "a b", "ab c"], ignore_merges=ignore_merges))
    assert spelled(tok, "abc") == expected
    assert spelled(tok, "abcx") == ["a", "bc", "x"]


@given(merge_lists(), st.lists(words, max_size=6), st.booleans())
def test_ids_equal_hugging_faces(merges, rows, ignore_merges):
    hf = byte_bpe(merges, ignore_merges=ignore_merges)
    rows = rows + [merge.replace(" ", "") for merge in merges]
    expected = [hf.encode(row).ids for row in rows]
    assert list(tokexp.load(hf).encode_batch(rows * 2)) == expected * 2  # the second time from the cache


@settings(max_examples=400)
@given(st.data(), st.lists(st.text("aéΩ中丮", min_size=1, max_size=5), min_size=1, max_size=5), st.booleans())
def test_starting_from_whole_characters_changes_no_id(data, rows, lacks_a_byte):
    """The merges grow out of the rows' own bytes, so they often cut across characters, in any order."""
    cuts, merges = [list(tokexp.bytemap.to_unicode(row)) for row in rows], []
    for _ in range(data.draw(st.integers(0, 20))):
        cut = data.draw(st.sampled_from(cuts))
        if len(cut) > 1:
            at = data.draw(st.integers(0, len(cut) - 2))
            merges.append(" ".join(cut[at : at + 2]))
            cut[at : at + 2] = ["".join(cut[at : at + 2])]
    merges = list(dict.fromkeys(["Ã ©", "ä ¸", "ä¸ Ń", *merges]))
    hf = byte_bpe(data.draw(st.permutations(merges)))
    if lacks_a_byte:
        content = json.loads(hf.to_str())
        content["model"]["vocab"]["unused"] = content["model"]["vocab"].pop("b")
        hf = tokenizers.Tokenizer.from_str(json.dumps(content))
    rows = [*rows, "".join(rows), *("b".join(row) for row in rows)]
    assert list(tokexp.load(hf).encode_batch(rows)) == [hf.encode(row).ids for row in rows]


@given(merge_lists(), st.lists(words, max_size=6), st.integers(1, 4))
def test_tied_priorities_match_the_reference(merges, rows, tied):
    spec = tokexp.load(byte_bpe(merges)).spec
    table = spec.merges.copy()
    table[:, PRIORITY] //= tied
    spec = replace(spec, merges=table)
    assert list(tokexp.Tokenizer(spec).encode_batch(rows)) == [reference.bpe(spec, row) for row in rows]


@given(merge_lists(), st.text("abc", min_size=50, max_size=400))
def test_windows_give_the_ids_of_the_whole(merges, text):
    hf = byte_bpe(merges)
    model, out = tables.build(tokexp.load(hf).spec).model, np.empty(len(text), np.int32)
    count = encode_long(pack([text.encode()])[0], 0, len(text), model, out, window=8)
    assert out[:count].tolist() == hf.encode(text).ids


@pytest.mark.parametrize("count", [31, 32, 33, 255, 256, 257, 511, 512, 513, 1000])
def test_new_pieces_at_the_edges_of_a_batch(count):
    """Some are tokens that only a whole look-up finds, as `b c` merges first; most are no tokens."""
    rows = ["".join(letters) for size in range(2, 7) for letters in product("abc", repeat=size)][:count]
    hf = byte_bpe(["b c", "a b", "ab c", "abc a", "abc abc", "c c", "cc abc"], ignore_merges=True)
    for ordered in rows, rows[::-1]:
        assert list(tokexp.load(hf).encode_batch(ordered)) == [hf.encode(row).ids for row in ordered]


def test_a_merge_in_each_cell_of_a_lane_of_each_length():
    rows = ["c" * at + "ab" + "c" * rest for at in range(WIDTH) for rest in range(WIDTH - at)]
    for merges in ["a b"], ["a b", "c ab", "ab c", "c c", "cc cc", "cab cccc"]:
        hf = byte_bpe(merges)
        assert list(tokexp.load(hf).encode_batch(rows)) == [hf.encode(row).ids for row in rows]


def test_pieces_that_differ_in_one_byte_keep_their_own_ids():
    rows = [
        "a" * at + last + "a" * (size - at - 1)
        for size in range(1, 140)
        for at in range(size)
        for last in "bc"
    ]
    rows += ["!" + "\0" * size for size in range(40)]
    tok = tokexp.load(byte_bpe(["a a", "aa aa"]))
    assert tok.decode_batch(tok.encode_batch(rows * 2)) == rows * 2


@pytest.mark.parametrize("tail", ["", "x" * 60], ids=["pieces", "bytes"])
def test_a_full_cache_starts_afresh(tail):
    count = 2 * cache_kernel.SLOTS // (4 if tail else 1)
    letters = product("abcdefghijklmnopqrstuvwxyzABCDEFGHIJ", repeat=4)
    text = "".join(f" {''.join(word)}{tail}" for word, _ in zip(letters, range(count), strict=False))
    batch = tokexp.load(byte_bpe()).encode_batch([text], threads=1)
    assert batch.ids.astype(np.uint8).tobytes() == text.encode()  # with no merges, each id is its byte


@pytest.mark.skipif("NUMBA_BOUNDSCHECK" in os.environ, reason="this is the run with bounds checks")
def test_kernels_stay_in_bounds():
    """Runs the kernels' tests again, with every array access checked and no intrinsics."""
    files = [
        "encoding/fast",
        "encoding/test_pipelines.py",
        "test_trie.py",
        "editing/bpe/test_trainer.py",
        "counting/test_tally.py",
        "editing/lookup/test_lookup.py::test_the_kernel_counts_as_its_plain_twin",
        "editing/lookup/test_lookup.py::test_extend",
        "editing/lookup/test_lookup.py::test_prune",
        "display/test_timing.py::test_speeds_runs_the_kernel_on_every_piece",
    ]
    files = [Path(__file__).parents[2] / name for name in files]
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", *files, "-k", "not every_"],
        env=os.environ | {"NUMBA_BOUNDSCHECK": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-3000:]


def test_tables_are_shared_only_while_the_model_is_the_same():
    spec = tokexp.load(byte_bpe(["b c", "a b", "ab c"])).spec
    assert tables.shared(spec, False) is tables.shared(replace(spec, name="other", pipeline={}), False)
    assert spelled(tokexp.Tokenizer(replace(spec, ignore_merges=True)), "abc") == ["abc"]
    assert spelled(tokexp.Tokenizer(replace(spec, merges=spec.merges[1:2])), "abc") == ["ab", "c"]
