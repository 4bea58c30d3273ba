"""Scores on the user's own records: choices, retrieval and labels."""

import json
import os
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from tokexp.corpus import Corpus, documents
from tokexp.errors import TokexpError, by_name, library_errors
from tokexp.model.behaviour import nearest
from tokexp.model.runner import Runner

Records: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any]] | pd.DataFrame

MAX_RECORDS = 100_000

_KEYS = {"choices": ("choices", "answer"), "retrieval": ("query", "document"), "labels": ("text", "label")}
_KINDS = {"choices": ("causal", "seq2seq"), "retrieval": ("embedder",), "labels": ("classifier", "embedder")}
_SHAPES = '{"context", "choices", "answer"}, {"query", "document"} or {"text", "label"}'


class Task(NamedTuple):
    """Checked records. `texts` are the contexts, queries or texts, and `answers` the right outcomes."""

    shape: str
    texts: list[str]
    answers: list[Any]  # a choice's number, a document, or a label
    choices: list[list[str]]


def read_tasks(tasks: Mapping[str, Records | Task] | None, runners: Iterable[Runner]) -> dict[str, Task]:
    """Read each task, and refuse one that a model cannot do."""
    named = {} if tasks is None else by_name("tasks", tasks, '{"grammar": "blimp.jsonl"}')
    found = {name: _read(f"tasks[{name!r}]", records) for name, records in named.items()}
    for runner in runners:
        for name, task in found.items():
            if runner.outputs.kind not in _KINDS[task.shape]:
                raise TokexpError(
                    f"tasks[{name!r}] is a task of {task.shape}, which needs a model of the kind "
                    f"{' or '.join(_KINDS[task.shape])}, not {runner.outputs.kind}. Leave it out."
                )
            if runner.outputs.kind == "classifier":
                _label_ids(runner, task.answers, f"tasks[{name!r}]")
    return found


def _read(name: str, source: Records | Task) -> Task:
    if isinstance(source, Task):
        return source
    records: dict[str, dict[str, Any]] = {}
    for where, record in _numbered(name, source):
        if not isinstance(record, Mapping):
            raise TokexpError(f"{where} is {reprlib.repr(record)}. Give records with the keys {_SHAPES}.")
        if len(records) == MAX_RECORDS:
            raise TokexpError(f"{name} has more than {MAX_RECORDS:,} records, tokexp's limit. Give a sample.")
        records[where] = {str(key).strip().lower(): value for key, value in record.items()}
    first = next(iter(records.values()), {})
    shapes = [shape for shape, keys in _KEYS.items() if first.keys() >= set(keys)]
    if len(shapes) != 1:
        found = f"the keys {reprlib.repr(list(first))}" if records else "no records"
        raise TokexpError(f"{name} has {found}. Give records with just one of these sets of keys: {_SHAPES}.")
    task, keys = Task(shapes[0], [], [], []), _KEYS[shapes[0]]
    for where, record in records.items():
        given, answer = map(record.get, keys)
        if task.shape == "choices":
            task.choices.append(_choices(where, given))
            answer = _answer(where, answer, task.choices[-1])
            given = _text(where, "context", record.get("context") or "", may_be_empty=True)
        else:
            given = _text(where, keys[0], given)
            answer = _text(where, keys[1], answer if task.shape == "retrieval" else _name(answer))
        task.texts.append(given)
        task.answers.append(answer)
    return task


def _numbered(name: str, source: Records) -> Iterable[tuple[str, object]]:
    if isinstance(source, str | os.PathLike):
        return _from_file(name, "\n".join(documents(Corpus(source, documents="files"), name=name)))
    items = source.to_dict("records") if isinstance(source, pd.DataFrame) else source
    if isinstance(items, Mapping) or not isinstance(items, Iterable):
        raise TokexpError(f"{name} must be a JSONL file or a list of records, not {reprlib.repr(source)}.")
    return ((f"{name}, record {number}", item) for number, item in enumerate(items))


def _from_file(name: str, text: str) -> Iterable[tuple[str, object]]:
    """A record on each line, or one array of records."""
    is_array = text.lstrip().startswith("[")
    for number, line in enumerate([text] if is_array else text.split("\n"), 1):
        where = name if is_array else f"{name}, line {number}"
        if line.strip():
            with library_errors(f"{where} is not valid JSON. Put one record on each line"):
                value = json.loads(line)
            yield from _numbered(name, value) if is_array else [(where, value)]


