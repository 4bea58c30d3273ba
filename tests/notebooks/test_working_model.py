import papermill
import pytest
import tiny_models as tiny
from notebook_runs import output_text, run_notebook


def test_with_another_model_and_other_texts(tmp_path, monkeypatch):
    monkeypatch.delenv("TOKEXP_LLAMA_CPP", raising=False)
    tiny.model("phi", max_position_embeddings=256).save_pretrained(tmp_path / "tiny")
    tiny.base().save(tmp_path / "tiny")
    for name, texts in {
        "new.txt": tiny.NEW_TEXT,
        "old.txt": tiny.OLD_TEXT * 3,
        "other.txt": tiny.WORDS,
    }.items():
        (tmp_path / name).write_text("\n".join(texts), encoding="utf-8")
    notebook = run_notebook(
        "09_working_model",
        tmp_path,
        model="tiny",
        corpus="new.txt",
        old_corpus="old.txt",
        other_corpus="other.txt",
        n_tokens=20,
        effort=0.05,
        steps=3,
        output_folder="out",
    )
    assert "the same ids: True. It loads the same weights: True" in output_text(notebook)
    saved = tiny.transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out")
    assert saved.config.vocab_size == 288 and not saved.config.tie_word_embeddings
    before = tiny.model("phi", max_position_embeddings=256).state_dict()
    layer, rows = "model.layers.0.self_attn.q_proj.weight", "model.embed_tokens.weight"
    assert not saved.state_dict()[layer].equal(before[layer]), "the trained model is the one that is saved"
    assert saved.state_dict()[rows][:268].equal(before[rows])
    assert "new language, other domain" in output_text(notebook)
    gguf = pytest.importorskip("gguf").GGUFReader(tmp_path / "out" / "model.gguf")
    assert len(gguf.fields["tokenizer.ggml.tokens"].data) == 288


def test_a_missing_corpus_is_named(tmp_path):
    with pytest.raises(papermill.PapermillExecutionError, match=r"missing\.txt") as caught:
        run_notebook("09_working_model", tmp_path, corpus="missing.txt")
    assert caught.value.ename == "TokexpError"
