"""Which of transformers' tokenizer classes a tokenizer is saved or returned as.

A model's own class brings behaviour that no file holds, such as NLLB's `src_lang`. But it builds its own
normalizer and regex, and takes only the vocabulary from tokenizer.json. So the class is tried, and kept where
it gives the same ids. Elsewhere the generic class takes over, which uses tokenizer.json as it is.
"""

import inspect
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import tokenizers

from tokexp.errors import TokexpError, library_errors
from tokexp.formats import hf_config, hf_files, hf_json, hf_stages
from tokexp.runtimes import hf
from tokexp.runtimes.base import unequal
from tokexp.runtimes.probes import marked_texts, stage_texts, texts_of
from tokexp.spec import Spec

_PREFIX_OPTIONS = ("src_lang", "tgt_lang", "language")
_NOT_OPTIONS = ("vocab", "merges", "args", "kwargs", "errors", "unk_id", "use_default_system_prompt")
_MODEL_FLAGS = ("ignore_merges", "byte_fallback", "unk_token", "fuse_unk", "dropout")
# Only Qwen's regex has both: contractions in any case, and digits one by one. Edits keep both.
_QWEN_REGEX = ("(?i:'s|'t|'re|'ve|'m|'ll|'d)", r"|\p{N}|")
_ENDS = "a, and the pair a, b"  # stands for the text when the post-processors differ
_MAX_NAMED = 8


class Choice(NamedTuple):
    settings: dict[str, Any]  # tokenizer_config.json
    tokenizer: Any = None  # the object of the class that was kept; None for the generic class
    loss: str | None = None  # a warning, if the base's class could do more


def choose(
    spec: Spec,
    backend: Callable[[], tokenizers.Tokenizer],
    texts: Callable[[], list[str]],
    model_config: Mapping[str, Any],
) -> Choice:
    """The class for a tokenizer that will lie beside `model_config`, which is empty if that is not known.

    `backend` gives the tokenizer in `tokenizers`, and `texts` a probe. Both are called only if need be.
    """
    own, generic = hf_config.tokenizer_class(spec.config), hf_config.settings(spec)
    imposed = _imposed_class(model_config) if model_config else _qwen_class(spec, own)
    if (found := imposed or own) is None:
        return Choice(generic, loss=_lost_code(spec))
    settings = hf_config.class_settings(spec, found)
    try:
        tokenizer = build_class(spec, found, settings, backend())
        wrong = first_difference(spec, backend(), tokenizer, texts())
    except TokexpError as error:
        cause, only_stages = str(error), False
    else:
        if wrong is None:
            return Choice(settings, tokenizer) if own or model_config else Choice(generic)
        cause = "{0} gives {3!r:.80} for {1!r:.80} instead of {2!r:.80}".format(found.__name__, *wrong)
        only_stages = "chat" in spec.presets if wrong[0] == _ENDS else isinstance(wrong[1], list)
    if imposed:
        generic["auto_map"] = hf_files.AUTO_MAP
    # A class that only builds stages is not missed where the tokenizer is meant to have other ones.
    if own is None or (only_stages and not _methods(own)):
        return Choice(generic, loss=_lost_prefix_space(spec, own, generic) if own else None)
    lost = extras(own) or "the stages that it builds"
    loss = (
        f"{spec.name} becomes a {hf_config.GENERIC}, because {cause}. Text gets the right ids, but what "
        f"{own.__name__} adds is lost: {lost}. A class is kept if the tokenizer has its stages: "
        "give tokexp the object that AutoTokenizer loads, and edit with split='keep'."
    )
    return Choice(generic, loss=loss)


def _imposed_class(model_config: Mapping[str, Any]) -> type | None:
    """The class that AutoTokenizer picks beside this model, whatever the tokenizer declares."""
    from transformers.models.auto import tokenization_auto

    listed = getattr(tokenization_auto, "MODELS_WITH_INCORRECT_HUB_TOKENIZER_CLASS", ())
    if not any(str(model_config.get(key)) in listed for key in ("model_type", "model_name")):
        return None
    return hf_config.tokenizer_class({"model_type": model_config.get("model_type")})


