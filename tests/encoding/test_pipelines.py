"""Small tokenizers with each stage and option, against `tokenizers` and `sentencepiece`."""

import json
from functools import cache

import pytest
import sentencepiece
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from sentencepiece import sentencepiece_model_pb2
from support import TRICKY, byte_bpe, texts, train_sentencepiece
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, trainers

import tokexp
from tokexp.encoding import patterns
from tokexp.spec import NORMAL, UNUSED

SENTENCES = [text for text in TRICKY if 0 < len(text) < 300] * 2
EDGES = [
    "",
    " ",
    "  a",
    "a  ",
    "▁a",
    "a ▁ b",
    "the the<s> the",
    "ǅǅ\U0001f9ff\U0001f9ff a\U0001f9ff",
    " the" * 6000,
]


def sequence(*stages):
    return pre_tokenizers.Sequence(list(stages))


def byte_level(prefix=False, regex=True):
    return pre_tokenizers.ByteLevel(add_prefix_space=prefix, use_regex=regex)


def split(pattern):
    return sequence(pre_tokenizers.Split(Regex(pattern), "isolated"), byte_level(regex=False))


MARKS = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
PHRASES = patterns.regex(patterns.SplitRule("llama3", True, ("Latin", "Devanagari")))
HF = {
    "prefix space": {"pre_tokenizer": byte_level(prefix=True)},
    "no regex": {"pre_tokenizer": byte_level(regex=False)},
    "qwen": {
"pre_tokenizer": split(patterns.regex(patterns.SplitRule("qwen"))),
 "normalizer": normalizers.NFC(),
},
    "phrases": {"pre_tokenizer": split(PHRASES), "ignore_merges": True},
    "other regex": {"pre_tokenizer": split(r" ?\w{1,4}|\s+"), "normalizer": normalizers.Lowercase()},
    "digits": {"pre_tokenizer": sequence(pre_tokenizers.Digits(True), byte_level())},
    "missing bytes": {"pre_tokenizer": byte_level(), "limit_alphabet": 90},
    "missing bytes, unk": {"pre_tokenizer": byte_level(), "limit_alphabet": 90, "unk_token": "<unk>"},
    "missing bytes, fused": {
        "pre_tokenizer": byte_level(), "limit_alphabet": 90, "unk_token": "<unk>", "fuse_unk": True,
    },
    "marks, bytes": {"normalizer": MARKS, "byte_fallback": True, "unk_token": "<unk>", "limit_alphabet": 90},
    "marks, fused": {"normalizer": MARKS, "unk_token": "<unk>", "fuse_unk": True, "limit_alphabet": 90},
    "marks, dropped": {"normalizer": MARKS, "limit_alphabet": 90},
    "marks, whole": {"normalizer": MARKS, "unk_token": "<unk>", "ignore_merges": True},
    **{
        f"metaspace {scheme} {splits}": {
            "pre_tokenizer": pre_tokenizers.Metaspace(prepend_scheme=scheme, split=splits),
            "unk_token": "<unk>",
            "fuse_unk": True,
        }
        for scheme in ("first", "always", "never")
        for splits in (False, True)
    },
    "suffix": {"pre_tokenizer": pre_tokenizers.Whitespace(), "end_of_word_suffix": "</w>"},
}  # fmt: skip


@cache
def hf_pair(name):
    options = dict(HF[name])
    stages = {key: options.pop(key) for key in ("normalizer", "pre_tokenizer") if key in options}
    training = {key: options.pop(key) for key in ("limit_alphabet", "end_of_word_suffix") if key in options}
    hf = tokenizers.Tokenizer(models.BPE(**options))
    for key, stage in stages.items():
        setattr(hf, key, stage)
    if "ByteLevel" in repr(hf.pre_tokenizer):
        hf.decoder = decoders.ByteLevel()
        training |= {} if training else {"initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    trainer = trainers.BpeTrainer(
        vocab_size=1500, special_tokens=["<unk>", "<s>"], show_progress=False, **training
    )
    hf.train_from_iterator(SENTENCES, trainer)
    content = json.loads(hf.to_str())
    vocab = content["model"]["vocab"]
    for byte in range(256) if options.get("byte_fallback") else ():
        vocab.setdefault(f"<0x{byte:02X}>", len(vocab))
    hf = tokenizers.Tokenizer.from_str(json.dumps(content))
    return tokexp.load(hf), hf


def check_hf(tok, hf, rows):
    for allow_special in True, False:
        hf.encode_special_tokens = not allow_special
        expected = [hf.encode(row, add_special_tokens=False).ids for row in rows]
        assert list(tok.encode_batch(rows, allow_special=allow_special)) == expected
        assert [tok.encode(row, allow_special=allow_special) for row in rows] == expected


