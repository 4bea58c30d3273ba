"""The rules that every edit keeps, on a base of each origin, as the real libraries see the saved files."""

import base64
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
from edit_checks import sample, small
from support import TRICKY, train_sentencepiece
from transformers import AutoTokenizer

import tokexp
from tokexp.formats import hf_json

pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")

CHAT = "{% for message in messages %}<s>{{ message.content }}{% endfor %}"
PATTERN = r"[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s+(?!\S)|\s+"
TERMS = [
    "Ménière",
    "jäätis",
    "παρακεταμόλη",
    "ибупрофен",
    "布洛芬",
    "beta-blocker",
    "a\x04b",
    "big [TAG] word",
]

EDITS = {
    "graft": lambda base: tokexp.graft(base, small("unigram", "el"), 200),
    "repair": tokexp.repair,
    "add_words": lambda base: tokexp.add_words(base, TERMS),
    "prune": lambda base: tokexp.prune(base, sample("en")[:300], 200),
    "replace": lambda base: tokexp.replace(base, sample("el")[:300], 150, keep=sample("en")[:300]),
}


def rank_file(folder):
    tok = small("bytes")
    ranks = [f"{base64.b64encode(tok.token_bytes(rank)).decode()} {rank}\n" for rank in range(len(tok) - 1)]
    (folder / "ranks.tiktoken").write_text("".join(ranks))
    return tokexp.add_special_tokens(tokexp.load(folder / "ranks.tiktoken", pattern=PATTERN), ["<s>"])


def with_settings(folder, content):
    """A folder with an added token, a special one that the template and padding use, and a chat template."""
    library = tokenizers.Tokenizer.from_str(json.dumps(content))
    library.add_tokens([tokenizers.AddedToken("[TAG]", normalized=False)])
    library.add_special_tokens(["<s>"])
    bos = library.token_to_id("<s>")
    library.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", bos)])
    library.enable_padding(direction="left", pad_id=bos, pad_token="<s>")
    library.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "pad_token": "<s>", "padding_side": "left", "chat_template": CHAT}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return tokexp.load(folder)


def byte_level(folder):
    return with_settings(folder, hf_json.to_dict(small("bytes").spec) | {"normalizer": {"type": "NFC"}})


def missing_bytes(folder):
    content = hf_json.to_dict(small("bytes").spec) | {"added_tokens": []}
    kept = [token for token in content["model"]["vocab"] if token not in ("Ą", "Ā", "ÿ")]
    content["model"]["vocab"] = {token: index for index, token in enumerate(kept)}
    return with_settings(folder, content)


def metaspace(folder):
    return with_settings(folder, hf_json.to_dict(small("metaspace").spec))


def converted_model(folder):
    return with_settings(folder, hf_json.to_dict(small("sentencepiece").spec))


def model(folder, **options):
    options = {"byte_fallback": True, "normalization_rule_name": "identity", "vocab_size": 900} | options
    processor = train_sentencepiece(sample("en"), user_defined_symbols=["[TAG]", "-"], **options)
    (folder / "tokenizer.model").write_bytes(processor.serialized_model_proto())
    config = {"add_bos_token": True, "padding_side": "left", "chat_template": CHAT}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return tokexp.add_special_tokens(tokexp.load(folder), ["<tool>"])


def model_without_bytes(folder):
    return model(folder, byte_fallback=False)


ORIGINS = [rank_file, byte_level, missing_bytes, metaspace, converted_model, model, model_without_bytes]


@pytest.fixture(scope="module", params=ORIGINS)
def base(request, tmp_path_factory):
    """A base that another program has left some dead tokens in, so that `repair` has work too."""
    sound = request.param(tmp_path_factory.mktemp("source"))
    return tokexp.graft(sound, small("unigram", "et"), 60, repair=False)


@pytest.fixture(scope="module")
def old_folder(base, tmp_path_factory):
    return base.save(tmp_path_factory.mktemp("old"))


def library_of(folder):
    library = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    library.no_padding()
    library.encode_special_tokens = True
    return library


def unbuilt(library):
    added = {"[TAG]", *(token.content for token in library.get_added_tokens_decoder().values())}
    library.model.ignore_merges, was = False, library.model.ignore_merges
    tokens = (token for token in library.get_vocab() if token not in added and not token.startswith("<0x"))
    dead = {token for token in tokens if [each.value for each in library.model.tokenize(token)] != [token]}
    library.model.ignore_merges = was
    return dead


