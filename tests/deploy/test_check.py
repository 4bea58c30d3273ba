import json
import shutil

import pytest
from support import GPT2, SMOLLM, byte_bpe, hub_file, loaded

import tokexp
from tokexp import TokexpError, check_deployment

HINDI = ["हिन्दी में लिखा वाक्य", "किताबें पढ़ना अच्छा है"] * 5


def row(report, runtime):
    return report.table.set_index("runtime").loc[runtime]


def small():
    backend = byte_bpe(["t h", "th e"])
    backend.add_special_tokens(["<|endoftext|>"])
    return tokexp.load(backend)


def test_an_extension_beside_its_models_real_config(tmp_path):
    tokexp.extend(loaded(SMOLLM), "example:el", 100).save(tmp_path)
    (tmp_path / "config.json").symlink_to(hub_file(SMOLLM, "config.json"))
    before = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    report = check_deployment(tmp_path, corpus=["καλή μέρα"])
    assert report.table[["runtime", "verdict", "basis"]].to_numpy().tolist() == [
        ["tokenizers", "same", "run"],
        ["AutoTokenizer", "same", "run"],
        ["sentencepiece", "not applicable", "inferred"],
        ["tiktoken", "different", "inferred"],
        ["llama.cpp", "conditional", "run" if shutil.which("llama-tokenize") else "inferred"],
    ]
    assert "As 'smollm'" in repr(report) and "49,152 rows" in report._repr_html_()
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_qwen2_discards_a_changed_regex(tmp_path):
    folder = tokexp.extend(small(), HINDI, 40, split="marks").save(tmp_path / "tokenizer")
    for model_type, verdict in ("qwen2", "different"), ("llama", "same"):
        (tmp_path / "config.json").write_text(json.dumps({"model_type": model_type}))
        report = check_deployment(folder, model=tmp_path)
        assert report.verdicts == {
            "tokenizers": "same",
            "AutoTokenizer": verdict,
            "sentencepiece": "not applicable",
            "tiktoken": "same",
            "llama.cpp": "different",
        }
        assert model_type in row(report, "AutoTokenizer")["reason"]
        assert row(report, "tiktoken")["basis"] == "run"
    assert "'gpt2'" in row(check_deployment(folder, model=GPT2), "AutoTokenizer")["reason"]


@pytest.mark.parametrize(("last", "verdict"), [("b c", "different"), ("c d", "conditional")])
def test_merges_out_of_id_order_are_run_in_tiktoken(last, verdict, tmp_path):
    content = json.loads(byte_bpe(["a b", last]).to_str())
    content["model"]["merges"].reverse()
    (tmp_path / "tokenizer.json").write_text(json.dumps(content))
    found = row(check_deployment(tmp_path, corpus=["abcd"]), "tiktoken")
    assert (found["verdict"], found["basis"]) == (verdict, "run") and "refuses" in found["reason"]


def test_a_folders_code_is_never_run(tmp_path):
    small().save(tmp_path)
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"tokenizer_class": "Custom", "auto_map": {"AutoTokenizer": ["custom.Custom", None]}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    assert "cannot load" in row(check_deployment(tmp_path), "AutoTokenizer")["reason"]
    assert not (tmp_path / "ran").exists()


def test_sentencepiece_and_a_stale_model_file(tmp_path):
    base = loaded("example:mistral")
    new = tokexp.extend(base, HINDI, 10)
    report = check_deployment(new.save(tmp_path / "new"))
    assert (report.verdicts["sentencepiece"], report.verdicts["llama.cpp"]) == ("same", "same")
    assert report.verdicts["tiktoken"] == "not applicable"

    new.to_hf().save_pretrained(tmp_path / "hf")
    assert "tokenizer.json lacks" in row(check_deployment(tmp_path / "hf"), "llama.cpp")["reason"]
    (tmp_path / "hf" / "tokenizer.model").write_bytes(tokexp.formats.sentencepiece_model.to_bytes(base.spec))
    report = check_deployment(tmp_path / "hf", corpus=HINDI)
    assert (report.verdicts["sentencepiece"], report.verdicts["llama.cpp"]) == ("different", "different")


def test_refusals(tmp_path):
    folder = small().save(tmp_path / "saved")
    for target, options, message in [
        (tmp_path / "missing", {}, "not a folder"),
        (tmp_path, {}, "holds no tokenizer"),
        (folder, {"model": tmp_path}, "no config.json"),
        (folder, {"llama_cpp": tmp_path}, "llama.cpp checkout"),
        (small(), {}, "must be a path"),
    ]:
        with pytest.raises(TokexpError, match=message):
            check_deployment(target, **options)
