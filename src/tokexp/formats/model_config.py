"""Does a model fit a tokenizer? Weights cannot say, but the model's config can.

A `config` is the content of a config.json, or `model.config.to_dict()`.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokexp.errors import plural
from tokexp.formats import hf_config
from tokexp.spec import Spec

Config = Mapping[str, Any]
Recipe = Sequence[Mapping[str, Any]]

STAMP = "tokexp_vocabulary"  # the key under which `resize_embeddings` records the vocabulary in a config
MAX_IDS_WITHOUT_ROWS = 256

_TEXT_PARTS = ("thinker_config", "text_config", "llm_config", "language_config", "decoder")
_UNCOUNTED_ROWS = {"mllama_text_model": 8}  # input rows that a model has beyond its vocab_size
# Published models pad by up to a few hundred rows at will, and by a few thousand to reach a round size.
_FREE_PADDING, _ROUND_PADDING, _ROUND_SHARE, _ROUND_SIZE = 256, 1_024, 0.05, 64
_DIFFERING_SHARE = 0.01  # of the ids may differ from the model's own tokenizer: reserved tokens get renamed
_TIED_HEAD_ONLY = ("cohere", "cohere2", "gemma", "gemma2", "openelm")  # model types, in llama.cpp
# Models whose classes in transformers shift or reorder the ids of their SentencePiece file.
_RENUMBERING = (
    *("bartpho", "camembert", "m2m100", "marian", "mbart", "mluke"),
    *("nllb", "pegasus", "plbart", "seamless", "xglm", "xlmroberta"),
)
_RESIZE = "Run resize_embeddings, and save the model before the tokenizer."


def stamp(config: Config, base: Spec, new: Spec, keeps_ids: bool) -> dict[str, Any]:
    """The value of `STAMP` for a model that is resized from `base` to `new`."""
    earlier = [*stamp_of(config).get("extends", []), _digest(base.tokens)] if keeps_ids else []
    return {"ids": len(new.tokens), "sha256": _digest(new.tokens), "extends": earlier}


def stamp_of(config: Config) -> Mapping[str, Any]:
    """The record of the last resize, which is empty if there was none."""
    return next((part[STAMP] for _, part in _parts(config) if isinstance(part.get(STAMP), dict)), {})


def is_stamp_of(record: Config, spec: Spec, recipe: Recipe = (), *, or_extension: bool = False) -> bool:
    """Whether the resize was for this tokenizer, or with `or_extension` for a later extension of it.

    Tokens may have been appended since, and special tokens renamed by the steps of `recipe`.
    """
    size, versions = record.get("ids"), [spec.tokens]
    for step in reversed(recipe):
        if step.get("edit") == "rename_special_tokens":
            old_names = {new: old for old, new in step["names"].items()}
            versions.append(tuple(old_names.get(token, token) for token in versions[-1]))
    if isinstance(size, int) and any(_digest(tokens[:size]) == record.get("sha256") for tokens in versions):
        return True
    return or_extension and _digest(spec.tokens) in record.get("extends", [])


def _digest(tokens: Sequence[str | None]) -> str:
    return hashlib.sha256(json.dumps(tokens).encode()).hexdigest()


def exceeds_padding(rows: int, ids: int) -> bool:
    round_limit = max(_ROUND_PADDING, _ROUND_SHARE * ids) if rows % _ROUND_SIZE == 0 else 0
    return rows - ids > max(_FREE_PADDING, round_limit)


def may_lack_rows(spec: Spec, rows: int) -> bool:
    """Whether the ids past the last row are a few special tokens that a text model can do without.

    Gemma 3 1B shares its tokenizer with larger models, and has no row for their image token.
    """
    named, ids = hf_config.settings(spec), len(spec.tokens)
    needed = [named.get(role) for role in ("bos_token", "eos_token", "unk_token")]
    spare = {token.id for token in spec.added if token.special and token.content not in needed}
    return ids - rows <= MAX_IDS_WITHOUT_ROWS and spare.issuperset(range(rows, ids))


def differing_tokens(own: Spec, spec: Spec) -> str | None:
    """A clause on how `spec` differs from `own`, the tokenizer that came with a model. None if hardly."""
    pairs = list(zip(own.tokens, spec.tokens, strict=False))
    renamed = own.added_by_id.keys() & spec.added_by_id.keys()
    differing = [at for at, (theirs, ours) in enumerate(pairs) if theirs != ours and at not in renamed]
    if len(differing) <= _DIFFERING_SHARE * len(pairs):
        return None
    count, first = plural(len(differing), "id differs", "ids differ"), differing[0]
    return f"{count}, such as {first}, which is {pairs[first][0]!r} to the model and {pairs[first][1]!r} here"


def renumbered_pieces(spec: Spec, config: Config) -> str | None:
    """A message if `spec` has SentencePiece's ids, and this model numbers its pieces differently."""
    if spec.origin != "sentencepiece" or not hf_config.family(config).startswith(_RENUMBERING):
        return None
    return (
        f"{spec.name} has SentencePiece's ids, but the tokenizer class of this model "
        "numbers its pieces differently. For the model's ids, load its tokenizer.json or its AutoTokenizer "
        "object."
    )


