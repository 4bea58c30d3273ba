"""Running llama.cpp's own `llama-tokenize`, and comparing its ids with ours."""

import json
import re
import shutil
import subprocess
import tempfile
import unicodedata
import uuid
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tokexp.encoding.batch import TokenBatch
from tokexp.errors import TokexpError
from tokexp.formats import gguf_vocabulary, hf_stages
from tokexp.runtimes.base import RuntimeCheck, Unequal, described, unequal
from tokexp.runtimes.llama_cpp import builtins
from tokexp.runtimes.probes import marked_texts
from tokexp.spec import SPACE, USER_DEFINED, Spec

PROGRAM = "llama-tokenize"
_TIMEOUT = 600  # seconds
_TILDES = ["cd ~/notes", "a ~ b", " ~~!", "1~2~\n"]


class Caveat(NamedTuple):
    """Text on which llama.cpp differs from the tokenizer's own library, however the file is written."""

    sentence: str
    concerns: Callable[[str], bool] = lambda text: False


class Comparison(NamedTuple):
    same: int  # how many texts have the same ids
    problem: str | None  # a difference that no caveat explains
    gaps: list[str]  # the differences that were found next to a few rare characters


def is_installed() -> bool:
    return shutil.which(PROGRAM) is not None


def caveats(spec: Spec) -> list[Caveat]:
    """What a user must know about this tokenizer in llama.cpp, whatever a run finds."""
    found = []
    if spec.rules.byte_level and (stage := spec.pipeline.get("normalizer")) and hf_stages.steps(stage):
        normalize = hf_stages.build("normalizer", stage).normalize_str
        sentence = "llama.cpp runs no normalizer, so pass it text in NFC."
        found.append(Caveat(sentence, lambda text: normalize(text) != text))
    pieces = [spec.tokens[index] or "" for index in spec.ids_of_type(USER_DEFINED)]
    if spec.sentencepiece is not None and spec.sentencepiece.add_dummy_prefix and pieces:
        sentence = (
            f"A user-defined piece such as {pieces[0]!r} is one id, but llama.cpp puts the dummy prefix "
            "after it, as it does after a special token, and not before the text."
        )
        found.append(Caveat(sentence, _holds_any([piece.replace(SPACE, " ") for piece in pieces] + pieces)))
    if flagged := [each.content for each in spec.added if each.lstrip or each.rstrip or each.single_word]:
        sentence = f"GGUF has no lstrip, rstrip or single_word, so the text around {flagged[0]!r} may differ."
        found.append(Caveat(sentence, _holds_any(flagged)))
    if overlap := _overlapping([each.content for each in spec.added]):
        found.append(Caveat(f"Where added tokens overlap, as in {overlap!r}, llama.cpp takes the longest."))
    before, after = gguf_vocabulary.surrounding_ids(spec)
    if len(before) > 1 or len(after) > 1:
        sentence = "llama.cpp adds at most one token at each end of a text, so add the others yourself."
        found.append(Caveat(sentence))
    if spec.kind == "chars" and spec.sentencepiece is None and not before:
        found.append(Caveat("llama.cpp puts BOS before such a tokenizer's text, and this one does not."))
    return found


def _overlapping(names: Sequence[str]) -> str | None:
    """A text in which one name starts inside another that is no longer, such as "xyzw" for xy and yzw."""
    longest_from = {name[:end]: name for name in sorted(names, key=len) for end in range(1, len(name))}
    for name in names:
        for start in range(1, len(name)):
            rival = longest_from.get(name[start:], "")
            if len(rival) >= len(name) and len(set(name + rival)) > 1:  # runs of one character agree
                return name[:start] + rival
    return None


def _holds_any(parts: Sequence[str]) -> Callable[[str], bool]:
    pattern = re.compile("|".join(map(re.escape, parts)))
    return lambda text: pattern.search(text) is not None


