"""Resize each of transformers' causal, vision-language and speech architectures, as a tiny random model.

HF_HUB_OFFLINE=1 python benchmarks/architectures.py [--quick] [MODEL_TYPE ...]

Each model is grown once and pruned once. It works if old text keeps its logits, the last id gives a finite
loss, every setting still names the same token, and a saved and reloaded copy agrees in all of that.
--quick adds the classifiers, and only resizes each model, which runs resize_embeddings' own check of outputs.
"""

import argparse
import copy
import re
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import cache
from typing import Any

import tokenizers
import torch
import transformers
from transformers.models.auto import modeling_auto

import tokexp
from tokexp.model import probe

FAMILIES = {"causal": "CAUSAL_LM", "vision-language": "IMAGE_TEXT_TO_TEXT", "speech": "SPEECH_SEQ_2_SEQ"}
FAMILIES |= {"classifier": "SEQUENCE_CLASSIFICATION"}
MAX_PARAMETERS = 40_000_000
MERGES = [("q", "q"), ("x", "y"), ("xy", "z"), ("t", "h"), ("th", "e"), ("Ġ", "the"), ("a", "n"), ("an", "d")]
SPECIAL = [f"<|{number}|>" for number in range(40)]
TEXT = "the cat and the dog<|39|> and"  # Pruning renumbers its merged tokens and its special one.

ID = re.compile(r"_token_(id|index)$|^(bos|eos|pad|unk|mask)_index$")
DEPTH = re.compile(r"^(num|n)_(hidden_|encoder_|decoder_)?(layers?|blocks)$|^(en|de)coder_layers$|^depth$")
WIDTH = re.compile(r"hidden_(size|dim)$|^(d_model|n_embd|emb_dim|embed_dim|embedding_(size|dim)|dim)$")
HEADS = re.compile(r"attention_heads$|key_value_heads$|^(n|num)_heads?$")
CAPS = {
    r"intermediate_(size|dim)|ffn_(dim|hidden_size)|^d_ff$|^mlp_dim$|^d_inner$|^dff$": 32,
    r"^(n|num|moe_num)_(local_|routed_)?experts$": 8,
    r"experts_per_tok|^moe_(top_?)?k$|^top_k_experts$": 2,
    r"^(n_group|topk_group|first_k_dense_replace)$": 1,
    r"^num_kv_shared_layers$": 0,
    r"lora_rank$": 32,
    r"^(mamba_)?chunk_size$|^ngram_vocab_size_base$": 64,
    r"max_position_embeddings$": 2048,
}
# The width, heads and layers of each attempt. A width of None leaves widths and heads as they are.
SHAPES = [(256, 2, 4), (128, 2, 4), (64, 4, 4), (64, 4, 128), (None, None, 4)]
# Some defaults leave out settings that the model needs.
UNSET = {"head_dim": 64, "num_key_value_heads": 2, "n_routed_experts": 8, "n_shared_experts": 1}
UNSET |= {"num_experts_per_tok": 2, "sliding_window": 64, "vocabulary_map": {"<image>": 302}}
# These settings must agree with others, so each model type has its own.
HINTS: dict[str, dict[str, Any]] = {
    "bamba": {"mamba_d_head": "auto"},
    "granitemoehybrid": {"mamba_d_head": "auto"},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "mamba2": {"num_heads": 8},
    "reformer": {"is_decoder": True},
    "xmod": {"default_language": "en_XX"},
}


@cache
def base() -> tokexp.Tokenizer:
    """256 bytes, 8 merges and 40 special tokens."""
    tokens = [*tokexp.bytemap.ALPHABET, *map("".join, MERGES)]
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({each: n for n, each in enumerate(tokens)}, MERGES))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    backend.add_special_tokens(SPECIAL)
    return tokexp.load(backend)


@cache
def edits() -> dict[str, tokexp.Tokenizer]:
    grown = tokexp.extend(base(), ["καλή μέρα κόσμε"] * 3, 12)
    return {"growth": grown, "prune": tokexp.prune(base(), [TEXT], 3)}


def classes(family: str) -> dict[str, str]:
    """The name of each model type's class."""
    return dict(getattr(modeling_auto, f"MODEL_FOR_{FAMILIES[family]}_MAPPING_NAMES"))