def _qwen_class(spec: Spec, own: type | None) -> type | None:
    """The class that a Qwen model would impose once it is saved beside the tokenizer, if this is Qwen's."""
    if own is not None:
        return own if own.__name__.startswith("Qwen") else None
    steps = hf_stages.steps(spec.pipeline.get("pre_tokenizer"))
    regexes = [step["pattern"].get("Regex", "") for step in steps if step["type"] == "Split"]
    is_qwens = any(all(part in regex for part in _QWEN_REGEX) for regex in regexes)
    return hf_config.tokenizer_class({"model_type": "qwen2"}) if is_qwens else None


def _lost_prefix_space(spec: Spec, own: type, settings: Mapping[str, Any]) -> str | None:
    """Encoders that tag words need this option, which the generic class accepts and ignores."""
    is_encoder = spec.rules.byte_level and "mask_token" in settings and "add_prefix_space" in _options(own)
    if not is_encoder or settings.get("add_prefix_space"):
        return None
    return (
        f"{spec.name} becomes a {hf_config.GENERIC}, since {own.__name__} would discard its regex. That "
        "class ignores add_prefix_space=True. To encode with is_split_into_words=True, edit the tokenizer "
        "that AutoTokenizer.from_pretrained(name, add_prefix_space=True) gives."
    )


def _lost_code(spec: Spec) -> str | None:
    code = spec.config.get("auto_map")
    code = code.get("AutoTokenizer") if isinstance(code, dict) else code
    if not code or code == hf_files.AUTO_MAP["AutoTokenizer"]:
        return None
    return (
        f"{spec.name} becomes a {hf_config.GENERIC}. Its source names a class in code of its own "
        f"({code!r:.100}), which tokexp never runs or copies, so whatever that class adds is lost."
    )


def build_class(spec: Spec, found: Any, settings: Mapping[str, Any], backend: tokenizers.Tokenizer) -> Any:
    """What the class makes of the files that `save` would write."""
    from transformers import PreTrainedTokenizerFast

    if not issubclass(found, PreTrainedTokenizerFast):
        raise TokexpError(f"{found.__name__} does not read tokenizer.json")
    with tempfile.TemporaryDirectory() as folder, library_errors(f"{found.__name__} cannot load it"):
        Path(folder, "tokenizer.json").write_bytes(backend.to_str().encode())
        for name, data in hf_files.contents(spec, settings).items():
            Path(folder, name).write_bytes(data)
        tokenizer = found.from_pretrained(folder, local_files_only=True)
    tokenizer.name_or_path = ""
    options = tokenizer.init_kwargs.items()
    tokenizer.init_kwargs = {key: value for key, value in options if not str(value).startswith(folder)}
    return tokenizer


def first_difference(
    spec: Spec, ours: tokenizers.Tokenizer, tokenizer: Any, texts: list[str]
) -> tuple[str, Any, Any] | None:
    """A text on which a tokenizer of transformers differs from the backend `ours`, and both results."""
    theirs = tokenizer.backend_tokenizer
    with _settings_kept(ours), _settings_kept(theirs):
        if wrong := hf.misnumbered(spec, theirs):
            return wrong
        probes = [(marked_texts(spec), True), (texts, False)]
        if is_rebuilt := _stages(ours) != _stages(theirs):
            # Other stages may differ on a few tokens only, which a sample would miss.
            probes += [(stage_texts(), False), (texts_of(spec, spec.ordinary.nonzero()[0].tolist()), False)]
        for probe, allow_special in probes:
            ids = [hf.HuggingFace(each, allow_special).encode_batch(probe) for each in (ours, theirs)]
            for first in unequal(probe, *ids):
                return first
        # A class also rebuilds the decoder, which may then leave a space beside an added line break.
        for text in (f"a{token.content}b" for token in spec.added if token.content.isspace()):
            encoded = ours.encode(text, add_special_tokens=False).ids
            if ours.decode(encoded) == text != theirs.decode(encoded):
                return text, text, theirs.decode(encoded)
        # Another regex is a risk even where this vocabulary hides it on the probe.
        for text in stage_texts() if is_rebuilt and spec.rules.byte_level else ():
            if (expected := _pieces(ours, text)) != (found := _pieces(theirs, text)):
                return text, expected, found
        with library_errors(f"tokenizers fails on a pair of texts. Fix the post_processor of {spec.name}"):
            expected, found = ([each.encode("a").ids, each.encode("a", "b").ids] for each in (ours, theirs))
            is_bare = expected[0] == ours.encode("a", add_special_tokens=False).ids
    # Some files leave the post-processor to their class, which built it for the base in the same way.
    is_left_to_class = (is_bare or prefix_options(type(tokenizer))) and "chat" not in spec.presets
    return None if found == expected or is_left_to_class else (_ENDS, expected, found)


