import pytest
import torch
from support import GPT2, byte_bpe, loaded
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

import tokexp
from tokexp import TokexpError


def test_gpt2s_known_glitch_tokens():
    tok = loaded(GPT2)
    found = tokexp.audit(tok, model=AutoModelForCausalLM.from_pretrained(GPT2))
    texts = {tok.decode([index]) for index in found.undertrained}
    # Land and Bartolo (2024) and Rumbelow and Watkins (2023) name these.
    known = {
        " externalToEVA",
        "quickShip",
        " TheNitrome",
        " RandomRedditor",
        "StreamerBot",
        "embedreportprint",
    }
    assert known <= texts and len(texts) < 200
    assert set(found.undertrained).isdisjoint(
        tok.encode("It was the best of days, and 1,024 people said so.")
    )


def test_an_untied_input_row_that_has_decayed():
    torch.manual_seed(0)
    sizes = {"hidden_size": 256, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=258, **sizes)).to(torch.bfloat16)
    model.get_input_embeddings().weight.data[257] *= 1e-3
    assert tokexp.audit(byte_bpe(["a b", "c d"]), model=model).undertrained == (257,)
    with pytest.raises(TokexpError, match="too few for"):
        tokexp.audit(byte_bpe(["a b", "c d", "e f"]), model=model)
    with pytest.raises(TokexpError, match="transformers model"):
        tokexp.audit(byte_bpe(), model="gpt2")


def test_another_tokenizers_model_is_refused(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = LlamaForCausalLM(LlamaConfig(vocab_size=260, name_or_path=str(tmp_path), **sizes))
    byte_bpe(["a b", "c d", "e f", "g h"]).save(str(tmp_path / "tokenizer.json"))
    other = byte_bpe(["b a", "d c", "f e", "h g"])
    with pytest.raises(TokexpError, match="came with another tokenizer"):
        tokexp.audit(other, model=model)
    with pytest.raises(TokexpError, match="came with another tokenizer"):
        tokexp.replace(other, ["xy"] * 9, 1, keep=["ba"], model=model)