def round_trips(library, texts):
    encoded = library.encode_batch(texts, add_special_tokens=False)
    decoded = library.decode_batch([each.ids for each in encoded], skip_special_tokens=False)
    return {text for text, back in zip(texts, decoded, strict=True) if text == back}


@pytest.mark.parametrize("edit", EDITS)
def test_the_seven_rules(base, old_folder, edit, tmp_path):
    before = hf_json.to_text(base.spec)
    new = EDITS[edit](base)
    folder = new.save(tmp_path)
    old_library, library = library_of(old_folder), library_of(folder)
    old_vocab, vocab = old_library.get_vocab(), library.get_vocab()
    texts = [*TRICKY, *TERMS, *(text for code in ("el", "et", "en") for text in sample(code)[:40])]

    # 1. The input is untouched, and a second run gives the same.
    assert hf_json.to_text(base.spec) == before
    assert hf_json.to_text(EDITS[edit](base).spec) == hf_json.to_text(new.spec) != before

    # 2. Ids keep their meaning. 3. Every row is counted.
    id_map = new.changes.id_map if edit == "prune" else {index: index for index in old_vocab.values()}
    for index in new.changes.successors["id"]:
        del id_map[index]
    assert all(library.id_to_token(id_map[old]) == old_library.id_to_token(old) for old in id_map)
    assert sorted(vocab.values()) == list(range(len(new)))
    growth = {"graft": 200, "prune": -200, "replace": 0}.get(edit, new.changes.counts.get("added"))
    assert len(vocab) - len(old_vocab) == growth

    # 4. No token is newly unreachable. 5. Round trips survive.
    assert unbuilt(library) <= (set() if edit == "repair" else unbuilt(old_library))
    assert round_trips(old_library, texts) <= round_trips(library, texts)

    # 6. Settings carry over.
    old_auto, auto = map(AutoTokenizer.from_pretrained, (old_folder, folder))
    for setting in ("chat_template", "special_tokens_map", "padding_side"):
        assert getattr(auto, setting) == getattr(old_auto, setting)
    assert auto("")["input_ids"] == [id_map[old] for old in old_auto("")["input_ids"]]
    old_file, file = (json.loads((each / "tokenizer.json").read_bytes()) for each in (old_folder, folder))
    assert (file["normalizer"], file["decoder"]) == (old_file["normalizer"], old_file["decoder"])
    if file["padding"]:
        assert file["padding"] == old_file["padding"] | {"pad_id": vocab["<s>"]}

    # 7. Every library gives the same ids, and the record comes back.
    ids = list(new.encode_batch(texts))
    assert auto(texts, add_special_tokens=False, split_special_tokens=True)["input_ids"] == [
        each.ids for each in library.encode_batch(texts, add_special_tokens=False)
    ]
    if (folder / "tokenizer.model").exists():
        processor = sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))
        assert processor.encode(texts) == ids
        assert processor.piece_to_id("<tool>") == vocab["<tool>"]
    if edit == "repair" or base.spec.sentencepiece is None:  # a piece whose character has no row differs
        assert [each.ids for each in library.encode_batch(texts, add_special_tokens=False)] == ids
    reloaded = tokexp.load(folder)
    assert (reloaded.changes.id_map, reloaded.recipe[-1]["edit"]) == (new.changes.id_map, edit)


def test_the_files_do_not_depend_on_the_process():
    code = (
        "import warnings, zlib, tokexp; from edit_checks import small; from tokexp.formats import hf_json;"
        "warnings.simplefilter('ignore');"
        "donor = tokexp.train_donor('example:drugs', 400, model_type='unigram');"
        "tok = tokexp.repair(tokexp.graft(small('bytes', 'drugs', 400), donor, 150, repair=False));"
        "tok = tokexp.add_words(tokexp.graft(tok, donor, 50), 'example:medical');"
        "tok = tokexp.prune(tok, 'example:medical', 99);"
        "both = {name: list(tokexp.Corpus(f'example:{name}'))[:200] for name in ('el', 'fi')};"
        "tok = tokexp.replace(tok, both, 50, keep='example:medical', parallel=both);"
        "print(zlib.crc32(repr((hf_json.to_text(tok.spec), tok.changes.rows, tok.recipe)).encode()))"
    )

    def run(seed):
        settings = {
            "PYTHONHASHSEED": seed,
            "RAYON_NUM_THREADS": seed,
            "PYTHONPATH": str(Path(__file__).parents[1]),
        }
        return subprocess.check_output([sys.executable, "-c", code], env=os.environ | settings)

    assert run("1") == run("2")
