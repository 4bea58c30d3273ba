"""A save keeps what the base could do in transformers, and says what it cannot keep."""

import json
import pickle
import runpy
import shutil
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
import transformers
from format_checks import LLAMA_STYLE, SHORT, hf_ids, model_bytes, reported, small_content, write
from support import byte_bpe, hub_file, loaded
from transformers import AutoProcessor, AutoTokenizer

import tokexp
from tokexp import TokexpWarning

SWEEP = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/tokenizer_classes.py"))
small = SWEEP["small"]
WHISPER = "openai/whisper-tiny"
HINDI = ["हिन्दी में लिखा वाक्य", "किताबें पढ़ना अच्छा है"] * 5
CHAT = [{"role": "user", "content": "hi"}]
TEMPLATE = "{% for message in messages %}[{{ message.role }}]{% endfor %}"


@pytest.mark.parametrize("name", ["CodeLlama", "Gemma", "LayoutLMv3", "Luke", "MBart50", "RemBert", "T5"])
def test_a_class_behaves_alike_before_and_after(tmp_path, name):
    assert SWEEP["outcome"](f"{name}Tokenizer", tmp_path)[0] == "kept"


def test_nllb_takes_its_language_options_and_a_new_code(tmp_path):
    base = small("NllbTokenizer")
    base.save_pretrained(tmp_path / "base")
    tok = tokexp.add_special_tokens(tmp_path / "base", ["qqq_Latn"])
    ids = base.get_vocab() | {"qqq_Latn": len(base)}
    for source, target in ("fra_Latn", "deu_Latn"), ("qqq_Latn", "fra_Latn"), ("deu_Latn", "qqq_Latn"):
        folder, live = tok.save(tmp_path / source), tok.to_hf()
        live.src_lang, live.tgt_lang = source, target
        for fast in live, AutoTokenizer.from_pretrained(folder, src_lang=source, tgt_lang=target):
            batch = fast("the", text_target="thing")
            assert (batch["input_ids"][0], batch["labels"][0]) == (ids[source], ids[target])
            assert fast.decode(batch["labels"], skip_special_tokens=True) == "thing"


@pytest.mark.parametrize("source", [loaded, AutoTokenizer.from_pretrained], ids=["files", "object"])
def test_whisper_keeps_its_prefix_prompt_and_spellings(tmp_path, source):
    auto = AutoTokenizer.from_pretrained(
        tokexp.load(source(WHISPER)).save(tmp_path), language="french", task="translate"
    )
    assert auto.encode("") == [50258, 50265, 50358, 50363, 50257]
    assert auto.get_decoder_prompt_ids(language="de", task="transcribe") == [
        (1, 50261),
        (2, 50359),
        (3, 50363),
    ]
    assert auto.normalize("The Colour") == "the color"
    assert json.loads((tmp_path / "normalizer.json").read_bytes()) == json.loads(
        Path(hub_file(WHISPER, "normalizer.json")).read_bytes()
    )


def test_whisper_keeps_its_timestamps_beside_a_new_special_token(tmp_path):
    auto = AutoTokenizer.from_pretrained(
        tokexp.add_special_tokens(loaded(WHISPER), ["<|fy|>"]).save(tmp_path)
    )
    decoded = auto.decode(auto("<|0.00|> hello there<|1.00|>").input_ids, output_offsets=True)
    assert decoded["offsets"] == [{"text": " hello there", "timestamp": (0.0, 1.0)}]
    assert "<|fy|>" in auto.all_special_tokens


@pytest.mark.filterwarnings("ignore:Whisper reads")
def test_a_class_that_cannot_be_kept_is_named_with_what_it_did(tmp_path):
    tok = tokexp.extend(small("WhisperTokenizer"), HINDI, 20, split="marks")
    lost = "what WhisperTokenizer adds is lost.*language=, task=.*get_decoder_prompt_ids"
    for call in tok.to_hf, lambda: tok.save(tmp_path), lambda: tokexp.load(tmp_path).save(tmp_path / "again"):
        with pytest.warns(TokexpWarning, match=lost):
            call()
    saved = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    assert hf_ids(AutoTokenizer.from_pretrained(tmp_path).backend_tokenizer, HINDI) == hf_ids(saved, HINDI)
    row = tokexp.check_deployment(tmp_path).table.set_index("runtime").loc["AutoTokenizer"]
    assert row["verdict"] == "conditional" and "language=" in row["reason"]


def test_a_class_gives_way_to_a_regex_that_the_vocabulary_hides(tmp_path):
    backend = byte_bpe(extra=["<|endoftext|>"])
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence(
        [tokenizers.pre_tokenizers.Digits(individual_digits=True), backend.pre_tokenizer]
    )
    config = {"tokenizer_class": "GPT2Tokenizer"}
    write(tmp_path, {"tokenizer.json": backend.to_str(), "tokenizer_config.json": config})
    assert len(tokexp.load(tmp_path).to_hf().backend_tokenizer.pre_tokenizer.pre_tokenize_str("12")) == 2


def test_a_presets_template_outranks_the_class(tmp_path):
    with reported():
        tok = tokexp.chatglm3(small("RobertaTokenizer"))
    assert AutoTokenizer.from_pretrained(tok.save(tmp_path)).tokenize("", add_special_tokens=True) == [
        "[gMASK]",
        "<sop>",
    ]


def test_a_post_processor_of_ones_own_outranks_the_class_with_a_warning():
    base = small("RobertaTokenizer")
    base.backend_tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="<mask> $A", special_tokens=[("<mask>", base.mask_token_id)]
    )
    with pytest.warns(TokexpWarning, match="what RobertaTokenizer adds is lost"):
        assert tokexp.load(base).to_hf().encode("the") == base.encode("the")


