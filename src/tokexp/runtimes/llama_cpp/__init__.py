"""llama.cpp, which reads a GGUF file.

Two things decide its ids: whether it can run the tokenizer at all (`builtins`, and `program` where it is
installed), and whether its own converter writes the file that it needs (`converter`).
"""

from dataclasses import replace
from typing import Literal

from tokexp.errors import TokexpError
from tokexp.formats import gguf_vocabulary, sentencepiece_model, sources
from tokexp.runtimes import spm
from tokexp.runtimes.base import Runtime, Trial, Verdict
from tokexp.runtimes.llama_cpp import builtins, converter, program
from tokexp.spec import Spec


class LlamaCppRuntime(Runtime):
    name = "llama.cpp"

    def verdict(self, trial: Trial) -> Verdict:
        checkout = None if trial.checkout is None else converter.read_converter(trial.checkout)
        trial = replace(trial, spec=with_scores(trial))
        spec, name, recognised, stock_fault = trial.spec, builtins.nearest_name(trial.spec), None, None
        obstacle, is_certain = builtins.unsupported_reason(spec), builtins.known_obstacle(spec) is not None
        if spec.kind == "bytes":
            recognised = checkout.recognise(trial) if checkout else None
            stock_fault = converter.byte_level_fault(trial, recognised)
        elif spec.kind == "chars":
            stock_fault = converter.character_fault(trial, spec)
        if obstacle:  # Then the one way to a file is llama.cpp's own converter.
            name = recognised or name
        run, failure = _attempt(trial, name)
        basis: Literal["run", "inferred"] = "run" if run else "inferred"
        under = f"As {name!r}" if spec.rules.byte_level else "In GGUF"

        if run and run.fault:
            found = f"{under}, {program.PROGRAM} was run. {run.fault}"
            return Verdict("different", "run", _joined(obstacle, found, stock_fault))
        if is_certain:
            return Verdict("different", "inferred", _joined(obstacle, stock_fault))
        if obstacle and not run:
            picked = recognised and f"{converter.SCRIPT} takes it for {recognised!r}."
            return Verdict("conditional", "inferred", _joined(obstacle, stock_fault or picked, failure))
        conditions = [
            stock_fault and not obstacle and f"{stock_fault} Convert with tokexp.export_gguf instead.",
            converter.head_fault(trial.model_config),
            *(caveat.sentence for caveat in program.caveats(spec)),
            *(run.gaps if run else [*program.unchecked(spec), failure]),
        ]
        if run:
            found = f"{under}, {program.PROGRAM} gives the same ids for {run.same:,} texts."
        else:
            found = (
                f"{under}, build {builtins.BUILD} has the same rules. Install {program.PROGRAM} to run it."
            )
        return Verdict("conditional" if any(conditions) else "same", basis, _joined(*conditions, found))


def with_scores(trial: Trial) -> Spec:
    """A tokenizer.json with the scores of the SentencePiece model beside it, if that has the same ids."""
    spec = trial.spec
    if spec.kind != "chars" or spec.sentencepiece or (path := spm.model_file(trial.folder)) is None:
        return spec
    if spm.SentencePieceRuntime().verdict(trial).verdict == "different":
        return spec
    own = sources.read(path).spec
    if spec.tokens[: len(own.tokens)] != own.tokens or spec.ordinary[len(own.tokens) :].any():
        return spec
    scored = replace(spec, origin="sentencepiece", sentencepiece=own.sentencepiece)
    return sentencepiece_model.with_control_rows(scored)


def _attempt(trial: Trial, name: str | None) -> tuple[program.Comparison | None, str | None]:
    """The comparison if one can be made, or else why an installed program made none."""
    if name is None or not program.is_installed():
        return None, None
    try:
        return program.compare(trial, gguf_vocabulary.encoding_fields(trial.spec, name)), None
    except TokexpError as error:
        return None, f"It could not be run: {error}"


def _joined(*sentences: str | bool | None) -> str:
    return " ".join(sentence for sentence in sentences if isinstance(sentence, str))
