"""Small random transformers models, and a small tokenizer with edits of it."""

from functools import cache

import pytest
from support import byte_bpe

import tokexp

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

MERGES = ["t h", "th e", "Ġ the", "i n", "a n", "an d", "Ġ and", "x y", "xy z", "q q"]
OLD_TEXT = [f"the cat and the dog ran in lane {number}" for number in range(40)]
WORDS = ["καλή", "μέρα", "κόσμε", "θάλασσα", "ήλιος", "νερό"]
NEW_TEXT = [" ".join(WORDS[(start + step) % 6] for step in range(4 + start % 5)) for start in range(60)]

_DECODER = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2}
_GROUPED = _DECODER | {"num_key_value_heads": 2, "max_position_embeddings": 64, "initializer_range": 0.3}
_BART = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
_KINDS = {
    "llama": ("CausalLM", _GROUPED | {"tie_word_embeddings": True}),
    "phi": ("CausalLM", _GROUPED),  # untied, with a bias on the head
    "gemma2": ("CausalLM", _GROUPED | {"head_dim": 8, "final_logit_softcapping": 4.0}),
    "granite": ("CausalLM", _GROUPED | {"logits_scaling": 8.0}),
    "gpt2": ("CausalLM", {"n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64}),
    "t5": ("Seq2SeqLM", {"d_model": 16, "d_kv": 8, "d_ff": 8, "num_layers": 1, "num_heads": 2}),
    "bart": ("Seq2SeqLM", _BART),
    "marian": ("Seq2SeqLM", _BART | {"decoder_vocab_size": 268}),  # its input table is not its shared one
    "bert": ("MaskedLM", _DECODER),
    "roberta": ("MaskedLM", _DECODER | {"pad_token_id": 1}),
}
KINDS = list(_KINDS)
_ZAMBA = {"num_hidden_layers": 2, "layers_block_type": ["hybrid"] * 2, "n_mamba_heads": 2, "chunk_size": 4}
_KINDS["zamba2"] = ("CausalLM", _GROUPED | _ZAMBA)  # its layers share weights


@cache
def base():
    """256 bytes, 10 merges, and then <pad> (266) and </s> (267), which any pruning moves."""
    backend = byte_bpe(MERGES)
    backend.add_special_tokens(["<pad>", "</s>"])
    fast = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="</s>", pad_token="<pad>")
    return tokexp.load(fast)


@cache
def extended():
    return tokexp.extend(base(), NEW_TEXT, 30)


@cache
def pruned():
    """Without "qq", "xyz" and "xy"."""
    return tokexp.prune(base(), OLD_TEXT, 3)


@cache
def chained():
    return tokexp.add_special_tokens(tokexp.extend(pruned(), NEW_TEXT, 30), ["<|tool|>"])


def auto_class(kind):
    return getattr(transformers, f"AutoModelFor{_KINDS[kind][0]}")


def model(kind="llama", **settings):
    ids = {"vocab_size": len(base()), "bos_token_id": 267, "eos_token_id": 267, "pad_token_id": 266}
    if _KINDS[kind][0] == "Seq2SeqLM":
        ids["decoder_start_token_id"] = 266
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **ids | _KINDS[kind][1] | settings)
    made = auto_class(kind).from_config(config).eval()
    for name, tensor in made.state_dict().items():
        if name.endswith("bias"):  # they start as zeros, which any mistake would keep
            tensor.normal_(std=0.1)
    return made


def logits(made, ids):
    inputs = torch.tensor([ids])
    decoder = {"decoder_input_ids": inputs} if made.config.is_encoder_decoder else {}
    with torch.no_grad():
        return made(input_ids=inputs, **decoder).logits[0]


def snapshot(made):
    """All that resizing could change."""
    tensors = {name: tensor.tolist() for name, tensor in made.state_dict().items()}
    tied = made.get_output_embeddings().weight is made.get_input_embeddings().weight
    return tensors, tied, repr(made), made.config.to_dict(), made.generation_config.to_dict()
