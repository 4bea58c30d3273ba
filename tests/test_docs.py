import inspect
import re
from pathlib import Path

import pytest
import tokenizers

import tokexp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md"), ROOT / "notebooks/README.md", ROOT / "data/README.md"]


def call(function):
    """A signature as the reference writes it."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return f"{function.__name__}{inspect.Signature(parameters)}".replace("'", '"')


def test_the_reference_has_every_public_signature():
    """The page is the promise to users, so an argument cannot change without it."""
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    owners = {tokexp: tokexp.__all__, tokexp.display: tokexp.display.__all__}
    owners |= {
        each: [name for name in dir(each) if name[0] != "_"] for each in (tokexp.Tokenizer, tokexp.Trie)
    }
    public = [(name, getattr(owner, name)) for owner, names in owners.items() for name in names]
    wanted = [call(value) if inspect.isroutine(value) else name for name, value in public]
    assert [text for text in wanted if text not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_readme_example_saves_a_tokenizer_that_needs_fewer_tokens(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(re.findall(r"```python\n(.*?)```", PAGES[0].read_text(encoding="utf-8"), re.DOTALL)[-1], names)
    saved = tokenizers.Tokenizer.from_file("outputs/llama3-hindi/tokenizer.json")
    tokens = sum(map(len, saved.encode_batch(names["held_out"], add_special_tokens=False)))
    assert tokens < 0.7 * len(names["base"].encode_batch(names["held_out"]).ids)
    assert saved.token_to_id("<|begin_of_text|>") == 128000
