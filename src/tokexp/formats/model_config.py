"""Where the config.json of the model beside a tokenizer disagrees with it. Every runtime reads that file."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from tokexp.formats import hf_config
from tokexp.spec import Spec

STAMP = "tokexp_vocabulary"  # the record that `resize_embeddings` leaves in a config

_TEXT_PARTS = ("thinker_config", "text_config", "llm_config", "language_config", "decoder")
_UNCOUNTED_ROWS = {"mllama_text_model": 8}  # input rows that a model has beyond its vocab_size
# Published models pad by up to a few hundred rows at will, and by a few thousand to reach a round size.
_FREE_PADDING, _ROUND_PADDING, _ROUND_SHARE, _ROUND_SIZE = 256, 1_024, 0.05, 64
_DROPS_THE_HEAD = {
    **dict.fromkeys(("cohere", "cohere2", "openelm"), "llama.cpp loads no separate head"),
    "gemma": "llama.cpp's converter skips lm_head.weight",
    "gemma2": "llama.cpp's converter skips lm_head.weight, and some versions of vLLM refuse an untied head",
}
_RESIZE = "Run resize_embeddings and save the model beside the tokenizer"


def disagreements(
    spec: Spec,
    recipe: Sequence[Mapping[str, Any]],
    config: Mapping[str, Any],
    *,
    resized_for_another: bool = False,
) -> list[str]:
    """A sentence or two on each: the size, each special id, and a head that a runtime would drop."""
    if not config:
        return []
    parts = dict(_parts(config, ""))
    pruned = any(step.get("edit") == "prune" for step in recipe) and STAMP not in config
    size = _size(spec, parts, pruned) or stale_rows(recipe, config)
    if size is None and resized_for_another:
        size = (
            f"The model was resized for another tokenizer. {_RESIZE}; until then no runtime can use the pair."
        )
    return [*filter(None, [size]), *_special_ids(spec, parts), *_dropped_head(parts)]


def stale_rows(recipe: Sequence[Mapping[str, Any]], config: Mapping[str, Any]) -> str | None:
    """After `replace` the sizes agree, so only the record of a resize shows that the rows were renewed."""
    if STAMP in config or not any(step.get("edit") == "replace" for step in recipe):
        return None
    return f"replace gave old ids new meanings, and the model still has the old tokens' rows. {_RESIZE}."


def _parts(config: Mapping[str, Any], path: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """The config and the configs of its text model, outermost first, each with the prefix of its keys."""
    yield path, config
    for name in _TEXT_PARTS:
        if isinstance(config.get(name), dict):
            yield from _parts(config[name], f"{path}{name}.")


def _size(spec: Spec, parts: Mapping[str, Mapping[str, Any]], pruned: bool) -> str | None:
    sized = [(path, part) for path, part in parts.items() if type(part.get("vocab_size")) is int]
    if not sized:
        return None
    (path, part), ids = sized[-1], len(spec.tokens)
    rows = part["vocab_size"]
    sizes = (
        f"The model has {rows:,} rows ({path}vocab_size in config.json), and the tokenizer has {ids:,} ids."
    )
    if beyond := range(max(rows, 0) + _UNCOUNTED_ROWS.get(str(part.get("model_type")), 0), ids):
        if all(index in spec.added_by_id and spec.added_by_id[index].special for index in beyond):
            return (
                f"{sizes} Only special tokens lack a row, from {spec.tokens[beyond[0]]!r} on, so text "
                f"without them works. To use them, {_RESIZE.lower()}."
            )
        return f"{sizes} {_RESIZE}; until then no runtime can use the pair."
    round_limit = max(_ROUND_PADDING, _ROUND_SHARE * ids) if rows % _ROUND_SIZE == 0 else 0
    if rows - ids > max(_FREE_PADDING, round_limit):
        return f"{sizes} That is more than padding explains. If the tokenizer was edited, {_RESIZE.lower()}."
    if pruned and rows > ids:
        return f"{sizes} Pruning has moved the ids, and the model does not record a resize. {_RESIZE}."
    return None


def _special_ids(spec: Spec, parts: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    settings, ids = hf_config.settings(spec), {token.content: token.id for token in spec.added}
    faults = []
    for path, part in parts.items():
        for key, value in part.items():
            listed = value if isinstance(value, list) else [value]
            named = [index for index in listed if type(index) is int and index >= 0]
            if not named or not key.endswith(("_token_id", "_token_index")):
                continue
            role = key.rpartition("_")[0]
            token = settings.get(role)
            if isinstance(token, str) and token in ids and ids[token] not in named:
                faults.append(f"{path}{key} is {value}, but the {role} {token!r} has the id {ids[token]}")
            elif max(named) >= len(spec.tokens):
                faults.append(f"{path}{key} is {value}, and the last id is {len(spec.tokens) - 1}")
            # Any id may pad, and an ordinary token may be one of several that stop a generation.
            elif role != "pad_token" and spec.ordinary[named].all():
                faults.append(f"{path}{key} is {value}, the ordinary token {spec.tokens[named[0]]!r}")
    if faults:
        yield (
            f"config.json and the tokenizer disagree on special ids: {'; '.join(faults)}. If an edit moved "
            "them, resize_embeddings mends the model. Otherwise set them in the config, unless it is meant."
        )


def _dropped_head(parts: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    model_type = str(parts[""].get("model_type"))
    if model_type in _DROPS_THE_HEAD and parts[""].get("tie_word_embeddings") is False:
        yield (
            f"The model's head is untied (tie_word_embeddings is false). For model_type {model_type!r}, "
            f"{_DROPS_THE_HEAD[model_type]}, so the head would be lost. For those "
            "runtimes, give resize_embeddings keep_tied=True."
        )