def _gaps(spec: Spec) -> list[Caveat]:
    """These depend on the build, or few texts meet them, so they are named only where a run shows them."""
    missing, has_tilde_gap = frozenset(spec.missing_bytes), builtins.has_tilde_gap(spec)
    return [
        Caveat(builtins.TILDE_GAP, lambda text: has_tilde_gap and "~" in text),
        Caveat(
            "Around a byte that the vocabulary lacks, llama.cpp merges differently.",
            lambda text: not missing.isdisjoint(text.encode()),
        ),
        Caveat(
            "llama.cpp splits differently around characters newer than its Unicode tables.",
            lambda text: any(unicodedata.category(character) == "Cn" for character in text),
        ),
        Caveat(
            f"llama.cpp may treat the character {SPACE} itself differently, where a text holds it.",
            lambda text: spec.rules.marks_spaces and SPACE in text,
        ),
    ]


def unchecked(spec: Spec) -> list[str]:
    """What is likely enough to differ that it must be said where nothing is run."""
    return [builtins.TILDE_GAP] * builtins.has_tilde_gap(spec)


def compare(check: RuntimeCheck, fields: Mapping[str, Any]) -> Comparison:
    """Run a vocabulary on the check's texts with special tokens off, and on marked texts with them on."""
    spec, known = check.spec, caveats(check.spec)
    plain, marked = (
        [text for text in texts if not any(caveat.concerns(text) for caveat in known)]
        for texts in (check.texts + _TILDES, marked_texts(spec))
    )
    found: list[Unequal] = []
    with tempfile.TemporaryDirectory() as folder:
        # The program reads one text and starts slowly, so a token of our own separates many texts in one run.
        marker, file = f"<{uuid.uuid4().hex}>", Path(folder, "vocabulary.gguf")
        gguf_vocabulary.write(file, gguf_vocabulary.with_marker(fields, marker))
        for texts, special in (plain, False), (marked, True):
            if texts:
                theirs = _split_at(tokenize(file, marker.join(texts), special), len(spec.tokens), len(texts))
                found += unequal(texts, check.encoder.encode_batch(texts, special), theirs)
    total, gaps = len(plain) + len(marked), []
    same = total - len(found)
    for gap in _gaps(spec):
        if explained := [each for each in found if gap.concerns(each.text)]:
            gaps.append(f"{gap.sentence} {described(explained, total)}")
            found = [each for each in found if not gap.concerns(each.text)]
    return Comparison(same, described(found, total), gaps)


def gives_same_ids(check: RuntimeCheck, file: Path) -> bool:
    """Whether a converted file gives the tokenizer's ids, on the texts that no known difference concerns."""
    known = [*caveats(check.spec), *_gaps(check.spec)]
    text = "\n".join(text for text in check.texts if not any(each.concerns(text) for each in known))
    return tokenize(file, text) == check.encoder.encode(text)


def _split_at(ids: list[int], marker: int, count: int) -> TokenBatch:
    ends = [index for index, each in enumerate(ids) if each == marker] + [len(ids)]
    if len(ends) != count:
        raise TokexpError(f"{PROGRAM} gave ids for {len(ends):,} texts instead of {count:,}.")
    starts = [0, *(end + 1 for end in ends[:-1])]
    return TokenBatch.from_lists([ids[start:end] for start, end in zip(starts, ends, strict=True)])


def tokenize(file: Path, text: str, special: bool = False) -> list[int]:
    """The ids that llama.cpp gives a text, without BOS. With `special`, it matches special tokens."""
    command = [shutil.which(PROGRAM) or PROGRAM, "-m", str(file), "--ids", "--no-bos", "--no-escape"]
    command += ["--stdin"] if special else ["--no-parse-special", "--stdin"]
    try:
        done = subprocess.run(command, input=text.encode(), capture_output=True, timeout=_TIMEOUT)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise TokexpError(f"{PROGRAM} did not run ({error!s:.200}).") from error
    if done.returncode == 0 and (ids := re.search(rb"^\[[\d, ]*\]\s*$", done.stdout, re.MULTILINE)):
        return json.loads(ids[0])
    lines = done.stderr.decode(errors="replace").strip().splitlines() or ["no message"]
    cause = next(filter(re.compile(r"(?i)error|assert|what\(").search, lines), lines[-1])
    raise TokexpError(
        f"{PROGRAM} gave no ids (exit status {done.returncode}: {cause.strip():.300}). Install build "
        f"{builtins.BUILD} or newer, as new as any checkout, or take it off the PATH to skip the check."
    )
