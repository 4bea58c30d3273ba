"""What `adapt` returns: how it shows itself, and how it saves the model with its card."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from huggingface_hub import ModelCard, ModelCardData
from torch import nn

from tokexp.adaptation import texts
from tokexp.errors import TokexpError, library_errors, true_or_false
from tokexp.formats.folder import tokenizer_files
from tokexp.model import verdict as verdicts
from tokexp.model.comparison import TERMS, ModelComparison
from tokexp.model.tensors import transformer_of
from tokexp.tokenizer import Tokenizer
from tokexp.util import atomic
from tokexp.util.report import Report, interval_text

# An earlier model's files, which a loader would take for part of this one.
_WEIGHTS = ("model*.safetensors*", "pytorch_model*.bin*", "adapter_config.json")
_CONFIGS = ("config.json", "generation_config.json", "modules.json", "config_sentence_transformers.json")
_REPLACED = (*_WEIGHTS, *_CONFIGS, "sentence_bert_config.json", "README.md")
_PUBLIC_ARGUMENTS = ("n_tokens", "size", "terms", "split", "runtime")  # of an edit; others may name files


@dataclass(frozen=True, eq=False, repr=False)
class Adaptation(Report):
    """The adapted `model` and its `tokenizer`, with the `verdict` on them and its evidence.

    `verdict` is "ready", "needs training" or "unclear". `checks` is the table that it follows from, and
    `comparison` the whole result of `compare_models`. `parameters` and `vocabulary` are (before, after).
    """

    model: nn.Module
    tokenizer: Tokenizer
    comparison: ModelComparison
    verdict: str
    reason: str
    next_step: str
    checks: pd.DataFrame
    scope: str
    choices: Mapping[str, str]
    parameters: tuple[int, int]
    vocabulary: tuple[int, int]
    base_model: str | None  # its Hub id, if it has one

    @property
    def gains(self) -> pd.DataFrame:
        """For each corpus, the share of its `tokens_saved`, and the measured `speedup` with its interval."""
        table = self.comparison.table.set_index("corpus")
        base, own = (table[table["model"] == name] for name in ("base", "adapted"))
        saved = (1 - own["tokens"] / base["tokens"]).rename("tokens_saved")
        return pd.concat([saved, own[["speedup", "speedup_low", "speedup_high"]]], axis=1).reset_index()

    def _headline(self) -> str:
        return f"Verdict: {self.verdict}. {self.reason}"

    def _notes(self) -> list[str]:
        chosen = (f"Chose {name}: {choice}." for name, choice in self.choices.items())
        return [f"Next: {self.next_step}", self.scope, *self._costs({}), *chosen, *self.comparison.notes]

    def _costs(self, names: Mapping[str, str]) -> list[str]:
        (before, after), (old_ids, ids) = self.parameters, self.vocabulary
        return [
            *(
                f"On {names.get(row['corpus'], row['corpus'])}: {abs(row['tokens_saved']):.1%} "
                f"{'fewer' if row['tokens_saved'] >= 0 else 'more'} tokens, at "
                f"{interval_text(row, 'speedup', '{:.2f}')} times the base's speed."
                for row in self.gains.to_dict("records")
                if row["corpus"] not in texts.OLD or abs(row["tokens_saved"]) >= 0.01
            ),
            f"Parameters: {before:,} to {after:,} ({after / before - 1:+.1%}). "
            f"Vocabulary: {old_ids:,} to {ids:,}.",
        ]

    def _shown(self) -> pd.DataFrame:
        return verdicts.shown(self.checks)

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> Path:
        """Write the model, its tokenizer and a model card, all or nothing, and return the folder.

        `overwrite` replaces a model and a README.md that are there already. Other files stay.
        """
        target, overwrite = atomic.as_path(folder, "folder"), true_or_false("overwrite", overwrite)
        is_plain, old = transformer_of(self.model) is self.model, list[Path]()
        with atomic.staged_files(target, lambda: old) as staging:
            old += map(Path, tokenizer_files(target))
            old += (path.relative_to(target) for pattern in _REPLACED for path in target.glob(pattern))
            if old and not overwrite:
                raise TokexpError(
                    f"{target} already holds {old[0]}. Choose another folder, or pass overwrite=True to "
                    "replace the model, tokenizer and README.md there; other files stay as they are."
                )
            with library_errors(f"The model could not be saved in {target}"):
                self.model.save_pretrained(str(staging), **({} if is_plain else {"create_model_card": False}))
            self.tokenizer.save(staging, overwrite=True)
            (staging / "README.md").write_text(self._card(is_plain), encoding="utf-8")
        return target

    def _card(self, is_plain: bool) -> str:
        """It may be published, so the names that the user gave to texts and tasks become numbers."""
        every = dict.fromkeys([*self.gains["corpus"], *self.checks["text"]])
        private = (name for name in every if name not in (*texts.OLD, "test", "held-out", TERMS))
        names = {name: f"{name.split()[0]} {number}" for number, name in enumerate(private, 1)}
        table = self._shown().replace({"text": names}).astype(str)
        rows = [list(table.columns), ["---"] * table.shape[1], *table.to_numpy().tolist()]
        edits = [
            f"- `{step['edit']}`"
            + "".join(f", {name} {step[name]}" for name in _PUBLIC_ARGUMENTS if step.get(name) is not None)
            for step in self.tokenizer.recipe
        ]
        data = ModelCardData(
            base_model=self.base_model,
            base_model_relation=self.base_model and "finetune",
            library_name="transformers" if is_plain else "sentence-transformers",
            tags=["tokexp"],
        )
        is_tested = any(name.startswith("test") for name in self.gains["corpus"])
        parts = [
            f"---\n{data.to_yaml()}\n---",
            f"# {self.base_model or 'A model'} with a new vocabulary",
            "Made with `tokexp.adapt`. The base model taught the rows of the new vocabulary, and all other "
            "weights are its own. Its licence and its limits apply.",
            "## Recipe",
            "\n".join(edits) or "- Another tokenizer, taken as it was",
            "## Scores",
            f"Verdict: **{self.verdict}**. Each change is from the base model, with a paired 95% interval."
            + " No text from another source than the training text was scored." * (not is_tested),
            "\n".join(f"| {' | '.join(row)} |" for row in rows),
            "\n".join(f"- {line}" for line in self._costs(names)),
        ]
        return str(ModelCard("\n\n".join(parts) + "\n"))