def shrunk(settings: dict, text_size: int, shape: tuple, roles: dict[str, int]) -> dict:
    """A config's dict for a tiny model that reads `base()`. Each role of a token gets a special id."""
    depths = {value for name, value in settings.items() if DEPTH.search(name) and type(value) is int}
    is_text = settings.get("vocab_size", text_size) == text_size
    tiny = {}
    for name, value in settings.items():
        caps = [cap for pattern, cap in CAPS.items() if re.search(pattern, name)]
        if name == "per_layer_config":
            value = {layer: each for layer, each in (value or {}).items() if int(layer) < shape[2]}
        elif value is None and name in UNSET:
            value = UNSET[name]
        elif isinstance(value, dict) and all(isinstance(key, str) for key in value):
            value = shrunk(value, text_size, shape, roles)
        elif ID.search(name) and is_text and (value is not None or name.startswith(("pad", "decoder"))):
            value = roles.setdefault(ID.sub("", name) or name[:3], len(base()) - len(SPECIAL) + len(roles))
        elif "suppress_tokens" in name:
            value = None
        elif isinstance(value, list) and len(value) in depths and len(value) > shape[2]:
            value = [min(each, *caps) if caps else each for each in (*value[:3], value[-1])]
        elif type(value) is not int:
            pass
        elif "vocab_size" in name and 0.9 * text_size <= value <= text_size:
            value = len(base())
        elif caps or DEPTH.search(name):
            value = min(value, *caps or [shape[2]])
        elif shape[0] and (WIDTH.search(name) or HEADS.search(name)):
            value = shape[0] if WIDTH.search(name) else min(value, shape[1])
        tiny[name] = value
    return tiny


def tiny_model(model_type: str, class_name: str, **overrides: Any) -> Any:
    """A random model that can read text. `overrides` replace settings, and dicts update a part's."""
    kind, default = getattr(transformers, class_name), transformers.AutoConfig.for_model(model_type)
    if not isinstance(default, kind.config_class):  # The class is the text part of a composite.
        default = default.get_text_config()
    failure: Exception = ValueError("no attempt")
    for shape in SHAPES:
        settings = shrunk(default.to_dict(), default.get_text_config().vocab_size, shape, {})
        for name, value in (HINTS.get(model_type, {}) | overrides).items():
            settings[name] = (settings.get(name) or {}) | value if isinstance(value, dict) else value
        try:
            config = type(default).from_dict(settings)
            with torch.device("meta"):
                if (size := kind(copy.deepcopy(config)).num_parameters()) > MAX_PARAMETERS:
                    raise MemoryError(f"{size:,} parameters")
            model = randomized(kind, config)
            if not outputs(model, base().encode(TEXT, allow_special=True)).isfinite().all():
                raise ArithmeticError("its logits are not finite")
            return model
        except Exception as error:
            failure = error if shape == SHAPES[0] else failure
    raise failure


@torch.no_grad()
def randomized(kind: Any, config: Any) -> Any:
    """Biases, gates and routing tables start as zeros, which would hide a mistake."""
    torch.manual_seed(0)
    model = kind(config).float().eval()
    for tensor in model.state_dict().values():
        if tensor.is_floating_point() and not tensor.any():
            tensor.normal_(std=0.05)
        elif not tensor.is_floating_point() and tensor.shape[:1] == (len(base()),) and not tensor.any():
            tensor.random_(2)
    return model


def inputs_for(model: Any, ids: list[int]) -> Iterator[dict[str, Any]]:
    """Ways to give a model some text. Where it needs a picture or a sound too, that is made up."""
    text, seeded = torch.tensor([ids]), torch.Generator().manual_seed(0)
    if not model.config.is_encoder_decoder:
        yield {"input_ids": text, "use_cache": False}
        side = getattr(getattr(model.config, "vision_config", None), "image_size", 224)
        picture = {"input_ids": text, "pixel_values": torch.randn(1, 3, side, side, generator=seeded)}
        yield from (picture, picture | {"qformer_input_ids": text * 0})
        return
    yield {"input_ids": text, "decoder_input_ids": text, "use_cache": False}
    heard = torch.randn(1, 4, model.get_input_embeddings().embedding_dim, generator=seeded)
    encoded = transformers.modeling_outputs.BaseModelOutput(heard)
    encoded.attention_mask = None
    yield {"encoder_outputs": encoded, "decoder_input_ids": text, "use_cache": False}


def outputs(model: Any, ids: list[int], *, loss: bool = False) -> Any:
    """The logits for some ids, or their loss."""
    failures = []
    for inputs in inputs_for(model, ids):
        try:
            torch.manual_seed(0)
            with torch.no_grad():
                result = model(**inputs, **{"labels": torch.tensor([ids])} if loss else {})
            return result.loss if loss else result.logits[0].float()
        except Exception as error:
            failures.append(error)
    raise failures[0]


def attributes(model: Any) -> dict[str, Any]:
    """The whole numbers that a model's modules and configs hold."""
    found = {}
    for path, module in model.named_modules():
        for prefix, owner in (path, module), (f"{path}.config", getattr(module, "config", module)):
            found |= {f"{prefix}.{name}": value for name, value in vars(owner).items() if type(value) is int}
    return found


