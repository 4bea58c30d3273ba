import json

import pandas as pd
import pytest
from task_models import damaged, model
from tiny_models import OLD_TEXT, base, torch

from tokexp import TokexpError, compare_models

CHOICES = [
    {
        "context": "the cat" * (number % 2),
        "choices": [f"{number} a", f"b {number}", "xyz"],
        "answer": number % 3,
    }
    for number in range(30)
]
LABELS = [{"text": f"{number} {'ab' * (number % 7)}", "label": number % 2} for number in range(30)]


def scored(kind, records):
    pairs = {"a": (model(kind), base()), "b": (damaged(kind), base())}
    return compare_models(pairs, {"x": ["a"]}, tasks={"t": records}, generate_tokens=0).tasks


def loss(made, context, choice):
    """transformers' summed loss on a choice."""
    if made.config.is_encoder_decoder:
        ids, labels = base().encode(context), base().encode(choice)
        return made(input_ids=torch.tensor([ids]), labels=torch.tensor([labels])).loss * len(labels)
    ids = torch.tensor([[267, *base().encode(f"{context} {choice}".strip())]])
    return made(input_ids=ids, labels=ids).loss * (ids.shape[1] - 1)


@pytest.mark.parametrize("kind", ["llama", "t5"])
def test_choices_follow_transformers_loss(kind):
    records = [each | {"context": each["context"] or ("a" if kind == "t5" else "")} for each in CHOICES]
    expected = [
        sum(
            min(each["choices"], key=lambda choice: loss(made, each["context"], choice))
            == each["choices"][each["answer"]]
            for each in records
        )
        / 30
        for made in (model(kind), damaged(kind))
    ]
    table = scored(kind, records)
    assert table["score"].tolist() == expected
    assert table["change"].tolist() == pytest.approx([0, expected[1] - expected[0]])
    assert (table["score_low"] < table["score"]).all() and table["change_low"][1] < table["change"][1]


def test_a_tie_is_wrong():
    assert scored("llama", [{"choices": ["a", "a"], "answer": 0}])["score"].tolist() == [0, 0]


def test_an_embedder_takes_the_label_of_the_nearest_other_text():
    records = [{"text": text, "label": label} for text, label in zip("aabb", "xxyz", strict=True)]
    assert scored("encoder", records)["score"].tolist() == [0.5, 0.5]


def test_labels_as_people_save_them(tmp_path):
    made = model("classifier")
    chosen = [made(torch.tensor([base().encode(each["text"])])).logits.argmax().item() for each in LABELS]
    expected = sum(label == each["label"] for label, each in zip(chosen, LABELS, strict=True)) / 30
    named = [{" Text": each["text"], "LABEL": ["bad", " GOOD"][each["label"]], "id": 1} for each in LABELS]
    (tmp_path / "a.jsonl").write_bytes(("\r\n\r\n".join(map(json.dumps, named)) + "\r\n").encode("utf-8-sig"))
    (tmp_path / "b.json").write_text(json.dumps(LABELS, indent=2))
    typed = ([each | {"label": kind(each["label"])} for each in LABELS] for kind in (str, float, bool))
    for records in iter(LABELS), tmp_path / "a.jsonl", str(tmp_path / "b.json"), pd.DataFrame(LABELS), *typed:
        assert scored("classifier", records)["score"][0] == expected


def test_refusals(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps(CHOICES[0]) + "\n\n{oops\n")
    for kind, records, message in [
        ("llama", tmp_path / "a.jsonl", "line 3 is not valid JSON"),
        ("llama", tmp_path / "none.jsonl", "none.jsonl"),
        ("llama", [], "no records"),
        ("llama", OLD_TEXT, "record 0 is"),
        ("llama", CHOICES[0], "a JSONL file or a list"),
        ("llama", [{"question": "a"}], "the keys .'question'"),
        ("llama", [CHOICES[0], CHOICES[0] | {"answer": 3}], "record 1 has 3 as its answer"),
        ("llama", [CHOICES[0] | {"choices": "ab"}], "a list of two or more"),
        ("llama", LABELS, "classifier or embedder, not causal"),
        ("classifier", [LABELS[0], {"text": "a"}], "None as its label"),
        ("classifier", [{"text": "a", "label": -1}], "the label '-1'.*Bad"),
        ("encoder", [{"query": " ", "document": "a"}], "as its query"),
    ]:
        with pytest.raises(TokexpError, match=message):
            scored(kind, records)
