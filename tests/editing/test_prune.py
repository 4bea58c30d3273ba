import re
import warnings
from dataclasses import replace

import pytest
import sentencepiece
import tokenizers
from edit_checks import KINDS, assert_libraries_agree, dead_ids, sample, small
from support import MBERT, ROBERTA, TRICKY, XLMR, byte_bpe, hub_file, loaded, train_sentencepiece

import tokexp
from tokexp.encoding import reference
from tokexp.formats import hf_json, sentencepiece_model


def removed(tok):
    return [row.token for row in tok.changes.rows]


def pruned_fully(base, corpus):
    with pytest.raises(tokexp.TokexpError, match="of the 5,000 tokens can be removed") as error:
        tokexp.prune(base, corpus, 5000)
    with warnings.catch_warnings(action="ignore"):
        return tokexp.prune(base, corpus, int(re.match(r"Only (\d+)", str(error.value))[1]))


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
def test_the_most_that_n_tokens_can_remove_keeps_what_round_trips_need(kind):
    base = small(kind)
    new = pruned_fully(base, ["text"])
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
    new, bare = (pruned_fully(base, text) for base in (with_bytes, train_sentencepiece(text)))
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


def test_llama3_loses_no_reachable_token():
    pruned = tokexp.prune(loaded("example:llama3"), "example:en", 100_000)
    dead = {pruned.id_to_token(index) for index in dead_ids(pruned)}
    assert all(len(reference.bpe(loaded("example:llama3").spec, token)) > 1 for token in dead)
    assert pruned.encode("<|begin_of_text|>", allow_special=True) == [28_000]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"corpus": [], "n_tokens": 1}, "empty"),
        ({"n_tokens": -1}, "n_tokens"),
        ({}, "either n_tokens"),
        ({"n_tokens": 1, "size": 256}, "either n_tokens"),
        ({"size": 258}, "has only 257 ids"),
        ({"size": 255}, "cannot go below 256 ids"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(tokexp.TokexpError, match=message):
        tokexp.prune(byte_bpe(["a b"]), **{"corpus": ["a"]} | arguments)


def with_greek(kind):
    """Tokens for `ab`, `zz` and `αβ`, and for their letters, in a model without byte fallback."""
    if kind == "wordpiece":
        tokens = ["[UNK]", *"#abzαβ", *(f"##{each}" for each in "abzαβ"), "ab", "zz", "αβ"]
        model = tokenizers.models.WordPiece({token: at for at, token in enumerate(tokens)}, unk_token="[UNK]")
        library = tokenizers.Tokenizer(model)
        library.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        return tokexp.load(library)
    tokens = ["<unk>", *"▁abzαβ", "ab", "zz", "αβ"]
    model = tokenizers.models.Unigram([(token, -3.0) for token in tokens], 0)
    if kind == "bpe":
        vocab = {token: at for at, token in enumerate(tokens)}
        model = tokenizers.models.BPE(vocab, [tuple(token) for token in tokens[-3:]], unk_token="<unk>")
    library = tokenizers.Tokenizer(model)
    library.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    library.decoder = tokenizers.decoders.Metaspace()
    return tokexp.load(library)


@pytest.mark.parametrize("kind", ["bpe", "unigram", "wordpiece"])
def test_by_size_unused_characters_go_after_unused_tokens_and_before_used_ones(kind):
    base = with_greek(kind)
    greek = {token for token in base.spec.tokens if token[-1] in "αβ"}
    mild = tokexp.prune(base, ["ab"], size=len(base) - 2)
    assert set(removed(mild)) == {"zz", "αβ"} and not mild.changes.details
    size = len(base) - len(greek) - 1
    new = tokexp.prune(base, ["ab"], size=size)
    assert set(removed(new)) == {"zz", *greek} and "no longer be spelled: Greek." in new.changes.notes[-1]
    assert hf_json.to_tokenizers(new.spec).encode("α").ids[-1] == 0
    assert removed(tokexp.prune(base, ["ab"], size=size - 1))[-1] == "ab"
    with pytest.raises(tokexp.TokexpError, match=f"cannot go below {size - 1} ids"):
        tokexp.prune(base, ["ab"], size=size - 2)
    with pytest.raises(tokexp.TokexpError, match=f"Only 3 of .* pass size={size}"):
        tokexp.prune(base, ["ab"], len(base) - size)
    with pytest.warns(tokexp.TokexpWarning, match=f"With size={len(base) - 3} in place"):
        tokexp.prune(base, ["ab"], 3)
    assert "α" in tokexp.prune(base, ["abα"], size=size + 1).spec.vocab


@pytest.mark.filterwarnings("ignore:The corpus grows")
@pytest.mark.parametrize("kind", ["bpe", "unigram", "wordpiece"])
def test_the_languages_of_a_dict_count_equally(kind):
    # Pooled, ab is used 20 times and zz 3 times. By share of its own language, zz is used more.
    base, first, second = with_greek(kind), ["ab"] * 20 + ["a"] * 80, ["zz"] * 3
    assert removed(tokexp.prune(base, first + second, 2))[-1] == "zz"
    assert removed(tokexp.prune(base, {"one": first, "two": second}, 2))[-1] == "ab"


@pytest.mark.parametrize("source", [XLMR, MBERT])
def test_a_multilingual_vocabulary_comes_down_to_4000_with_its_words(source, tmp_path):
    base, corpora = loaded(source), {"hi": sample("hi")[:500], "en": sample("en")[:500]}
    new = tokexp.prune(base, corpora, size=4000)
    library = tokenizers.Tokenizer.from_file(str(new.save(tmp_path / "out") / "tokenizer.json"))
    assert library.get_vocab_size() == 4000
    for text in corpora.values():
        before, after = (
            base.encode_batch(text).ids.tolist(),
            library.encode_batch(text, add_special_tokens=False),
        )
        assert sum(map(len, after)) < 1.01 * len(before)
        assert sum(each.ids.count(new.spec.unk_id) for each in after) == before.count(base.spec.unk_id)
    lost = set(new.changes.details["lost_scripts"])
    assert {"Han", "Thai"} <= lost and not {"Latin", "Devanagari"} & lost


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