def test_a_kept_class_keeps_its_padding_and_finds_special_tokens(tmp_path):
    base = small("RobertaTokenizer")
    base.backend_tokenizer.enable_truncation(7)
    base.save_pretrained(tmp_path)
    fast = tokexp.load(tmp_path).to_hf()
    assert type(fast) is type(base) and fast.backend_tokenizer.truncation["max_length"] == 7
    assert pickle.loads(pickle.dumps(fast)).encode("<mask>") == base.encode("<mask>")


@pytest.mark.parametrize("model_type", ["qwen2", "qwen3_5", "qwen3"])
@pytest.mark.parametrize("way", ["before", "after", "before, bare", "to_hf"])
def test_qwen_with_a_changed_regex_loads_beside_its_model(tmp_path, model_type, way):
    base = small("Qwen2Tokenizer")
    tok = tokexp.extend(base.backend_tokenizer if "bare" in way else base, HINDI, 60, split="marks")
    model = {"config.json": {"model_type": model_type}}
    with reported() as messages:
        if way == "to_hf":
            tok.to_hf().save_pretrained(tmp_path)
        else:
            tok.save(write(tmp_path, model if way == "after" else {}))
    assert messages == []
    write(tmp_path, model)
    expected = hf_ids(tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")), HINDI + SHORT, True)
    assert len(expected[0]) == 4
    for trust in None, False, True:
        auto = AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=trust)
        assert auto(HINDI + SHORT)["input_ids"] == expected
    auto.save_pretrained(write(tmp_path / "again", model))
    assert AutoTokenizer.from_pretrained(tmp_path / "again")(HINDI)["input_ids"] == expected[: len(HINDI)]


def test_the_guard_goes_with_the_regex_that_needed_it(tmp_path):
    base = small("Qwen2Tokenizer")
    tokexp.extend(base, HINDI, 20, split="marks").save(tmp_path)
    assert list(tmp_path.glob("*.py"))
    tokexp.extend(base, HINDI, 20).save(tmp_path, overwrite=True)
    assert not list(tmp_path.glob("*.py")) and type(AutoTokenizer.from_pretrained(tmp_path)) is type(base)


@pytest.mark.parametrize("templates", [TEMPLATE, {"default": TEMPLATE, "tools": "T"}])
def test_a_processor_keeps_its_chat_templates(tmp_path, templates):
    features = transformers.WhisperFeatureExtractor()
    processor = transformers.Qwen2AudioProcessor(features, small("Qwen2Tokenizer"), chat_template=templates)
    processor.save_pretrained(tmp_path / "base")
    tok = tokexp.add_words(tmp_path / "base", ["gig"])
    for config in (tmp_path / "base").glob("*processor_config.json"):
        shutil.copy(config, tok.save(tmp_path / "new"))
    for source in tok, tokexp.load(processor.tokenizer.backend_tokenizer):  # the second has no template
        source.save(tmp_path / "base", overwrite=True)
        for folder in tmp_path / "new", tmp_path / "base":
            again = AutoProcessor.from_pretrained(folder)
            assert again.apply_chat_template(CHAT) == "[user]" and again.chat_template == templates


def test_a_template_whose_name_is_no_file_name_stays_in_the_settings(tmp_path):
    templates = {"default": "A", "../../out": "B"}
    config = {"chat_template": templates, "processor_class": "LlavaProcessor"}
    write(tmp_path / "base", {"tokenizer.json": small_content(), "tokenizer_config.json": config})
    folder = tokexp.load(tmp_path / "base").save(tmp_path / "new")
    assert AutoTokenizer.from_pretrained(folder).chat_template == templates
    assert not list(tmp_path.rglob("*.jinja"))


@pytest.mark.parametrize("dummy_prefix", [True, False])
def test_user_defined_pieces_are_listed_where_llama_cpp_looks_and_keep_their_ids(tmp_path, dummy_prefix):
    data = model_bytes(user_defined_symbols=["<turn>", "▁▁"], add_dummy_prefix=dummy_prefix, **LLAMA_STYLE)
    processor = sentencepiece.SentencePieceProcessor(model_proto=data)
    folder = tokexp.load(processor).save(tmp_path)
    listed = json.loads((folder / "tokenizer_config.json").read_bytes())["added_tokens_decoder"]
    types = {int(index): entry["content"] for index, entry in listed.items() if not entry["special"]}
    if dummy_prefix:
        types |= {
            index: name for name, index in json.loads((folder / "added_tokens.json").read_bytes()).items()
        }
    assert types[processor.piece_to_id("<turn>")] == "<turn>"
    texts = ["<turn>the dose<turn> the", "a <turn>   b"]
    assert AutoTokenizer.from_pretrained(folder)(texts)["input_ids"] == processor.encode(texts)
    assert list(tokexp.load(folder).encode_batch(texts)) == processor.encode(texts)


def test_a_kept_llama_class_is_told_its_ends_for_transformers_4(tmp_path):
    small("LlamaTokenizer", add_bos_token=False, add_eos_token=True).save_pretrained(tmp_path / "base")
    config = json.loads(
        (tokexp.load(tmp_path / "base").save(tmp_path) / "tokenizer_config.json").read_bytes()
    )
    assert [config[key] for key in ("tokenizer_class", "add_bos_token", "add_eos_token")] == [
        "LlamaTokenizer",
        False,
        True,
    ]
