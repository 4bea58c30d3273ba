"""What does each part of `init="distill"` give?

    python benchmarks/ablation.py DATA OUT [--models NAME[@EFFORT] ...] [--without PART ...]

Each model gets 2,000 Greek tokens, once with every part and then without each in turn. It is scored on other
text than recovery.py's: the Greek sentences of wordswap.el that it leaves out, their openings with no start
token, and English test text. Changes in bits per byte are against the run with every part.
"""

import argparse
import warnings
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import recovery_measures as measures
import torch
from recovery import SMOLLM, Case, change, records, sample, trained

import tokexp
from tokexp.model.fit import head, rows, schedule, trainer
from tokexp.model.fit import sample as passages
from tokexp.util.statistics import ratio_interval


def unshared(start: Any, directions: Any, keys: Any, *others: Any, made: Any = rows.Rows) -> Any:
    return made(start, directions, [[number] for number in range(len(keys))], *others)


def plain_axes(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return values.square().mean().expand(values.shape[1]), torch.eye(values.shape[1])


PARTS = {
    "nothing": nullcontext,
    "followers": partial(patch.dict, head._SMOOTHING, {True: 0}),
    "lower-layers": partial(patch.object, schedule, "_SHALLOW_SHARE", 1e-6),
    "shared-offsets": partial(patch.object, rows, "Rows", unshared),
    "bases": partial(patch.object, rows, "_principal_axes", plain_axes),
    "variety": partial(patch.object, passages, "by_variety", lambda _, texts: (list(texts), len(texts))),
    "margin": partial(patch.multiple, trainer, _MARGIN=0, _JITTER=0),
    "length-cap": partial(patch.object, rows, "_LONGEST", 100),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--models", nargs="+", default=[f"{SMOLLM}@0.1", "distilbert/distilgpt2@0.03"])
    parser.add_argument("--without", nargs="+", choices=PARTS, default=list(PARTS)[1:])
    options = parser.parse_args()
    warnings.simplefilter("ignore", tokexp.TokexpWarning)
    torch.set_num_threads(1)
    corpus = options.data / "corpora/el.train.txt"
    greek = [each["choices"][each["answer"]] for each in records(options.data, "wordswap.el")[100:130]]
    english = [text[:400] for text in sample(options.data / "corpora/en.test.txt", 20_000)[:12]]
    scores = {
        "Greek": partial(measures.bits, texts=greek),
        "no start token": partial(measures.bits, texts=[text[:40] for text in greek], start=False),
        "English": partial(measures.bits, texts=english),
    }
    for model, _, effort in (each.partition("@") for each in options.models):
        new, first = tokexp.extend(model, corpus, 2_000), None
        for part in "nothing", *options.without:
            with PARTS[part]():
                case = Case(model, "CausalLM", lambda new=new: new, corpus, {})
                seconds = trained(case, f"distill@{effort}", options.out)["seconds"]
            measures.loaded.cache_clear()
            own = {name: score(str(options.out)) for name, score in scores.items()}
            against = first or {name: score(model) for name, score in scores.items()}
            cells = [f"{name} {own[name].sum() / other.sum() - 1:+.1%}" for name, other in against.items()]
            _, low, high = ratio_interval(*change(own["Greek"], against["Greek"]))
            cells[0] += f" ({low:+.1%} to {high:+.1%})"
            title = f"without {part}" if first else "against the base"
            print(f"{model} {title}: {'; '.join(cells)}; {seconds:.0f} CPU s", flush=True)
            first = first or own


if __name__ == "__main__":
    main()
