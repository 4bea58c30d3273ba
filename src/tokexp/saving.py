"""Handing a tokenizer to other programs: as files, or as an object of transformers."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokexp.changes import Changes
from tokexp.encoding.encoder import Encoder
from tokexp.errors import TokexpError, library_errors, warn
from tokexp.formats import files, hf_config, hf_files, hf_json, manifest, model_config, tekken
from tokexp.formats.folder import class_files, has_processor, loadable_files, tokenizer_files
from tokexp.runtimes import classes, hf, mistral, runtimes_for
from tokexp.runtimes.base import Difference, RuntimeCheck
from tokexp.runtimes.probes import probe_texts
from tokexp.spec import Spec
from tokexp.util import atomic
from tokexp.util.memory import gc_paused

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast


def to_hf(spec: Spec, encoder: Encoder) -> "PreTrainedTokenizerFast":
    """A fast tokenizer: of the base's class where that gives the same ids, and else of the generic class."""
    backend, probe = hf_json.to_tokenizers(spec), cache(partial(probe_texts, spec, Changes()))
    choice = classes.choose(spec, lambda: backend, probe, {})
    fast = _generic(spec, backend, choice.settings) if choice.tokenizer is None else choice.tokenizer
    if choice.loss:
        warn(choice.loss)
    if spec.sentencepiece is not None:
        for difference in hf.known_differences(spec, encoder, backend, probe()):
            warn(difference.describe(spec.name))
    return fast


def _generic(spec: Spec, backend: "Tokenizer", settings: Mapping[str, Any]) -> "PreTrainedTokenizerFast":
    import transformers

    generic: Any = transformers.PreTrainedTokenizerFast
    if "auto_map" in settings:
        from tokexp.formats import tokenization_as_saved

        generic = tokenization_as_saved.PreTrainedTokenizerFast
        generic.register_for_auto_class()  # so that `save_pretrained` writes the guard too
    # AutoTokenizer leaves these out too. The last two would replace the post-processor.
    unwanted = ("tokenizer_class", "auto_map", "add_bos_token", "add_eos_token")
    options = {key: value for key, value in settings.items() if key not in unwanted}
    if "extra_special_tokens" in options:  # under that name, they would hide the additional special tokens
        options["model_specific_special_tokens"] = options.pop("extra_special_tokens")
    with library_errors(f"transformers refuses the settings of {spec.name}. Fix its {hf_config.CONFIG}"):
        return generic(tokenizer_object=backend, **options)


def save(
    spec: Spec,
    encoder: Encoder,
    changes: Changes,
    recipe: Sequence[Mapping[str, Any]],
    folder: str | os.PathLike[str],
    overwrite: bool,
) -> Path:
    """Write the files aside, reload them with each library, and only then put them in `folder`."""
    target = atomic.as_path(folder, "folder")
    if any("\ud800" <= character <= "\udfff" for character in os.path.realpath(target)):
        raise TokexpError(
            f"The path of {str(target)!a:.300} holds a surrogate, which stands for a byte that is not UTF-8. "
            "tokenizers cannot open such a path. Choose another folder."
        )
    stale: list[str] = []
    with gc_paused(), atomic.staged_files(target, lambda: map(Path, stale)) as staging:
        old = tokenizer_files(target)
        if not overwrite and (present := dict.fromkeys([*old, *loadable_files(target)])):
            raise TokexpError(
                f"{target} already holds a tokenizer ({', '.join(present)}). Choose another folder, or pass "
                "overwrite=True to replace it; other files there stay as they are."
            )
        config = files.read_settings(target / "config.json")
        if problem := model_config.wrong_rows(spec, recipe, config, _model_tokenizer(target, config)):
            raise TokexpError(f"{spec.name} was not saved beside the model in {target}. {problem}")
        spec, texts = hf_config.with_model_settings(spec, target), probe_texts(spec, changes)
        check = RuntimeCheck(spec, encoder, texts, staging, target / "config.json", is_saving=True)
        _write(staging, contents := _contents(spec))
        choice = classes.choose(spec, partial(hf.reloaded, check), lambda: check.texts, config)
        contents = contents | hf_files.contents(spec, choice.settings, target)
        _spare_other_files(target, contents, old)
        _write(staging, contents)
        differences = check_folder(check)
        history, record = manifest.Loaded(spec, changes, recipe), [each._asdict() for each in differences]
        (staging / manifest.NAME).write_bytes(manifest.to_bytes(history, contents, record))
        # Where the tokenizer brings no chat template, the ones in a processor's folder are the processor's.
        keeps_templates = has_processor(target) and not choice.settings.get("chat_template")
        stale += [name for name in old if not (keeps_templates and name.endswith(".jinja"))]
        notes = [each.describe(spec.name) for each in differences] + ([choice.loss] if choice.loss else [])
        if tekken.PRESET in spec.presets and tekken.NAME not in contents:
            notes.append(
                f"No {tekken.NAME} was written for {spec.name}, so mistral-common cannot load it. "
                f"{mistral.unsupported_reason(spec)} Use tokenizer.json instead."
            )
        notes += model_config.findings(spec, recipe, config)
    for note in notes:
        warn(note)
    return target


def _model_tokenizer(folder: Path, config: Mapping[str, Any]) -> Spec | None:
    """The tokenizer that came with the model in `folder`, if tokexp has changed neither."""
    path = folder / "tokenizer.json"
    is_changed = model_config.stamp_of(config) or (folder / manifest.NAME).exists()
    if config and path.is_file() and not is_changed:
        with suppress(TokexpError):
            return hf_json.from_dict(files.read_json(path), folder.name, path)
    return None


def check_folder(check: RuntimeCheck) -> list[Difference]:
    """Reload the files with each library, as they will load once they are in their folder."""
    return [difference for runtime in runtimes_for(check.spec) for difference in runtime.verify(check)]


def _contents(spec: Spec) -> dict[str, bytes]:
    return {name: data for runtime in runtimes_for(spec) for name, data in runtime.files(spec).items()}


def _write(folder: Path, contents: Mapping[str, bytes]) -> None:
    for name, data in contents.items():
        if not (folder / name).exists():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(data)


def _spare_other_files(target: Path, contents: Mapping[str, bytes], old: Sequence[str]) -> None:
    """Refuse to write over a file that has the name of one of ours and is not the old tokenizer's."""
    for name, data in contents.items():
        is_foreign = name not in old and (target / name).is_file() and name not in class_files(target)
        if is_foreign and (target / name).read_bytes() != data:
            raise TokexpError(
                f"{target / name} is not part of a tokenizer, and this one needs a file of that name. Move "
                "it away, or choose another folder."
            )
