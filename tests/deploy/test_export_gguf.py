import json
import os
import unicodedata

import pytest
import tokenizers
from llama_cpp_runs import HINDI, PLAIN, QWEN2, checkout, generated, llama_ids, program, trained
from support import LANGUAGES, SMOLLM, byte_bpe, lines, loaded, train_sentencepiece

import tokexp
from tokexp import TokexpError, export_gguf
from tokexp.deploy.export import gguf_support

gguf = pytest.importorskip("gguf")
pytestmark = pytest.mark.filterwarnings("ignore::tokexp.TokexpWarning")


def field(file, key):
    return gguf.GGUFReader(os.fspath(file)).fields[key].contents()


def snapshot(folder):
    return {path: (path.stat().st_size, path.stat().st_mtime_ns) for path in folder.rglob("*")}


def base_of(name):
    if name == "qwen":
        return trained(lines("en.train")[:500] + lines("code.train")[:500], QWEN2, nfc=True)
    return loaded({"smollm": SMOLLM}.get(name, f"example:{name}"))


@pytest.mark.parametrize(
    ("name", "split", "pre_tokenizer"),
    [
        *[("llama3", "keep", "llama-bpe"), ("smollm", "keep", "smollm"), ("mistral", "marks", "default")],
        *[("qwen", "marks", "qwen35"), ("llama3", "marks", "deepseek-v3")],
    ],
)
def test_ids_on_the_corpora(name, split, pre_tokenizer, tmp_path):
    program("llama-tokenize")
    tok = tokexp.extend(base_of(name), lines("hi.train")[:1000], 300, split=split, runtime="llama.cpp")
    file = export_gguf(tok.save(tmp_path / "saved"), tmp_path / "vocabulary.gguf")
    assert (file.pre_tokenizer, file.basis, file.has_weights) == (pre_tokenizer, "run", False)
    text = "\n".join("\n".join(lines(f"{language}.test"))[:15_000] for language in LANGUAGES)
    text = unicodedata.normalize("NFC", text) if name == "qwen" else text
    if any("tilde" in note for note in file.notes):  # a fault of this build, which has a test of its own
        assert pre_tokenizer == "deepseek-v3"
        text = text.replace("~", "")
    ids = llama_ids(file, text)
    assert ids == tok.encode(text) and max(ids) >= len(tok) - 300


def test_special_tokens_bos_and_templates(tmp_path):
    backend = byte_bpe()  # without a single merge
    backend.add_special_tokens(["<s>", "<|end|>"])
    backend.add_tokens(["a tool"])
    backend.post_processor = tokenizers.processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 256)])
    backend.save(str(tmp_path / "tokenizer.json"))
    templates = [{"name": "default", "template": "{{ 1 }}"}, {"name": "tool-use", "template": "{{ 2 }}"}]
    config = {"eos_token": "<|end|>", "chat_template": templates}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    file = export_gguf(tmp_path, tmp_path / "{odd} name.gguf")
    assert field(file, "tokenizer.ggml.eos_token_id") == 257
    assert [field(file, f"tokenizer.chat_template{end}") for end in ("", ".tool_use")] == [
        "{{ 1 }}",
        "{{ 2 }}",
    ]
    assert llama_ids(file, "xa tool<|end|>", special=True, bos=True) == [256, 120, 258, 257]
    assert llama_ids(file, "<s>") == list(b"<s>")


@pytest.mark.parametrize("prefix", [False, True])
def test_a_sentencepiece_chat_marker_is_one_id(prefix, tmp_path):
    markers = ["<start_of_turn>", "▁▁▁"]
    processor = train_sentencepiece(HINDI, **PLAIN, user_defined_symbols=markers, add_dummy_prefix=prefix)
    tok = tokexp.add_special_tokens(processor, ["<|tool|>"])
    file = export_gguf(tok.save(tmp_path / "saved"), tmp_path / "vocabulary.gguf")
    assert llama_ids(file, "<start_of_turn><|tool|>", special=True) == [3, processor.get_piece_size()]
    text = "<start_of_turn>हिन्दी    में"
    assert (llama_ids(file, text) == processor.encode(text)) is not prefix
    assert any("dummy prefix" in note for note in file.notes) is prefix


def test_gemmas_tokenizer_json_alone(tmp_path):
    """Like Gemma's, it lists a run of spaces as an added token, and builds it by a merge too."""
    processor = train_sentencepiece([*HINDI, "a     b"], **PLAIN, add_dummy_prefix=False)
    content = json.loads(tokexp.load(processor).to_hf().backend_tokenizer.to_str())
    content["model"]["vocab"]["▁▁"] = spaces = len(content["model"]["vocab"])
    content["model"]["merges"].insert(0, ["▁", "▁"])
    backend = tokenizers.Tokenizer.from_str(json.dumps(content))
    backend.add_tokens([tokenizers.AddedToken(each, normalized=False) for each in ("▁▁", "<turn>")])
    backend.save(str(tmp_path / "tokenizer.json"))
    file = export_gguf(tmp_path, tmp_path / "vocabulary.gguf")
    text = "<turn>हिन्दी     में\n\nλ लिखा"
    assert file.pre_tokenizer == "gemma4" and llama_ids(file, text) == backend.encode(text).ids
    assert (
        spaces in llama_ids(file, text)
        and field(file, "tokenizer.ggml.token_type")[spaces] == gguf.TokenType.NORMAL
    )


