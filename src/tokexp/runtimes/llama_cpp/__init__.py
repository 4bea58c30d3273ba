"""llama.cpp, which reads a GGUF file.

Two things decide its ids: whether it can run the tokenizer at all (`builtins`, and `program` where it is
installed), and whether its own converter writes the file that it needs (`converter`).
"""

from dataclasses import replace

from tokexp.errors import TokexpError
from tokexp.formats import files, gguf_vocabulary, model_config, sentencepiece_model
from tokexp.runtimes import spm
from tokexp.runtimes.base import Runtime, RuntimeCheck, Verdict
from tokexp.runtimes.llama_cpp import builtins, converter, program
from tokexp.spec import Spec


class LlamaCppRuntime(Runtime):
    name = "llama.cpp"

    def verdict(self, check: RuntimeCheck) -> Verdict:
        check = replace(check, spec=with_scores(check))
        spec, name = check.spec, builtins.nearest_name(check.spec)
        reason, is_certain = builtins.unsupported_reason(spec), builtins.certain_reason(spec) is not None
        stock = converter.stock_problem(check, check.checkout) if check.checkout else None
        caveats = [model_config.dropped_head(files.read_settings(check.model_config))]
        caveats += [caveat.sentence for caveat in program.caveats(spec)]
        if reason and not is_certain and check.checkout and not stock:
            found = f"The file that {converter.SCRIPT} writes gives the same ids."
            return Verdict("conditional" if any(caveats) else "same", "run", _join(*caveats, found))

        run, failure = None, None
        try:
            if name is not None and program.is_installed():
                run = program.compare(check, gguf_vocabulary.encoding_fields(spec, name))
        except TokexpError as error:
            failure = f"It could not be run: {error}"
        under = f"As {name!r}" if spec.rules.byte_level else "In GGUF"
        if run and run.problem:
            found = f"{under}, {program.PROGRAM} was run. {run.problem}"
            return Verdict("different", "run", _join(reason, found, stock))
        if reason:
            reasons = _join(reason, stock, failure)
            return Verdict("different" if is_certain else "conditional", "inferred", reasons)
        if check.is_edited and spec.rules.byte_level and not check.checkout:
            stock = f"By itself, {converter.SCRIPT} may not recognise an edited tokenizer."
        conditions = [stock, *caveats, *(run.gaps if run else [*program.unchecked(spec), failure])]
        if run:
            found = f"{under}, {program.PROGRAM} gives the same ids for {run.same:,} texts."
        else:
            found = f"{under}, build {builtins.BUILD} has the same rules. Install {program.PROGRAM} to check."
        advice = "Convert with tokexp.export_gguf." if stock or not check.checkout else None
        reasons = _join(*conditions, found, advice)
        return Verdict("conditional" if any(conditions) else "same", "run" if run else "inferred", reasons)


def with_scores(check: RuntimeCheck) -> Spec:
    """A tokenizer.json with the scores of the SentencePiece model beside it, if that has the same ids."""
    spec = check.spec
    if spec.kind != "chars" or spec.sentencepiece or (path := spm.model_file(check.folder)) is None:
        return spec
    if spm.SentencePieceRuntime().verdict(check).verdict == "different":
        return spec
    own = sentencepiece_model.from_bytes(files.read_bytes(path), spec.name, path)
    if spec.tokens[: len(own.tokens)] != own.tokens or spec.ordinary[len(own.tokens) :].any():
        return spec
    scored = replace(spec, origin="sentencepiece", sentencepiece=own.sentencepiece)
    return sentencepiece_model.with_control_rows(scored)


def _join(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))