def wrong_rows(spec: Spec, recipe: Recipe, config: Config, own: Spec | None = None) -> str | None:
    """A message if the model's rows belong to other tokens. `own` is the tokenizer that came with it."""
    if record := stamp_of(config):
        if is_stamp_of(record, spec, recipe):
            return None
        return f"The model was resized for another tokenizer. {_RESIZE}"
    if _row_count(config) is None and "architectures" not in config:  # it describes no weights
        return None
    if edit := next((step["edit"] for step in recipe if step.get("edit") in ("prune", "replace")), None):
        cause = f"{edit} gave ids new meanings, and the model still has the old tokens' rows"
    elif own is not None and (difference := differing_tokens(own, spec)):
        cause = f"The model came with another tokenizer: {difference}"
    else:
        return renumbered_pieces(spec, config)
    return f"{cause}. {_RESIZE} If its rows fit already, resize_embeddings(model, tok, tok) records that."


def missing_rows(spec: Spec, config: Config) -> str | None:
    """A message if some ids have no row."""
    if (rows := _row_count(config)) is None or rows >= len(spec.tokens):
        return None
    effect = "No runtime can use the pair."
    if may_lack_rows(spec, rows):
        effect = f"Only special tokens lack a row, from {spec.tokens[rows]!r} on, so text without them works."
    return f"The model has {rows:,} rows, and the tokenizer has {len(spec.tokens):,} ids. {effect} {_RESIZE}"


def spare_rows(spec: Spec, recipe: Recipe, config: Config) -> str | None:
    """A message if the model has more rows than there are ids, and a resize may be missing."""
    rows, ids = _row_count(config), len(spec.tokens)
    if rows is None or rows <= ids or stamp_of(config).get("ids") == ids:
        return None
    if exceeds_padding(rows, ids):
        doubt = "That is more than padding explains."
    elif any(step.get("edit") in ("extend", "graft", "add_words") for step in recipe):
        doubt = "It records no resize for them, so the new tokens may have untrained padding rows."
    else:
        return None
    return f"The model has {rows:,} rows, and the tokenizer has {ids:,} ids. {doubt} {_RESIZE}"


def needs_tied_head(config: Config) -> bool:
    """Whether llama.cpp has no separate output head for this architecture."""
    return str(config.get("model_type")) in _TIED_HEAD_ONLY


def dropped_head(config: Config) -> str | None:
    """A message if the model's head is untied and a runtime would drop it."""
    if not needs_tied_head(config) or config.get("tie_word_embeddings") is not False:
        return None
    return (
        f"The model's output head is untied, and llama.cpp drops it for model_type {config['model_type']!r}. "
        "Some versions of vLLM refuse it for Gemma 2. For those runtimes, resize with keep_tied=True."
    )


def findings(spec: Spec, recipe: Recipe, config: Config) -> list[str]:
    """A message for each way in which the model and the tokenizer disagree."""
    rows = wrong_rows(spec, recipe, config) or missing_rows(spec, config) or spare_rows(spec, recipe, config)
    return list(filter(None, [rows, _special_ids(spec, config), dropped_head(config)])) if config else []


def _parts(config: Config, path: str = "") -> Iterator[tuple[str, Config]]:
    """The config and the configs of its text model, outermost first, each with the prefix of its keys."""
    yield path, config
    for name in _TEXT_PARTS:
        if isinstance(config.get(name), dict):
            yield from _parts(config[name], f"{path}{name}.")


def _row_count(config: Config) -> int | None:
    sized = [part for _, part in _parts(config) if type(part.get("vocab_size")) is int]
    if not sized:
        return None
    return max(sized[-1]["vocab_size"], 0) + _UNCOUNTED_ROWS.get(str(sized[-1].get("model_type")), 0)


def _special_ids(spec: Spec, config: Config) -> str | None:
    settings, ids = hf_config.settings(spec), spec.added_ids
    problems = []
    for path, part in _parts(config):
        for key, value in part.items():
            listed = value if isinstance(value, list) else [value]
            named = [index for index in listed if type(index) is int and index >= 0]
            if not named or not key.endswith(("_token_id", "_token_index")):
                continue
            role = key.rpartition("_")[0]
            token = settings.get(role)
            if isinstance(token, str) and token in ids and ids[token] not in named:
                problems.append(f"{path}{key} is {value}, but the {role} {token!r} has the id {ids[token]}")
            elif max(named) >= len(spec.tokens):
                problems.append(f"{path}{key} is {value}, and the last id is {len(spec.tokens) - 1}")
            # Any id may pad, and an ordinary token may be one of several that stop a generation.
            elif role != "pad_token" and spec.ordinary[named].all():
                problems.append(f"{path}{key} is {value}, the ordinary token {spec.tokens[named[0]]!r}")
    if not problems:
        return None
    return (
        f"config.json and the tokenizer disagree on special ids: {'; '.join(problems)}. If an edit moved "
        "them, resize_embeddings fixes the model. Otherwise set them in the config, unless this is intended."
    )