def test_without_the_program_it_says_that_nothing_was_run(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    file = export_gguf(trained(HINDI, QWEN2, nfc=True).save(tmp_path / "saved"), tmp_path / "new" / "x.gguf")
    assert file.basis == "inferred" and "NFC" in repr(file) and "not run" in file._repr_html_()
    assert field(file, "tokenizer.ggml.pre") == "qwen2" and os.listdir(tmp_path / "new") == ["x.gguf"]


def test_a_difference_that_only_a_run_shows_stops_the_export(tmp_path):
    """In "xyzz", `tokenizers` takes the added token that starts first, and llama.cpp the longest."""
    program("llama-tokenize")
    backend = byte_bpe(extra=["xyzz"])
    backend.add_tokens(["xy", "yzz"])
    backend.save(str(tmp_path / "tokenizer.json"))
    with pytest.raises(TokexpError, match=r"'xyzz' is \[120, 258\] instead of \[257, 122, 122\]"):
        export_gguf(tmp_path, tmp_path / "vocabulary.gguf")
    assert os.listdir(tmp_path) == ["tokenizer.json"]


def test_refusals_lose_nothing(tmp_path):
    base = trained(["the cat"], QWEN2)
    folder, old = base.save(tmp_path / "saved"), tmp_path / "old.gguf"
    marks = tokexp.extend(base, HINDI, 40, split="marks").save(tmp_path / "marks")
    (unigram := tmp_path / "unigram").mkdir()
    model = train_sentencepiece(HINDI, model_type="unigram").serialized_model_proto()
    (unigram / "spiece.model").write_bytes(model)
    (fake := tmp_path / "checkout").mkdir()
    (fake / "convert_hf_to_gguf.py").write_text("raise SystemExit('It is broken.')")
    old.write_bytes(b"old")

    def refuses(message, source=folder, path=old, **options):
        before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
        with pytest.raises(TokexpError, match=message):
            export_gguf(source, path, **{"overwrite": True} | options)
        assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before

    refuses("overwrite=True", overwrite=False)
    refuses("True or False", overwrite="no")
    refuses("must be a path", base)
    refuses("not a folder", tmp_path / "missing")
    refuses("is a folder", path=tmp_path)
    refuses("files to convert", path=folder / "tokenizer.json")
    refuses("Cannot write|is a file", path=old / "inside.gguf")
    refuses("runtime='llama.cpp'", marks)
    refuses("Unigram", unigram)
    refuses("top folder of a llama.cpp", llama_cpp=tmp_path)
    refuses("has no model", llama_cpp=fake)
    (folder / "model.safetensors").touch()
    for config, message in [
        ({"text_config": {"vocab_size": 10}}, "10 rows"),
        ({"tokexp_vocabulary": {"ids": 5, "sha256": ""}}, "another tokenizer"),
        *(
            ({"model_type": name, "tie_word_embeddings": False}, "output head")
            for name in ("gemma2", "cohere")
        ),
    ]:
        (folder / "config.json").write_text(json.dumps(config))
        refuses(message, llama_cpp=fake)
    assert export_gguf(folder, old, overwrite=True).path.read_bytes().startswith(b"GGUF")


def test_a_refused_export_moves_an_outdated_file_out_of_the_folder_and_loses_none(tmp_path):
    base, folder = trained(["the cat"], QWEN2), tmp_path / "saved"
    for number in 1, 2:
        earlier = export_gguf(base.save(folder, overwrite=True), folder / "model.gguf").path.read_bytes()
        os.utime(folder / "model.gguf", (0, 0))
        tokexp.extend(base, HINDI, 9, split="marks").save(folder, overwrite=True)
        with pytest.raises(TokexpError, match=rf"moved to .*saved\.earlier-{number}\.gguf"):
            export_gguf(folder, folder / "model.gguf", overwrite=True)
        assert not list(folder.glob("*.gguf"))
        assert (tmp_path / f"saved.earlier-{number}.gguf").read_bytes() == earlier


def test_what_is_known_before_training():
    base = trained(["the cat"], QWEN2)
    assert gguf_support(base) == (None, False) and gguf_support(base, {"model_type": "gemma2"}).keep_tied
    assert "runtime='llama.cpp'" in gguf_support(tokexp.extend(base, HINDI, 9, split="marks")).problem
    assert gguf_support(base, {"architectures": ["LlamaForCausalLM"]}, checkout()).problem is None
    assert "has no NovelModel" in gguf_support(base, {"architectures": ["NovelModel"]}, checkout()).problem


def test_a_folders_code_is_never_run_and_a_stopped_converter_leaves_nothing(tmp_path):
    """This stands in for the architectures for which the real converter trusts the folder."""
    pytest.importorskip("torch")
    folder = trained(["the cat"], QWEN2).save(tmp_path / "saved")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (folder / "config.json").write_text(json.dumps({"auto_map": {"AutoConfig": "custom.Config"}}))
    (folder / "model.safetensors").touch()
    (tmp_path / "convert_hf_to_gguf.py").write_text(
        "import sys, transformers\n"
        "class Model: prepare_metadata = None\n"
        "def main():\n"
        "    open(sys.argv[3], 'w').write('half a file')\n"
        "    transformers.AutoConfig.from_pretrained(sys.argv[1], trust_remote_code=True)\n"
    )
    with pytest.raises(TokexpError, match="never runs"):
        export_gguf(folder, tmp_path / "model.gguf", llama_cpp=tmp_path)
    assert sorted(os.listdir(tmp_path)) == ["convert_hf_to_gguf.py", "saved"]


@pytest.mark.parametrize("tied", [True, False], ids=["tied", "untied"])
def test_an_extended_smollm_generates_the_same_text_in_llama_cpp(tied, tmp_path):
    source, _ = checkout(), program("llama-simple")
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    base, prompt = loaded(SMOLLM), "किताबें पढ़ना अच्छा है means that reading is good. The capital of France is"
    new = tokexp.extend(base, HINDI, 15)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype="float32")
    tokexp.resize_embeddings(model, base, new, init="mean", multiple_of=64)
    inputs = torch.tensor([new.encode(prompt)])
    assert inputs.max() >= len(base)
    if not tied:  # A new token takes the place of the likeliest one, which only this head can tell.
        head, word = model.lm_head.weight.detach().clone(), len(new) - 1
        best = int(model(inputs).logits[0, -1].argmax())
        head[[best, word]] = head[[word, best]]
        model.lm_head.weight, model.config.tie_word_embeddings = torch.nn.Parameter(head), False
    expected = model.generate(inputs, max_new_tokens=4, do_sample=False)[0].tolist()
    assert tied or expected[-4] == word
    model.save_pretrained(folder := tmp_path / "saved")
    new.save(folder, overwrite=True)

    before = snapshot(folder), snapshot(source)
    file = export_gguf(folder, tmp_path / "model.gguf", llama_cpp=source)
    assert (file.has_weights, file.basis) == (True, "run") and (snapshot(folder), snapshot(source)) == before
    assert generated(file, prompt, 4) == new.decode(expected)
    for path in file.path, folder / "model.safetensors":  # pytest keeps its folders, and these are large
        path.unlink()