@pytest.mark.parametrize("name", HF)
def test_hugging_face_pipelines(name):
    tok, hf = hf_pair(name)
    check_hf(tok, hf, TRICKY + EDGES)
    batch = tok.encode_batch(TRICKY)
    assert tok.decode_batch(batch) == hf.decode_batch(list(batch), skip_special_tokens=False)


@settings(max_examples=300)
@given(st.sampled_from(list(HF)), texts)
def test_hugging_face_pipelines_on_random_text(name, text):
    check_hf(*hf_pair(name), [text])


flags = st.fixed_dictionaries(
    {flag: st.booleans() for flag in ("single_word", "lstrip", "rstrip", "normalized", "special")}
)


@settings(max_examples=300)
@given(
    st.dictionaries(st.sampled_from(["<x>", "<x>>", "ab", "Ab", "b<", "]^", "é-", " a"]), flags, max_size=3),
    st.lists(st.lists(st.sampled_from(["<x>", *"aAb<>é-]^  \n_"]), max_size=10).map("".join), max_size=8),
    st.booleans(),
)
def test_added_tokens_follow_their_flags(added, rows, lowercase):
    hf = byte_bpe(["Ġ b"])
    if lowercase:
        hf.normalizer = normalizers.Lowercase()
        added.pop("Ab", None)  # two tokens with one normalized form have no defined winner
    hf.add_tokens([AddedToken(content, **options) for content, options in added.items()])
    check_hf(tokexp.load(hf), hf, rows)


def test_a_whitespace_token_can_be_stripped_by_the_token_before_it():
    hf = byte_bpe()
    hf.add_tokens([AddedToken("\n", lstrip=True, rstrip=True), AddedToken("<x>", rstrip=True)])
    check_hf(tokexp.load(hf), hf, ["\n\n", "a\n \n\nb", "<x> \na", "a \nb"])


IDENTITY = {"normalization_rule_name": "identity", "remove_extra_whitespaces": False}
FALLBACK = IDENTITY | {"byte_fallback": True, "character_coverage": 0.98, "vocab_size": 900}
SENTENCEPIECE = {
    "default": {"vocab_size": 1200},
    "unknowns": IDENTITY | {"character_coverage": 0.98},
    "fallback": FALLBACK,
    "no prefix": FALLBACK | {"add_dummy_prefix": False},
    "across words": FALLBACK | {"split_by_whitespace": False, "split_by_unicode_script": False},
    "suffix": FALLBACK | {"treat_whitespace_as_suffix": True},
    "space runs": FALLBACK | {"allow_whitespace_only_pieces": True, "split_digits": True},
    "tidy spaces": FALLBACK | {"remove_extra_whitespaces": True},
    "casefold": FALLBACK | {"normalization_rule_name": "nmt_nfkc_cf"},
    "user defined": FALLBACK
    | {"user_defined_symbols": ["he", "the", "▁a", "\n"], "control_symbols": ["in", "!"]},
}


def tie(pieces):
    for piece in pieces:
        piece.score = piece.score // 40


def unuse(pieces):
    for piece in [piece for piece in pieces if len(piece.piece) > 1][::3]:
        piece.type = UNUSED


def lose_characters(pieces):
    for number, piece in enumerate(piece for piece in pieces if piece.piece in ("e", "t", "a")):
        piece.piece = f"lost{number}"


EDITS = {"as trained": lambda pieces: None, "tied": tie, "unused": unuse, "lost characters": lose_characters}


@cache
def sentencepiece_pair(name, edit):
    model = sentencepiece_model_pb2.ModelProto()
    model.ParseFromString(train_sentencepiece(SENTENCES, **SENTENCEPIECE[name]).serialized_model_proto())
    EDITS[edit]([piece for piece in model.pieces if piece.type == NORMAL])
    processor = sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())
    return tokexp.load(processor), processor


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", SENTENCEPIECE)
def test_sentencepiece_options(name, edit):
    tok, processor = sentencepiece_pair(name, edit)
    rows = TRICKY + EDGES
    expected = processor.encode(rows)
    assert list(tok.encode_batch(rows)) == list(map(tok.encode, rows)) == expected
    assert list(map(tok.decode, expected)) == list(map(processor.decode, expected))


@settings(max_examples=400)
@given(st.sampled_from(list(SENTENCEPIECE)), st.sampled_from(list(EDITS)), texts)
def test_sentencepiece_options_on_random_text(name, edit, text):
    tok, processor = sentencepiece_pair(name, edit)
    assert tok.encode(text) == tok.trace(text).ids == processor.encode(text)
