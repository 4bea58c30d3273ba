"""transformers' AutoTokenizer, whose choice of class depends on the model's config.json beside the files."""

import shutil
import tempfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokexp.errors import TokexpError, library_errors, warn
from tokexp.formats import files, hf_config, tekken
from tokexp.formats.folder import GUARD, TOKENIZER_FILES
from tokexp.runtimes import classes, hf, mistral
from tokexp.runtimes.base import Difference, Runtime, Trial, Verdict, disagreement, refusal, run_verdict


class AutoTokenizerRuntime(Runtime):
    name = "AutoTokenizer"

    def verdict(self, trial: Trial) -> Verdict:
        config = files.read_settings(trial.model_config)
        beside = f"Beside model_type {config.get('model_type')!r}" if config else "With no config.json"
        try:
            auto = loaded(trial, f"{beside}, it cannot load the folder")
            if library := mistral.behind(auto):
                fault = disagreement(trial.encoder, library, trial.texts)
                return run_verdict(trial, fault, f"{beside}, it hands {tekken.NAME} to {library.name}. ")
            fault = hf.fault_of(trial, auto.backend_tokenizer)
        except TokexpError as error:
            return run_verdict(trial, str(error))
        if fault and not classes.is_generic(auto):
            fault += (
                " That class rebuilds the regex and the normalizer. Saving the tokenizer into the model's "
                "folder with Tokenizer.save keeps the saved ones."
            )
        verdict = run_verdict(trial, fault, f"{beside}, it loads as {type(auto).__name__}. ")
        own = hf_config.tokenizer_class(trial.spec.config)
        own = own or hf_config.tokenizer_class({"model_type": config.get("model_type")})
        if fault or own is None or not classes.is_generic(auto) or not (lost := classes.abilities(own)):
            return verdict
        reason = f"{verdict.reason} It lacks what {own.__name__} adds: {lost}."
        return Verdict("conditional" if classes.prefix_options(own) else "same", "run", reason)

    def verify(self, trial: Trial) -> list[Difference]:
        """It must equal `tokenizers`, which has been checked already."""
        spec, target = trial.spec, trial.model_config.parent
        auto = _beside_qwen(trial) or loaded(
            trial,
            f"AutoTokenizer cannot reload {spec.name} in {target}. Check its settings and any config.json",
        )
        if mistral.behind(auto):  # that runtime checks its own file
            return []
        way_out = f"Mend the source's {hf_config.CONFIG}."
        if not classes.is_generic(auto):
            way_out = (
                f"The config.json in {target} makes AutoTokenizer pick {type(auto).__name__}, which discards "
                "the saved regex, normalizer and ignore_merges. Save to a folder of its own, and load the "
                "tokenizer from there."
            )
        if wrong := classes.first_difference(spec, hf.reloaded(trial), auto, trial.texts):
            raise refusal(spec, self.name, *wrong, way_out)
        return []


def _beside_qwen(trial: Trial) -> Any:
    """A tokenizer with a guard against Qwen's class, loaded as it will be once the model joins it, or None.

    The guard rests on the order in which AutoTokenizer decides, which a release of transformers may change.
    """
    if trial.model_config.exists() or not (trial.folder / GUARD).exists():
        return None
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "config.json")).write_text('{"model_type": "qwen2"}', encoding="utf-8")
        with suppress(TokexpError):
            if classes.is_generic(auto := loaded(replace(trial, model_config=config), "It fails")):
                return auto
    warn(
        f"Beside a Qwen model's config.json, this version of transformers discards the regex of "
        f"{trial.spec.name}. Keep the tokenizer in a folder of its own, and load it from there."
    )
    return None


def loaded(trial: Trial, context: str) -> Any:
    """What AutoTokenizer makes of the files beside the model's config. No code in the folder is run."""
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory() as copy, library_errors(context):
        for file in (file for pattern in TOKENIZER_FILES for file in files.matching(trial.folder, pattern)):
            (target := copy / file.relative_to(trial.folder)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, target)
        if trial.model_config.is_file():
            shutil.copyfile(trial.model_config, Path(copy, "config.json"))
        auto = AutoTokenizer.from_pretrained(copy, trust_remote_code=False, local_files_only=True)
        if not mistral.behind(auto) and not auto.is_fast:
            raise ValueError(f"config.json selects {type(auto).__name__}, which ignores tokenizer.json")
    return auto
