"""Everything that happens to a text before the kernels: added tokens, the normalizer, a leading space."""

from collections.abc import Iterator, Mapping
from typing import Any

from tokexp.encoding import stages
from tokexp.encoding.added import Allowed, Matcher
from tokexp.formats import hf_stages
from tokexp.spec import NORMAL, SPACE, USER_DEFINED, AddedToken, Spec
from tokexp.util.forks import cached_property

_PREPEND = {"type": "Prepend", "prepend": SPACE}
_REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": SPACE}
_UNICODE_FORMS = {"NFC", "NFD", "NFKC", "NFKD"}


def plain_metaspace(spec: Spec) -> Mapping[str, Any] | None:
    """The pre-tokenizer, if all it does is to write spaces as `▁` and put one in front."""
    match hf_stages.steps(spec.pipeline.get("pre_tokenizer")):
        case [{"type": "Metaspace", "replacement": "▁", "split": False, "prepend_scheme": _} as metaspace]:
            return None if "add_prefix_space" in metaspace else metaspace
    return None


class Segmenter:
    """Cuts a text at added tokens and normalizes what lies between them.

    The usual `▁` pipelines only mark spaces and add one. With `quick`, those are done here, and
    `keeps_spaces` tells the kernel to read a space as `▁`, which spares a copy three times as wide.
    """

    def __init__(self, spec: Spec, quick: bool) -> None:
        self._spec = spec
        model = spec.sentencepiece
        steps = [] if model else hf_stages.steps(spec.pipeline.get("normalizer"))
        self._skips_ascii = not model and all(step.get("type") in _UNICODE_FORMS for step in steps)
        self.has_normalizer = bool(model or steps)
        late = {} if model else {self._normalize(t.content): t for t in spec.added if t.normalized}
        if spec.rules.has_merges:  # a Unigram model weighs its user-defined tokens like any others
            for index in spec.ids_of_type(USER_DEFINED):
                late[spec.tokens[index] or ""] = AddedToken(index, spec.tokens[index] or "", special=False)
        self._late = Matcher(late)
        self._early = Matcher({t.content: t for t in spec.added if model or not t.normalized})

        if model:
            marks = model.escape_whitespaces and not model.whitespace_as_suffix
            marks = marks and not (model.precompiled or model.remove_extra_whitespaces)
            marks = marks and SPACE in spec.vocab and model.types[spec.vocab[SPACE]] == NORMAL
            self._prefix = " " if model.add_dummy_prefix else ""
        else:
            by_normalizer = steps in ([_REPLACE], [_PREPEND, _REPLACE], [_REPLACE, _PREPEND])
            marks = by_normalizer and not spec.pipeline.get("pre_tokenizer")
            marks = (marks or (not steps and plain_metaspace(spec) is not None)) and SPACE in spec.vocab
            self._prefix = " " if _PREPEND in steps else ""
        sees_spaces = spec.ignore_merges or any(SPACE in text or " " in text for text in late)
        self.keeps_spaces = bool(
            quick and spec.rules.has_merges and spec.rules.marks_spaces and marks and not sees_spaces
        )

    def _normalize(self, text: str) -> str:
        if not self.has_normalizer or (self._skips_ascii and text.isascii()):
            return text
        return stages.normalize(self._spec, text)

    def normalize_all(self, texts: list[str]) -> list[str]:
        if self.keeps_spaces:
            return [self._prefix + text if text else text for text in texts] if self._prefix else texts
        return list(map(self._normalize, texts)) if self.has_normalizer else texts

    def finds_tokens(self, allow_special: Allowed) -> bool:
        return self._early.is_active(allow_special) or self._late.is_active(allow_special)

    def may_find_token(self, text: str) -> bool:
        """False only if no added token, special or not, can be in this text."""
        if self._late.tokens and (self.has_normalizer or any(self._late.matches(text))):
            return True
        return any(self._early.matches(text))

    @cached_property
    def _every_special(self) -> Matcher:
        return Matcher(self._early.tokens | {t.content: t for t in self._spec.added if t.special})

    def special_spans(self, text: str) -> list[tuple[int, int]]:
        return [(start, end) for start, end, token in self._every_special.matches(text) if token.special]

    def raw_items(self, text: str, allow_special: Allowed) -> Iterator[tuple[int, str | int]]:
        """The first of the two passes. Positions are lost in the second, so a rule about them ends here."""
        return (self._every_special if callable(allow_special) else self._early).split(text, allow_special)

    def items(self, text: str, allow_special: Allowed) -> Iterator[int | tuple[str, bool]]:
        """Ids of added tokens, and normalized stretches with whether each starts the text."""
        for start, item in self.raw_items(text, allow_special):
            if isinstance(item, int):
                yield item
                continue
            for offset, part in self._late.split(self.normalize_all([item])[0], allow_special is True):
                yield part if isinstance(part, int) else (part, start == offset == 0)
