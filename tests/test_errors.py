"""An argument of the wrong type is refused by name, before it can do harm."""

import sys
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from support import byte_bpe

import tokexp
from tokexp import TokexpError, TokexpWarning, bytemap, errors

TOK = tokexp.load(byte_bpe())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tokexp.extend(TOK, ["ab"], np.array([1, 2])), "n_tokens must be a whole number"),
        (lambda: tokexp.extend(TOK, ["ab"], 1, mixed_fragments="no"), "mixed_fragments must be True"),
        (lambda: tokexp.graft(TOK, TOK, 1, repair="False"), "repair must be True"),
        (lambda: TOK.encode("a", allow_special={"<s>"}), "allow_special must be True"),
        (lambda: TOK.encode_batch(["a"], allow_special="none"), "allow_special must be True"),
        (lambda: TOK.model_inputs(["a"], allow_special="none"), "allow_special must be True"),
        (lambda: bytemap.to_unicode([97]), "str or bytes"),
        (lambda: bytemap.to_bytes(b"a"), "one str"),
    ],
)
def test_a_wrong_type_is_named(call, message):
    with pytest.raises(TokexpError, match=message):
        call()


@pytest.mark.parametrize(
    "write",
    [
        TOK.save,
        lambda path, **options: tokexp.count(TOK, ["ab"]).save(path, **options),
        lambda path, **options: tokexp.export_tiktoken(TOK, path, **options),
        lambda path, **options: tokexp.encode_to_shards(TOK, ["ab"], path, **options),
    ],
)
def test_the_text_false_overwrites_nothing(write, tmp_path):
    write(tmp_path / "out", overwrite=np.False_)
    with pytest.raises(TokexpError, match="overwrite must be True or False"):
        write(tmp_path / "out", overwrite="False")


def test_our_own_bug_is_not_blamed_on_a_file(monkeypatch):
    monkeypatch.setattr("tokexp.formats.hf_stages._holding", None)
    with pytest.raises(TypeError, match="not callable"):
        tokexp.load(byte_bpe())


@pytest.mark.parametrize("index", [2, -3, "0", 0.5, slice("a", None), np.array([0, 0])])
def test_a_bad_index_into_a_batch(index):
    with pytest.raises(TokexpError, match="no index among 2 texts"):
        TOK.encode_batch(["a", "b"])[index]


def test_a_warning_shows_once_in_each_run_of_a_cell_and_names_the_callers_line(monkeypatch):
    shell = SimpleNamespace(execution_count=0)
    monkeypatch.setitem(sys.modules, "IPython", SimpleNamespace(get_ipython=lambda: shell))
    with warnings.catch_warnings(record=True, action="default") as caught:
        for shell.execution_count in (1, 1, 2):
            errors.warn("Too short.")
    assert [(each.category, each.filename) for each in caught] == [(TokexpWarning, __file__)] * 2
