"""What `adapt` chooses for a user: the split, the number of tokens, and whether a head stays tied."""

import random
import warnings

from transformers import PreTrainedModel

from tokexp.adaptation.texts import OLD, Texts
from tokexp.analysis.budget import budget_curve
from tokexp.analysis.diagnose import diagnose
from tokexp.corpus import CorpusLike, documents
from tokexp.counting.splits import checked_split, recut
from tokexp.deploy.export import gguf_support
from tokexp.editing.extend import extend
from tokexp.errors import TokexpError, TokexpWarning
from tokexp.model.tensors import is_tied
from tokexp.tokenizer import Tokenizer

MOST_TOKENS = 2_000  # about as many rows as distillation trains well at effort 1
LEAST_SAVING = 0.05

_ENOUGH = 0.95  # of the saving of MOST_TOKENS
_LEAST_USES = 5  # A rarer token has too few contexts to learn its row from.
_DIAGNOSED_DOCUMENTS = 2_000


def extension(
    base: Tokenizer,
    text: Texts,
    n_tokens: int | None,
    split: str | None,
    protect: CorpusLike | None,
    runtime: str | None,
    choices: dict[str, str],
) -> Tokenizer:
    """`base`, extended from the training text."""
    protected = None if protect is None else list(documents(protect, name="protect"))
    if split is None:
        split, why = _split(base, text, protected or [], runtime)
        choices["split"] = f'"{split}", since {why}'
    train, held_out = (each.get("", each) for each in (text.train, text.held_out))

    def extended(size: int, least: int) -> Tokenizer:
        return extend(base, train, size, split=split, protect=protected, runtime=runtime, min_frequency=least)

    if n_tokens is not None:
        return extended(n_tokens, 0)
    with warnings.catch_warnings(action="ignore", category=TokexpWarning):  # The final run gives its own.
        trial = extended(MOST_TOKENS, _LEAST_USES)
        curve = budget_curve(trial, held_out) if len(trial) > len(base) else None
    # A base that loses much of the text needs few tokens for it, so the saving says nothing there.
    if curve is not None and curve.table["unknown_share"].max() > LEAST_SAVING:
        choices["n_tokens"] = f"{len(trial) - len(base):,}, since the base cannot spell this text"
        return extended(len(trial) - len(base), _LEAST_USES)
    saving = 0.0 if curve is None else curve.table["saving"].max()
    if curve is None or saving < LEAST_SAVING:
        raise TokexpError(
            f"New tokens would save only {saving:.1%} of the held-out tokens, and under {LEAST_SAVING:.0%} "
            f"is not worth what the model loses. Keep {base.spec.name} as it is, give more text, or give "
            "n_tokens to go ahead."
        )
    size = curve.enough(_ENOUGH)
    choices["n_tokens"] = (
        f"{size:,}, which get {_ENOUGH:.0%} of what up to {MOST_TOKENS:,} save on held-out text "
        f"({saving:.0%}); fewer rows train better"
    )
    return extended(size, _LEAST_USES)


def _split(base: Tokenizer, text: Texts, protected: list[str], runtime: str | None) -> tuple[str, str]:
    """The split and why: "marks" where it helps and spares old text. Phrases cost a model too much."""
    samples = (
        random.Random(0).sample(each, min(len(each), _DIAGNOSED_DOCUMENTS)) for each in text.train.values()
    )
    found = [diagnose(base, sample, runtime=runtime) for sample in samples]
    if not any(each.split == "marks" for each in found):
        return "keep", "cuts at combining marks cost this text little"
    # tokexp's own regex changes only words with marks. One that a runtime has built in applies to all text.
    old = [*protected, *(document for read in OLD.values() for document in read())]
    marks, can_keep = Tokenizer(recut(base.spec, "marks", runtime=runtime)), "keep" in found[0].floors
    if runtime is None or len(marks.encode_batch(old).ids) <= len(base.encode_batch(old).ids):
        why = "cuts these words at their combining marks" if can_keep else f"does not run in {runtime}"
        return "marks", f"the base's regex {why}"
    if not can_keep:
        raise TokexpError(
            f"{runtime} cannot run the regex of {base.spec.name}, and the nearest that it can run makes old "
            'text longer. Leave runtime out, or give split="marks" to accept that.'
        )
    return "keep", f'the regex that {runtime} has for "marks" makes old text longer'


def tie(
    model: PreTrainedModel,
    new: Tokenizer,
    runtime: str | None,
    keep_tied: bool | None,
    choices: dict[str, str],
) -> bool | None:
    """The `keep_tied` that the runtime needs. It refuses a result that the runtime could not run."""
    checked_split("keep", runtime)
    if runtime is None:
        return keep_tied
    support = gguf_support(new, model.config.to_dict())
    if support.problem:
        raise TokexpError(f'With runtime="{runtime}" the result must export to GGUF. {support.problem}')
    if not (support.keep_tied and is_tied(model)):
        return keep_tied
    if keep_tied not in (None, True):
        raise TokexpError(
            f"{runtime} drops this model's head if it is untied. Leave out keep_tied or runtime."
        )
    choices["keep_tied"] = f"True, since {runtime} drops this model's head if it is untied"
    return True
