"""A widened regex: its prefix space, and the guard that stops llama.cpp's converter."""

import pytest
import tokenizers
from format_checks import SHORT, assert_encodes_like, hf_ids
from llama_cpp_runs import HINDI, QWEN2, checkout, convert_vocabulary, trained
from support import GPT2, ROBERTA, loaded
from transformers import AutoTokenizer, LlamaConfig

import tokexp
from tokexp.formats.hf_stages import GUARDED_TEXT
from tokexp.tokenizer import encoder_of

WORDS = ["Mari", "lives"]


def test_split_words_keep_their_prefix_space_under_a_widened_regex(tmp_path):
    base = AutoTokenizer.from_pretrained(ROBERTA, add_prefix_space=True)
    new = tokexp.extend(base, HINDI, 20, split="marks")
    auto = AutoTokenizer.from_pretrained(new.save(tmp_path))
    assert auto(WORDS, is_split_into_words=True).tokens() == ["<s>", "ĠMari", "Ġlives", "</s>"]
    english = [text for text in SHORT if text.isascii()]
    assert auto(english, return_offsets_mapping=True) == base(english, return_offsets_mapping=True)
    assert len(new.encode(HINDI[0])) < len(base.tokenize(HINDI[0]))
    for tok in new, tokexp.load(tmp_path):
        assert encoder_of(tok).jitted
        assert_encodes_like(tok, auto.backend_tokenizer, SHORT + HINDI)


def test_an_encoder_without_the_prefix_space_is_told_how_to_get_it():
    with pytest.warns(tokexp.TokexpWarning, match=r"ignores add_prefix_space.*from_pretrained\(name"):
        tokexp.extend(loaded(ROBERTA), HINDI, 5, split="marks").to_hf()


@pytest.mark.parametrize("runtime", [None, "llama.cpp"])
def test_the_guard_changes_one_run_of_text_and_tokexp_follows(tmp_path, runtime):
    guarded, near_miss = f"a ({GUARDED_TEXT} 3", f"a ({GUARDED_TEXT[:-1]} multiple mu"
    base = trained([guarded], QWEN2)
    new = tokexp.extend(base, HINDI, 20, split="marks", runtime=runtime)
    backend = tokenizers.Tokenizer.from_file(str(new.save(tmp_path) / "tokenizer.json"))
    assert encoder_of(new).jitted
    assert_encodes_like(new, backend, [guarded, near_miss, *HINDI])
    assert [new.encode(guarded)] == hf_ids(backend, [guarded]) != [base.encode(guarded)]
    assert new.encode(near_miss) == base.encode(near_miss)


@pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")
def test_llama_cpps_converter_stops_on_a_widened_regex_and_on_nothing_else(tmp_path):
    checkout(), pytest.importorskip("torch")
    for split in "keep", "marks":
        new = tokexp.extend(loaded(GPT2), HINDI, 20, split=split)
        folder = new.save(tmp_path / split)
        LlamaConfig(vocab_size=len(new), architectures=["LlamaForCausalLM"]).save_pretrained(folder)
        done = convert_vocabulary(folder, tmp_path / f"{split}.gguf")
        assert (done.returncode != 0, "not recognized" in done.stderr) == (split == "marks",) * 2
