from dataclasses import replace

import pytest
import sentencepiece
import tokenizers
from edit_checks import KINDS, assert_grew_soundly, assert_libraries_agree, dead_ids, sample, small
from support import ROBERTA, TRICKY, byte_bpe, hub_file, loaded, train_sentencepiece

import tokexp
from tokexp.encoding import reference
from tokexp.formats import hf_json, sentencepiece_model


def removed(tok):
    return [row.token for row in tok.changes.rows]


def test_leaves_go_first_and_pass_their_uses_to_their_operands():
    base = byte_bpe(["a b", "ab c", "x y", "p q", "r s"])
    corpus = ["abc"] * 2 + ["ab"] * 2 + ["xy"] * 3
    assert removed(tokexp.prune(base, corpus, 5)) == ["rs", "pq", "abc", "xy", "ab"]


def test_only_the_merge_that_runs_holds_its_operands():
    base = byte_bpe(["b c", "a b", "a bc", "ab c"])
    new = tokexp.prune(base, ["abc"], 1)
    assert (removed(new), dead_ids(new)) == (["ab"], [])


@pytest.mark.parametrize("kind", KINDS)
def test_kept_tokens_keep_their_meaning_and_stay_reachable(kind):
    base = small(kind)
    new = tokexp.prune(base, iter(sample("en")), 300)
    id_map = new.changes.id_map
    assert list(id_map.values()) == list(range(len(base) - 300)) == list(range(len(new)))
    old_library, new_library = (hf_json.to_tokenizers(tok.spec) for tok in (base, new))
    assert all(old_library.id_to_token(old) == new_library.id_to_token(id_map[old]) for old in id_map)
    assert dead_ids(new) == []
    assert_libraries_agree(new, sample("en")[:100] + TRICKY)


@pytest.mark.parametrize("kind", KINDS)
def test_asking_for_too_many_keeps_what_round_trips_need(kind):
    base = small(kind)
    with pytest.warns(tokexp.TokexpWarning, match="of the 5,000 tokens could be removed"):
        new = tokexp.prune(base, ["text"], 5000)
    assert [each.content for each in new.spec.added] == [each.content for each in base.spec.added]
    assert new.decode_batch(new.encode_batch(TRICKY)) == base.decode_batch(base.encode_batch(TRICKY))


def test_the_post_processor_and_padding_follow_their_tokens():
    base = byte_bpe(["a b", "c d", "e f"])
    base.add_special_tokens(["<s>"])
    template = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 259)])
    base.post_processor = tokenizers.processors.Sequence([tokenizers.processors.ByteLevel(), template])
    base.enable_padding(pad_id=258, pad_token="ef", length=3)
    new = tokexp.prune(base, ["x"], 2)
    assert hf_json.to_tokenizers(new.spec).encode("x").ids == [257, 120, 256]


def test_roberta_reloads_with_its_mask_moved(tmp_path):
    new = tokexp.prune(loaded(hub_file(ROBERTA)), "example:en", 40_000)
    library = tokenizers.Tokenizer.from_file(str(new.save(tmp_path / "out") / "tokenizer.json"))
    assert library.encode("<mask>").ids == [0, 10_264, 2]
    assert tokexp.load(tmp_path / "out").changes.id_map == new.changes.id_map


def test_sentencepiece_control_pieces_at_the_end_move():
    base = tokexp.add_special_tokens(small("sentencepiece"), ["<tool>"])
    new = tokexp.prune(base, "example:en", 100)
    processor = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model.to_bytes(new.spec))
    assert [processor.piece_to_id("<tool>")] == new.encode("<tool>", allow_special=True) == [len(base) - 101]


def test_a_character_goes_only_if_it_can_fall_back_to_bytes():
    text = ["ab ab é ü ü"]
    with_bytes = train_sentencepiece(text, byte_fallback=True)
    with pytest.warns(tokexp.TokexpWarning, match="could be removed"):
        new, bare = (tokexp.prune(base, text, 99) for base in (with_bytes, train_sentencepiece(text)))
    assert {"é", "ü"} <= set(removed(new)) and not {"a", "▁"} & set(removed(new))
    assert sentencepiece_model.to_processor(new.spec).encode_as_pieces("é") == ["▁", "<0xC3>", "<0xA9>"]
    assert not {"é", "ü"} & set(removed(bare))


def test_ids_in_the_config_move_and_their_tokens_stay():
    base = tokexp.load(byte_bpe(["a b", "c d", "e f"]))
    config = {"pad_token_id": 257, "eos_token_id": [257, 258], "model_max_length": 258}
    new = tokexp.prune(tokexp.Tokenizer(replace(base.spec, config=config)), ["ab"], 1)
    assert new.spec.config == {"pad_token_id": 256, "eos_token_id": [256, 257], "model_max_length": 258}


def test_chats_and_id_families_follow_the_new_ids():
    base = tokexp.add_id_families(tokexp.chatglm3(small("sentencepiece")), {"item_id": 3})
    new, chat = tokexp.prune(base, ["the\n"], 100), [{"role": "user", "content": "the"}]
    assert new.encode_chat(chat) == [new.changes.id_map[old] for old in base.encode_chat(chat)]
    assert tokexp.family_id(new, "item_id", 0) == len(base) - 101
    assert tokexp.audit(new).id_clashes == ()


@pytest.mark.parametrize("kind", KINDS)
def test_prune_then_extend_back_to_the_same_size(kind):
    base, text = small(kind), sample("tr")[:300]
    pruned = tokexp.prune(base, "example:en", 300)
    grown = tokexp.extend(pruned, text, 300)
    assert len(grown) == len(base)
    assert_grew_soundly(pruned, grown, text[:50])
    assert [step["edit"] for step in grown.recipe] == ["prune", "extend"]


def test_llama3_loses_no_reachable_token():
    pruned = tokexp.prune(loaded("example:llama3"), "example:en", 100_000)
    dead = {pruned.id_to_token(index) for index in dead_ids(pruned)}
    assert all(len(reference.bpe(loaded("example:llama3").spec, token)) > 1 for token in dead)
    assert pruned.encode("<|begin_of_text|>", allow_special=True) == [28_000]


@pytest.mark.parametrize(("corpus", "n_tokens", "message"), [([], 1, "empty"), (["a"], -1, "n_tokens")])
def test_bad_arguments(corpus, n_tokens, message):
    with pytest.raises(tokexp.TokexpError, match=message):
        tokexp.prune(byte_bpe(["a b"]), corpus, n_tokens)


@pytest.mark.parametrize("kind", ["bytes", "characters", "wordpiece", "drops spaces"])
def test_a_base_without_a_decoder_still_round_trips(kind):
    if kind == "bytes":
        library = byte_bpe(["a b"])
    elif kind == "wordpiece":
        vocab = {"[UNK]": 0, "a": 1, "##b": 2, "ab": 3}
        library = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocab, unk_token="[UNK]"))
    else:
        library = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1, " ": 2, "ab": 3}, [("a", "b")]))
    if kind in ("wordpiece", "drops spaces"):
        library.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    library.decoder = None
    assert library.decode(library.encode("ab").ids) == "ab"
    if kind == "drops spaces":
        with pytest.raises(tokexp.TokexpError, match="no decoder"):
            tokexp.prune(library, ["a"], 1)
        return
    new = tokexp.prune(library, ["a"], 1)
    pruned = hf_json.to_tokenizers(new.spec)
    assert len(ids := pruned.encode("ab").ids) == 2
    assert pruned.decode(ids) == new.decode(ids) == "ab"
