"""transformers' AutoTokenizer, whose choice of class depends on the model's config.json beside the files."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from tokexp.errors import TokexpError, library_errors, warn
from tokexp.formats import files, hf_config, tekken
from tokexp.formats.folder import GUARD, TOKENIZER_FILES
from tokexp.formats.manifest import MODEL
from tokexp.runtimes import classes, hf, mistral
from tokexp.runtimes.base import Difference, Runtime, RuntimeCheck, Verdict, problem_in, refusal, run_verdict

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class AutoTokenizerRuntime(Runtime):
    name = "AutoTokenizer"

    def verdict(self, check: RuntimeCheck) -> Verdict:
        config = files.read_settings(check.model_config)
        beside = f"Beside model_type {config.get('model_type')!r}" if config else "With no config.json"
        try:
            auto = load_auto(check, f"{beside}, it cannot load the folder")
            if library := mistral.behind(auto):
                setting = f"{beside}, it hands {tekken.NAME} to {library.name}. "
                return run_verdict(check, problem_in(check, library), setting)
            problem = problem_in(check, hf.HuggingFace(auto.backend_tokenizer))
        except TokexpError as error:
            return run_verdict(check, str(error))
        if problem and not classes.is_generic(auto):
            problem += (
                " That class rebuilds the regex and the normalizer. Saving the tokenizer into the model's "
                "folder with Tokenizer.save keeps the saved ones."
            )
        verdict = run_verdict(check, problem, f"{beside}, it loads as {type(auto).__name__}. ")
        own = hf_config.tokenizer_class(check.spec.config)
        own = own or hf_config.tokenizer_class({"model_type": config.get("model_type")})
        if problem or own is None or not classes.is_generic(auto) or not (lost := classes.extras(own)):
            return verdict
        reason = f"{verdict.reason} It lacks what {own.__name__} adds: {lost}."
        return Verdict("conditional" if classes.prefix_options(own) else "same", "run", reason)

    def verify(self, check: RuntimeCheck) -> list[Difference]:
        """It must equal `tokenizers`, which has been checked already."""
        spec, target = check.spec, check.model_config.parent
        context = f"AutoTokenizer cannot reload {spec.name} in {target}. Check its settings and config.json"
        auto = _beside_qwen(check) or load_auto(check, context)
        if mistral.behind(auto):  # that runtime checks its own file
            return []
        advice = f"Fix the source's {hf_config.CONFIG}."
        if not classes.is_generic(auto):
            advice = (
                f"The config.json in {target} makes AutoTokenizer pick {type(auto).__name__}, which discards "
                "the saved regex, normalizer and ignore_merges. Save to a folder of its own, and load the "
                "tokenizer from there."
            )
        if wrong := classes.first_difference(spec, hf.reloaded(check), auto, check.texts):
            raise refusal(spec, self.name, wrong, advice)
        return []


def _beside_qwen(check: RuntimeCheck) -> "PreTrainedTokenizerBase | None":
    """A tokenizer with a guard against Qwen's class, loaded as it will be once the model joins it, or None.

    The guard rests on the order in which AutoTokenizer decides, which a release of transformers may change.
    """
    if check.model_config.exists() or not (check.folder / GUARD).exists():
        return None
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "config.json")).write_text('{"model_type": "qwen2"}', encoding="utf-8")
        with suppress(TokexpError):
            if classes.is_generic(auto := load_auto(replace(check, model_config=config), "It fails")):
                return auto
    warn(
        f"Beside a Qwen model's config.json, this version of transformers discards the regex of "
        f"{check.spec.name}. Keep the tokenizer in a folder of its own, and load it from there."
    )
    return None


def load_auto(check: RuntimeCheck, context: str) -> "PreTrainedTokenizerBase":
    """What AutoTokenizer makes of the files beside the model's config. No code in the folder is run."""
    import transformers

    with copied_files(check) as copy, library_errors(context):
        # Importing AutoTokenizer imports torch, which takes seconds. With only these files to go by, it
        # just calls the class that the settings name.
        is_plain = check.is_saving and {*os.listdir(copy)} <= {"tokenizer.json", hf_config.CONFIG, MODEL}
        name = files.read_settings(copy / hf_config.CONFIG).get("tokenizer_class")
        loader = getattr(transformers, name if is_plain and name == hf_config.GENERIC else "AutoTokenizer")
        auto = loader.from_pretrained(copy, trust_remote_code=False, local_files_only=True)
        if not mistral.behind(auto) and not auto.is_fast:
            raise ValueError(f"config.json selects {type(auto).__name__}, which ignores tokenizer.json")
    return auto


@contextmanager
def copied_files(check: RuntimeCheck) -> Iterator[Path]:
    """A temporary folder with the tokenizer's files and the model's config.json, if there is one."""
    with tempfile.TemporaryDirectory() as copy:
        with files.reading(check.folder):
            for file in (file for name in TOKENIZER_FILES for file in files.matching(check.folder, name)):
                (target := copy / file.relative_to(check.folder)).parent.mkdir(exist_ok=True)
                shutil.copyfile(file, target)
            if check.model_config.is_file():
                shutil.copyfile(check.model_config, Path(copy, "config.json"))
        yield Path(copy)