def reloaded(model: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        return type(model).from_pretrained(folder, dtype=torch.float32).eval()


def problems(model: Any, old: tokexp.Tokenizer, new: tokexp.Tokenizer, text: str = TEXT) -> Iterator[str]:
    """Resize a copy of the model, and say what is wrong with it."""
    before, named = outputs(model, old.encode(text, allow_special=True)), attributes(model)
    old_ids = [
        n for n in range(min(len(old), before.shape[1])) if new.token_to_id(old.id_to_token(n)) is not None
    ]
    new_ids = [new.token_to_id(old.id_to_token(index)) for index in old_ids]
    resized = tokexp.resize_embeddings(copy.deepcopy(model), old, new)
    again, ids = reloaded(resized), new.encode(text, allow_special=True)
    for when, each in ("", resized), (" after a reload", again):
        if not torch.allclose(outputs(each, ids)[:, new_ids], before[:, old_ids], atol=1e-4, rtol=1e-4):
            yield f"old logits differ{when}"
    last = [*ids[:-1], len(new) - 1, len(new) - 1]
    logits = outputs(resized, last)
    if logits.shape[1] < len(new) or not logits.isfinite().all():
        yield "the last id has no finite logit"
    if not torch.allclose(outputs(again, last), logits, atol=1e-4, rtol=1e-4):
        yield "the last id's logits differ after a reload"
    if gives_a_loss(model, old) and not outputs(resized, last, loss=True).isfinite().all():
        yield "the last id has no finite loss"
    now, fresh, moved = attributes(resized), attributes(again), dict(zip(old_ids, new_ids, strict=True))
    for name, value in named.items():
        is_special = ID.search(name) and value in old.spec.added_by_id and value in moved
        if (is_special and now.get(name) != moved[value]) or now.get(name) == value != fresh.get(name, value):
            yield f"{name} is stale"


def gives_a_loss(model: Any, tok: tokexp.Tokenizer) -> bool:
    try:
        return bool(outputs(model, tok.encode(TEXT), loss=True).isfinite().all())
    except Exception:
        return False


def verdict(model_type: str, class_name: str) -> tuple[str, str]:
    """One of "works", "refused", "broken" and "skipped", with the reason."""
    try:
        model = tiny_model(model_type, class_name)
    except Exception as error:
        return "skipped", f"no tiny model: {type(error).__name__}: {error}"
    refusals = []
    for edit, new in edits().items():
        try:
            found = list(problems(model, base(), new))
        except tokexp.TokexpError as error:
            refusals.append(f"{edit}: {error}")
            continue
        except Exception as error:
            found = [f"{type(error).__name__}: {error}"]
        if found:
            return blamed(model, f"{edit}: {'; '.join(found)}")
    return ("refused", " ".join(refusals)) if refusals else ("works", "")


def quick_verdict(model_type: str, class_name: str) -> tuple[str, str]:
    """As `verdict`, for one edit that prunes and grows. A model that needs more than text is "unchecked"."""
    try:
        model = tiny_model(model_type, class_name)
    except Exception as error:
        return "skipped", f"no tiny model: {type(error).__name__}: {error}"
    new = tokexp.add_words(edits()["prune"], ["καλή"])
    try:
        tokexp.resize_embeddings(model, base(), new)
    except Exception as error:
        return "refused" if isinstance(error, tokexp.TokexpError) else "broken", str(error)
    try:
        compared = probe.outputs_of(model, [*range(8)], [0])
    except Exception as error:
        return "unchecked", f"{type(error).__name__}: {error}"
    return ("works", "") if compared else ("unchecked", "no outputs")


def blamed(model: Any, reason: str) -> tuple[str, str]:
    """A problem is not the resize's if the model does not survive a plain save and reload either."""
    ids = base().encode(TEXT, allow_special=True)
    try:
        if torch.allclose(outputs(reloaded(copy.deepcopy(model)), ids), outputs(model, ids), 1e-4, 1e-4):
            return "broken", reason
    except Exception as error:
        return "skipped", f"it does not reload without a resize either: {type(error).__name__}: {error}"
    return "skipped", "a reload changes its logits without a resize too"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model_types", nargs="*", help="only these, such as llama or whisper")
    parser.add_argument("--quick", action="store_true")
    arguments = parser.parse_args()
    only, judge = arguments.model_types, quick_verdict if arguments.quick else verdict
    families = [family for family in FAMILIES if arguments.quick or family != "classifier"]
    torch.set_num_threads(1)
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    warnings.simplefilter("ignore")
    counts, seen = {family: Counter() for family in families}, set()
    for family in families:
        for model_type, class_name in classes(family).items():
            if class_name not in seen and (not only or model_type in only):
                seen.add(class_name)
                outcome, reason = judge(model_type, class_name)
                counts[family][outcome] += 1
                print(f"{outcome:10}{model_type} ({class_name}) {' '.join(reason.split()):.260}", flush=True)
    print(f"\ntransformers {transformers.__version__}, {time.process_time():.0f} s of CPU")
    for family, outcomes in counts.items():
        print(f"{family}: {dict(outcomes.most_common())}")
    raise SystemExit(any(outcomes["broken"] for outcomes in counts.values()))


if __name__ == "__main__":
    main()