def _text(where: str, key: str, value: object, *, may_be_empty: bool = False) -> str:
    if not isinstance(value, str) or not (may_be_empty or value.strip()):
        raise TokexpError(f"{where} has {reprlib.repr(value)} as its {key}. Give text, or remove the record.")
    return value


def _choices(where: str, value: object) -> list[str]:
    if not isinstance(value, list | tuple | np.ndarray) or len(value) < 2:
        raise TokexpError(f"{where} has {reprlib.repr(value)} as its choices. Give a list of two or more.")
    return [_text(where, "choice", each) for each in value]


def _name(value: object) -> object:
    """A label as text, so that 1, 1.0, "1" and true are one label."""
    if isinstance(value, int | float | np.number | np.bool_) and float(value).is_integer():
        return str(int(value))
    return value.strip().casefold() if isinstance(value, str) else value


def _answer(where: str, value: object, choices: list[str]) -> int:
    """A string is a choice's own text before it is a number."""
    names = choices if value in choices else list(map(str, range(len(choices))))
    if (wanted := value if value in choices else _name(value)) not in names:
        raise TokexpError(
            f"{where} has {reprlib.repr(value)} as its answer. Give the right choice's text, or its number "
            f"from 0 to {len(choices) - 1}."
        )
    return names.index(str(wanted))


def _label_ids(runner: Runner, labels: Sequence[str], name: str = "") -> list[int]:
    """A label is one of the model's names for a class, or else a class's number."""
    names = runner.outputs.config.id2label if runner.outputs.config.num_labels > 1 else {0: "0", 1: "1"}
    ids = {_name(label): index for index, label in names.items()}
    ids = ids if ids.keys() >= set(labels) else ids | {str(index): index for index in names}
    if unknown := [label for label in labels if label not in ids]:
        raise TokexpError(
            f"{name} has the label {unknown[0]!r:.60}, and the model's are {reprlib.repr(names)}. Use "
            "those numbers or names."
        )
    return [ids[label] for label in labels]


def hits(task: Task, runner: Runner) -> np.ndarray:
    """Whether the model gets each record right."""
    if task.shape == "choices":
        return _choose(task, runner)
    if task.shape == "retrieval":
        return retrieve(task, runner, runner)
    if runner.outputs.kind == "classifier":
        logits = np.stack(runner.finals([runner.example(text) for text in task.texts]))
        chosen = logits.argmax(-1) if logits.shape[1] > 1 else logits[:, 0] > 0
        return chosen == _label_ids(runner, task.answers)
    # An embedder takes the label of the nearest other text.
    vectors, labels = runner.vectors(task.texts), np.array(task.answers)
    return labels[nearest(vectors, vectors, skip_own=True)] == labels


def retrieve(task: Task, runner: Runner, indexer: Runner) -> np.ndarray:
    """Whether each query finds its document first, among the vectors that `indexer` makes of them all."""
    distinct = list(dict.fromkeys(task.answers))
    found = nearest(runner.vectors(task.texts), indexer.vectors(distinct))
    return np.array([distinct[number] == answer for number, answer in zip(found, task.answers, strict=True)])


def _choose(task: Task, runner: Runner) -> np.ndarray:
    """The right choice must be likelier than every other, so a tie is wrong."""
    pairs = [
        (text, choice) for text, choices in zip(task.texts, task.choices, strict=True) for choice in choices
    ]
    if runner.outputs.kind == "causal":  # The context is scored too, since a token may cross into the choice.
        texts = [a + " " * bool(a[-1:].strip() and b[0].strip()) + b for a, b in pairs]
        bits = [sum(reading.bits) for reading in runner.read(texts)]
    else:
        examples = [runner.example(*pair) for pair in pairs]
        written = [example.ids[example.second + 1 :] for example in examples]
        bits = [sum(each) for each, _ in runner.predict(examples, written)]
    groups = np.split(np.array(bits), np.cumsum(list(map(len, task.choices)))[:-1])
    return np.array([(each <= each[at]).sum() == 1 for each, at in zip(groups, task.answers, strict=True)])
