"""Matching two vocabularies: an edit's, and another model's."""

import pytest
import tiny_models as tiny
import tokenizers
from support import loaded
from tiny_models import base, torch, transformers

import tokexp
from tokexp import resize_embeddings
from tokexp.model.rows import plan_rows

WORDS = ["the", "▁the", "▁", "a", "t", "h", "e", "▁a", "é", "cat"]


def sentencepiece_style():
    """<unk>, <s>, </s>, 256 byte tokens, and then WORDS from id 259."""
    tokens = ["<unk>", "<s>", "<|end|>", *(f"<0x{byte:02X}>" for byte in range(256)), *WORDS]
    model = tokenizers.models.Unigram([(token, -1.0) for token in tokens], unk_id=0, byte_fallback=True)
    backend = tokenizers.Tokenizer(model)
    backend.pre_tokenizer, backend.decoder = (
        tokenizers.pre_tokenizers.Metaspace(),
        tokenizers.decoders.Metaspace(),
    )
    backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    roles = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "<|end|>"}
    return tokexp.load(transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles))


@pytest.mark.parametrize("source", ["example:mistral", None])
def test_pieces_spell_their_token_with_no_dummy_prefix(source):
    old = loaded(source) if source else base()
    new = tokexp.extend(old, tiny.NEW_TEXT, 20)
    plan = plan_rows(old, new)
    assert list(plan.pieces) == list(range(len(old), len(new))) and not plan.is_foreign
    for index, ids in plan.pieces.items():
        assert b"".join(map(old.token_bytes, ids)) == new.token_bytes(index)


def test_tokens_match_by_their_bytes_across_spellings():
    other = sentencepiece_style()
    forth, back = plan_rows(base(), other), plan_rows(other, base())
    for ours, theirs in [
        ("Ġthe", "▁the"),
        ("the", "the"),
        ("Ġ", "▁"),
        ("a", "a"),
        ("é", "<0xE9>"),
        ("</s>", "<|end|>"),
    ]:
        old, new = base().token_to_id(ours), other.token_to_id(theirs)
        assert (forth.kept[old], back.kept[new]) == (new, old)
    assert forth.pieces[other.token_to_id("é")] == [0xC3, 0xA9]
    assert forth.pieces[other.token_to_id("<0x61>")] == [ord("a")]

    vocab = {token: index for index, token in enumerate(["[UNK]", "[SEP]", "the", "##the", "cat"])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocab, unk_token="[UNK]"))
    bert = tokexp.load(transformers.PreTrainedTokenizerFast(tokenizer_object=backend, sep_token="[SEP]"))
    plan = plan_rows(base(), bert)
    assert plan.kept == {base().token_to_id("Ġthe"): 2, base().token_to_id("the"): 3, 267: 1}
    assert plan.pieces[4] == [*b" cat"]


@pytest.mark.parametrize(("rows", "multiple_of", "expected"), [(268, 1, 269), (320, 280, 280)])
def test_a_model_moves_to_another_tokenizer_and_drafts_for_its_model(rows, multiple_of, expected):
    draft, other = tiny.model(vocab_size=rows), sentencepiece_style()
    eos_row, before = draft.lm_head.weight[267], tiny.logits(draft, [267, *base().encode("the the")])
    resize_embeddings(draft, base(), other, multiple_of=multiple_of)
    after = tiny.logits(draft, [1, 259, 260])
    assert after.shape[1] == expected
    torch.testing.assert_close(after[:, [2, 259, 260]], before[:, [267, 257, 258]])
    assert torch.equal(draft.lm_head.weight[1], eos_row) and draft.generation_config.suppress_tokens == [1]
    for config in draft.config, draft.generation_config:
        assert (config.bos_token_id, config.eos_token_id, config.pad_token_id) == (1, 2, None)

    target, prompt = tiny.model("phi", vocab_size=expected, eos_token_id=2), torch.tensor([[1, 259]])
    assisted = target.generate(prompt, assistant_model=draft, max_new_tokens=5)
    assert torch.equal(assisted, target.generate(prompt, max_new_tokens=5))


def test_two_published_vocabularies_of_one_kind():
    old, new = loaded("openai-community/gpt2"), loaded("HuggingFaceTB/SmolLM2-135M-Instruct")
    plan, before, after = plan_rows(old, new), old.to_hf().get_vocab(), new.to_hf().get_vocab()
    assert plan.is_foreign and plan.kept == {before[token]: after[token] for token in before.keys() & after}
    assert plan.copies == {after["<|im_start|>"]: 50256, after["<|im_end|>"]: 50256}
    assert plan.pieces.keys() | plan.kept.values() == set(after.values())
