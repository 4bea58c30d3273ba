"""What the notebooks work on: `"example:hi"` and its like, word lists, prose and toy tokenizers."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from importlib import metadata, resources
from pathlib import Path
from typing import TYPE_CHECKING

from tokexp import bytemap
from tokexp.errors import TokexpError, library_errors, require, shape_errors
from tokexp.tokenizer import Tokenizer, load

if TYPE_CHECKING:
    from babel.messages import Message

__all__ = ["code", "languages", "paragraphs", "prose", "sample", "sentence", "texts", "toy"]

PREFIX = "example:"
SAMPLES = ("drugs", "medical")
_PROSE = ("example:el", "example:en", "example:hi", "example:tr")

# Model-written, so that a notebook's saved output quotes nobody's text.
_SENTENCES = {
    "example:el": "Παρακαλώ αποθηκεύστε τις αλλαγές σας πριν δημοσιεύσετε τη σελίδα.",
    "example:hi": "कृपया अपनी सामग्री प्रकाशित करने से पहले परिवर्तन सहेजें।",
    "example:tr": "Lütfen sayfayı yayımlamadan önce değişikliklerinizi kaydedin.",
    "example:uk": "Будь ласка, збережіть свої зміни перед публікацією сторінки.",
    "example:vi": "Vui lòng lưu các thay đổi của bạn trước khi xuất bản nội dung này.",
}
_HEADER = re.compile(r'^msgid ""\nmsgstr .*\n(".*\n)*', re.MULTILINE)
_DEFAULT = re.compile(r'Default: "(.*)"', re.DOTALL)


def languages() -> list[str]:
    """The codes that `texts` takes."""
    return sorted({path.parents[1].name for path in _locales().glob("*/LC_MESSAGES/*.po")})


def texts(language: str) -> list[str]:
    """The distinct interface messages of the Plone CMS in a language such as "hi", "ja", "tr" or "en".

    They are read in place from plone.app.locales (GPL-2), which the `examples` extra installs.
    """
    if language not in languages():
        raise TokexpError(
            f"There is no example text {language!r}. The languages are {', '.join(languages())}; "
            f"the word lists are {' and '.join(SAMPLES)}."
        )
    if not (messages := _messages(language)):
        raise TokexpError(f"Nothing is translated into {language!r} yet. Try another, such as 'hi' or 'tr'.")
    return list(messages)


def sample(name: str) -> list[str]:
    """A model-written word list: "drugs" (generic drug names) or "medical" (terms, some of several words)."""
    if name not in SAMPLES:
        raise TokexpError(f"There is no word list {name!r}. Choose {' or '.join(map(repr, SAMPLES))}.")
    return _shipped(name).splitlines()


def prose(corpus: object) -> list[str]:
    """Sixty model-written sentences in the language of an example, to test on text of another kind.

    They are aligned across "example:el", "example:en", "example:hi" and "example:tr". For any other corpus
    the list is empty.
    """
    has_some = isinstance(corpus, str) and corpus in _PROSE
    return _shipped(f"prose.{str(corpus).removeprefix(PREFIX)}").splitlines() if has_some else []


def paragraphs() -> list[str]:
    """Thirty-six model-written English paragraphs of many genres, to score a model on."""
    return _shipped("paragraphs.en").splitlines()


def code() -> list[str]:
    """Thirty-two model-written snippets of code with their line breaks, half of them in Python."""
    return _shipped("code").split("%%\n")


def toy(merges: Iterable[tuple[str, str]]) -> Tokenizer:
    """A byte-level tokenizer with only these merges, best first, spelled as in a vocabulary.

    The first 256 ids are the bytes, and the merges' results follow in order.

        toy([("a", "n"), ("an", "a")]).encode("banana")
    """
    import tokenizers

    with shape_errors("toy takes pairs of tokens, such as [('a', 'n'), ('an', 'a')]"):
        pairs = [(left, right) for left, right in merges]
        entries = dict.fromkeys([*bytemap.ALPHABET, *map("".join, pairs)])
    with library_errors("A merge can join only single bytes and the results of other merges"):
        model = tokenizers.models.BPE({token: index for index, token in enumerate(entries)}, pairs)
    built = tokenizers.Tokenizer(model)
    built.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    built.decoder = tokenizers.decoders.ByteLevel()
    return Tokenizer(replace(load(built).spec, name="toy"))


def sentence(corpus: object, documents: Iterable[str]) -> str:
    """A text to show for `corpus`: the one of its `documents` nearest to a line long, or one of our own."""
    if isinstance(corpus, str) and corpus in _SENTENCES:
        return _SENTENCES[corpus]
    return min(documents, key=lambda text: abs(len(text) - 60), default="")[:200]


def read(source: str) -> list[str]:
    """The documents of a corpus that is written `"example:NAME"`."""
    name = source.removeprefix(PREFIX)
    return sample(name) if name in SAMPLES else texts(name)


def _shipped(name: str) -> str:
    return (resources.files("tokexp") / "samples" / f"{name}.txt").read_text(encoding="utf-8")


def _locales() -> Path:
    try:
        return Path(str(metadata.distribution("plone.app.locales").locate_file("plone/app/locales/locales")))
    except metadata.PackageNotFoundError:
        raise TokexpError(
            "The example texts need plone.app.locales, which comes with tokexp's 'examples' extra: "
            "run pip install '.[examples]' in tokexp's folder."
        ) from None


@cache
def _messages(language: str) -> tuple[str, ...]:
    read_po = require("babel.messages.pofile", "examples").read_po
    found: list[str] = []
    for path in sorted((_locales() / language / "LC_MESSAGES").glob("*.po")):
        # Babel stumbles over the placeholder dates in some headers, and we need nothing from them.
        body = _HEADER.sub("", path.read_text(encoding="utf-8"), count=1)
        for message in read_po(body.split("\n")):
            if not message.id:  # the header that Babel makes up in its place
                continue
            forms = _english(message) if language == "en" else message.string
            found.extend([forms] if isinstance(forms, str) else forms)
    return tuple(dict.fromkeys(filter(str.strip, found)))


def _english(message: "Message") -> str | Iterable[str]:
    """Where a message's id is only a key, its English text is in a comment."""
    default = _DEFAULT.search(" ".join(message.auto_comments))
    return default[1] if default else message.id