@pytest.mark.parametrize("source", [SMOLLM, "example:mistral"])
def test_reused_ids_run_in_llama_cpp(source, tmp_path):
    new = tokexp.replace(source, "example:hi", 500, keep="example:en", split="marks", runtime="llama.cpp")
    file, text = export_gguf(new.save(tmp_path / "saved"), tmp_path / "a.gguf"), "फ़ाइल को सहेजें, then save it"
    assert llama_ids(file, text) == new.encode(text)
    assert set(new.encode(text)) & set(new.changes.successors["id"])


def test_overlapping_added_tokens_are_named(tmp_path):
    backend = byte_bpe()
    backend.add_tokens(["xy", "yzw", "--", "---"])
    backend.save(str(tmp_path / "tokenizer.json"))
    file = export_gguf(tmp_path, tmp_path / "vocabulary.gguf")
    assert any("overlap, as in 'xyzw'" in note for note in file.notes)
    assert llama_ids(file, "xyzw") != backend.encode("xyzw").ids


def test_phis_architecture_with_a_byte_level_tokenizer_of_another_class(tmp_path):
    source, transformers = checkout(), pytest.importorskip("transformers")
    new = tokexp.extend(loaded(SMOLLM), HINDI, 15, split="marks", runtime="llama.cpp")
    sizes = {"hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Phi3Config(vocab_size=len(loaded(SMOLLM)), pad_token_id=0, eos_token_id=0, **sizes)
    model = tokexp.resize_embeddings(transformers.Phi3ForCausalLM(config), loaded(SMOLLM), new)
    model.save_pretrained(tmp_path / "saved")
    file = export_gguf(new.save(tmp_path / "saved", overwrite=True), tmp_path / "phi.gguf", llama_cpp=source)
    assert file.has_weights and llama_ids(file, HINDI[0]) == new.encode(HINDI[0])
