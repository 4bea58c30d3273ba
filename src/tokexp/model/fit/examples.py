"""Texts as the teacher and the student each read them, in batches that a budget pays for."""

import random
from collections.abc import Callable, Iterable, Sequence
from itertools import cycle, islice
from typing import NamedTuple

from tokexp.model.alignment import aligned_spans
from tokexp.model.fit.sample import words_of
from tokexp.model.outputs import Example, Outputs
from tokexp.tokenizer import Tokenizer

_BATCH_TOKENS, _FEWEST_BATCH_TOKENS, _WANTED_STEPS = 320, 96, 100
_MASKED_SHARE = 0.2


class Pair(NamedTuple):
    student: Example  # in the new tokenizer's ids
    teacher: Example  # in the base's
    spans: list[tuple[range, range]]  # the student's and the teacher's positions that spell the same text
    from_corpus: bool = False


Batch = tuple[Pair, ...]


class Cost(NamedTuple):
    """The work for each token that the teacher reads, and for each that the student reads."""

    teacher: float
    student: float

    def of(self, batches: Sequence[Batch]) -> float:
        """The teacher reads a batch only once, however often it comes."""
        distinct = {id(batch): batch for batch in batches}.values()
        taught = sum(len(pair.teacher.ids) for batch in distinct for pair in batch)
        read = sum(len(pair.student.ids) for batch in batches for pair in batch)
        return self.teacher * taught + self.student * read


FORWARD = Cost(0, 1)  # The student only reads.


def pair_of(base: Tokenizer, new: Tokenizer, encode: Callable[[Tokenizer], Example]) -> Pair:
    student, teacher = encode(new), encode(base)
    return Pair(student, teacher, aligned_spans(new, student.ids, base, teacher.ids))


def text_pair(model: Outputs, base: Tokenizer, new: Tokenizer, text: str, *, masks: bool = False) -> Pair:
    """A text as the model's task wants it: alone, after a query from its own words, or partly masked."""
    draw, words = random.Random(text), words_of(text)
    start = draw.randrange(len(words) // 2 + 1)
    texts = ["".join(words[start:][: len(words) // 2 + 1]).strip(), text] if model.takes_pairs else [text]
    student, teacher, spans, _ = pair_of(base, new, lambda tok: model.example(tok, *texts))
    hidden = [pair for pair in spans[1:-1] if masks and draw.random() < _MASKED_SHARE]
    student = model.with_masks(new, student, [at for span, _ in hidden for at in span])
    teacher = model.with_masks(base, teacher, [at for _, span in hidden for at in span])
    return Pair(student, teacher, spans, from_corpus=True)


def batches(pairs: Iterable[Pair], work: float, cost: Cost, most_epochs: int, scale: int) -> list[Batch]:
    """As many of the first pairs as `work` pays for, shuffled. If they cost less, they are read again."""
    chosen, once, each_time = [], 0.0, 0.0
    for pair in pairs:
        chosen.append(pair)
        once += cost.teacher * len(pair.teacher.ids)
        each_time += cost.student * len(pair.student.ids)
        if once + each_time >= work:
            break
    epochs = min(most_epochs, max(1, (work - once) / max(1, each_time)))
    # Small batches use a processor poorly, but a short run needs the steps.
    tokens = epochs * sum(len(pair.student.ids) for pair in chosen)
    size = min(scale * _BATCH_TOKENS, max(_FEWEST_BATCH_TOKENS, tokens / _WANTED_STEPS))
    draw, made = random.Random(0), list[Batch]()
    # Lengths that are alike need little padding. Some models need as many texts in each example of a batch.
    for pair in sorted(draw.sample(chosen, len(chosen)), key=lambda each: _shape(each.student)):
        is_pair, length = _shape(pair.student)
        if made and (len(made[-1]) + 1) * length <= size and _shape(made[-1][0].student)[0] == is_pair:
            made[-1] += (pair,)
        else:
            made.append((pair,))
    return list(islice(cycle(draw.sample(made, len(made))), round(epochs * len(made))))


def _shape(example: Example) -> tuple[bool, int]:
    return example.second > 0, len(example.ids)
