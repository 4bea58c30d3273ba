import pytest
import tiny_models as tiny
from notebook_runs import run_cells

import tokexp

NAME = "09_working_model"


@pytest.fixture
def models(tmp_path, monkeypatch):
    monkeypatch.delenv("TOKEXP_LLAMA_CPP", raising=False)
    for name, kind in {"causal": "phi", "encoder": "bert"}.items():
        tiny.model(kind, max_position_embeddings=256).save_pretrained(tmp_path / name)
        tiny.base().save(tmp_path / name)
    return {"model": "causal", "embedder": "encoder"}


def test_own_models_and_text_over_an_earlier_run(tmp_path, models):
    (tmp_path / "out/chat").mkdir(parents=True)
    (tmp_path / "out/chat/model.gguf").write_text("earlier")
    (tmp_path / "new.txt").write_text("\n".join(tiny.NEW_TEXT), encoding="utf-8")
    chat = {"words": ["lane", "dog"], "corpus": "new.txt", "n_tokens": 20, "effort": 0.02}
    trim = {"embedder_corpora": {"old": tiny.OLD_TEXT}, "size": 265, "embedder_effort": 0.02}
    text = run_cells(NAME, tmp_path, **models, **chat, **trim, output_folder="out")

    assert text.count("Verdict: ") == 2 and "Held-out text flatters" in text
    assert (tmp_path / "out.earlier-1/chat/model.gguf").read_text() == "earlier"
    assert not (tmp_path / "out/chat/model.gguf").exists()
    saved = tiny.transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out/chat")
    tokenizer = tiny.transformers.AutoTokenizer.from_pretrained(tmp_path / "out/chat")
    assert saved.config.vocab_size == len(tokenizer) > 288 and len(tokenizer.tokenize(" lane")) == 1
    assert tiny.transformers.AutoConfig.from_pretrained(tmp_path / "out/embedder").vocab_size == 265


def test_a_split_that_llama_cpp_cannot_run_is_refused_before_the_model_is_loaded(tmp_path, models):
    (tmp_path / "causal/model.safetensors").unlink()
    with pytest.raises(tokexp.TokexpError, match=r"llama\.cpp"):
        run_cells(NAME, tmp_path, **models, split="phrases")