@contextmanager
def _settings_kept(backend: tokenizers.Tokenizer) -> Iterator[None]:
    padding, truncation, as_text = backend.padding, backend.truncation, backend.encode_special_tokens
    try:
        yield
    finally:
        backend.encode_special_tokens = as_text
        if padding:
            backend.enable_padding(**padding)
        if truncation:
            backend.enable_truncation(**truncation)


def _stages(backend: tokenizers.Tokenizer) -> list[Any]:
    """All that decides the ids of plain text, besides the vocabulary and the merges."""
    with library_errors("its class has a stage written in Python"):
        stages = [stage and stage.__getstate__() for stage in (backend.normalizer, backend.pre_tokenizer)]
    flags = [getattr(backend.model, name, None) or None for name in (*_MODEL_FLAGS, *hf_json.AFFIXES)]
    return [*stages, type(backend.model), *flags]


def _pieces(backend: tokenizers.Tokenizer, text: str) -> list[str]:
    text = backend.normalizer.normalize_str(text) if backend.normalizer else text
    if backend.pre_tokenizer is None:
        return [text]
    return [piece for piece, _ in backend.pre_tokenizer.pre_tokenize_str(text)]


def is_generic(tokenizer: object) -> bool:
    return type(tokenizer).__name__ in hf_config.GENERIC_NAMES


def prefix_options(found: type) -> list[str]:
    """The options from which a class builds its post-processor, whatever tokenizer.json says."""
    return [name for name in _options(found) if name in _PREFIX_OPTIONS]


def extras(found: type) -> str:
    """The options and methods that a class has and the generic class lacks; empty if there are none."""
    parts = []
    for kind, names in ("options", [f"{name}=" for name in _options(found)]), ("methods", _methods(found)):
        if names:
            more = f" and {len(names) - _MAX_NAMED} more" if names[_MAX_NAMED:] else ""
            parts.append(f"the {kind} {', '.join(names[:_MAX_NAMED])}{more}")
    return "; ".join(parts)


def _options(found: type) -> list[str]:
    names = (name for name in inspect.signature(found).parameters if name not in _NOT_OPTIONS)
    shared = ("_token", "_tokens", "_file", "_spaces", "model_max_length")  # the generic class has these too
    return [name for name in names if not name.startswith("_") and not name.endswith(shared)]


def _methods(found: type) -> list[str]:
    """What the model's own code defines: the new names first, then those that it does in its own way."""
    from transformers import PreTrainedTokenizerFast

    owners = [each for each in found.__mro__ if each.__module__.startswith("transformers.models.")]
    members = {name: value for owner in owners for name, value in vars(owner).items()}
    names = {name for name, value in members.items() if inspect.isfunction(value) or type(value) is property}
    names = {name for name in names if not name.startswith("_") or name in ("__call__", "_decode")}
    names = {name.removeprefix("_") if name == "_decode" else name for name in names} - {"save_vocabulary"}
    return sorted(names, key=lambda name: (hasattr(PreTrainedTokenizerFast, name), name))
