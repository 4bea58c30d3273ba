"""Turning a list of terms into real tokens."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace

from tokexp.changes import Change, Changes
from tokexp.corpus import CorpusLike, describe, read_words
from tokexp.counting.splits import checked_split
from tokexp.editing.algorithms import algorithm_for
from tokexp.editing.core.draft import PROTECTED
from tokexp.editing.core.notes import finish_edit
from tokexp.editing.core.protection import Protected, Target, read_protected, starting_point, verify
from tokexp.encoding.char_classes import matching
from tokexp.encoding.encoder import Encoder
from tokexp.encoding.scripts import scripts_of, target_scripts
from tokexp.errors import plural
from tokexp.formats import hf_rewrites, hf_stages
from tokexp.spec import SPACE, AddedToken, Spec
from tokexp.tokenizer import Tokenizer, TokenizerLike, encoder_of, load

_LEAD = "a"  # a word to stand before a term, so that it is seen mid-sentence


def add_words(
    base: TokenizerLike,
    words: CorpusLike,
    *,
    split: str = "keep",
    protect: CorpusLike | None = None,
    runtime: str | None = None,
) -> Tokenizer:
    """Make each term one token. In BPE its merges run after the base's, so they cut no word apart.

    `words` is an iterable of `str` or a file. A term is added as typed and capitalised, with and without a
    space before it. One that the pre-tokenizer cuts, or that holds spaces, gets a token for each part.
    No id changes on the `protect` corpus. `.changes` gives each term's outcome and each new row.

    `split` and `runtime` are as in `extend`: "marks" makes one token of a word with combining marks, and
    "phrases" also of a term of several words.

        new = tokexp.add_words("example:llama3", ["metformin", "Ménière"])
    """
    split, base = checked_split(split, runtime), load(base)
    algorithm, terms = algorithm_for(base.spec, "add_words"), list(dict.fromkeys(read_words(words)))
    marked = Target(_scripts(term for term in terms if matching(r"\p{M}", term)))
    joined = _scripts(term for term in terms if " " in term)
    start = starting_point(base, split, runtime, read_protected(base, protect), marked, joined)
    spaces = filter(str.isspace, terms)
    dropped = [term for term in spaces if term not in base.decode(base.encode(_LEAD + term + _LEAD))]
    forms = {term: _forms(start.tok, term, split == "phrases") for term in terms if term not in dropped}
    wanted = dict.fromkeys(token for each in forms.values() for form in each for token in form)
    # These are one token without any merge, unless they stand inside a phrase.
    whole = start.spec.vocab if start.spec.ignore_merges and split != "phrases" else {}
    draft = algorithm.new_draft(start, wanted, True)
    refused = draft.build_all([token for token in wanted if token not in whole])
    spec = draft.finish()
    added = draft.added(spec, dict.fromkeys(wanted, "a form of a term"))

    outcomes, kept = {}, list(forms)
    before, after = _ids_in_sentence(encoder_of(base), kept), _ids_in_sentence(Encoder(spec), kept)
    for term, old, new in zip(kept, before, after, strict=True):
        action, reason = _outcome(old, new, spec.unk_id, forms[term], refused)
        token = term if spec.rules.marks_word_starts else spec.spell(term)
        outcomes[term] = Change(action, token, term, new[0] if action == "one token" else None, reason)
    for term in dropped:
        if refusal := _whitespace_refusal(spec, term, start.protected):
            outcomes[term] = Change("skipped", term, term, None, refusal)
        else:
            added.append(Change("added", term, term, len(spec.tokens), "matched before the normalizer runs"))
            outcomes[term] = Change("one token", term, term, len(spec.tokens), "the base dropped it")
            spec = _with_whitespace_token(spec, term)
    verify(spec, start.protected)

    warnings, notes = [], list(start.notes)
    if skipped := [term for term in terms if outcomes[term].action == "skipped"]:
        warnings.append(
            f"{len(skipped):,} of the {plural(len(terms), 'term')} could not be added, such as "
            f"{skipped[0][:60]!r}. .changes.table gives the reasons."
        )
    if several := [term for term in terms if outcomes[term].action == "several tokens"]:
        notes.append(
            f"Several tokens remain for {plural(len(several), 'term')}, such as {several[0][:60]!r}. That is "
            "the fewest possible, since no token can cross the pre-tokenizer's cuts or an added token. "
            'split="marks" removes the cuts at combining marks, and split="phrases" those at spaces.'
        )
    changes = Changes("add_words", (*map(outcomes.__getitem__, terms), *start.repairs, *added), tuple(notes))
    options = {"split": split, "runtime": runtime} if split != "keep" or runtime else {}
    arguments = {"words": describe(words), "terms": len(terms), **options}
    return finish_edit(base, spec, changes, warnings, protect, **arguments)


def _scripts(terms: Iterable[str]) -> tuple[str, ...]:
    """Every term counts, so the regex is widened even for a script with a single term."""
    letters = {letter for term in terms for letter in term}
    return tuple(sorted({*scripts_of(letters).values()} or target_scripts(letters)))


def _whitespace_refusal(spec: Spec, term: str, protected: Protected) -> str | None:
    if spec.sentencepiece is not None:
        return "the normalizer removes it, and only a tokenizer.json can match it first"
    return PROTECTED if any(term in text for texts, _ in protected for text in texts) else None


def _with_whitespace_token(spec: Spec, term: str) -> Spec:
    """The text after an added token starts a word, so the decoder must take back the space that it gets."""
    spaced = [f"{term} ", *[f" {term}"] * spec.rules.marks_word_starts]
    steps = hf_stages.steps(spec.pipeline.get("decoder"))
    steps += [{"type": "Fuse"}, *(hf_stages.replacement(term, String=text) for text in spaced)]
    token = AddedToken(len(spec.tokens), term, special=False)
    if spec.pipeline.get("decoder") and not spec.rules.byte_level:
        spec = hf_rewrites.with_stages(spec, decoder=hf_stages.sequence("decoder", steps))
    return replace(spec, tokens=(*spec.tokens, term), added=(*spec.added, token))


def _forms(tok: Tokenizer, term: str, joins_words: bool) -> list[list[str]]:
    """The tokens that each form of a term should become. The first form is the term as typed, mid-sentence.

    The tokenizer's own pipeline spells them. The bare form is the one after a bracket or a line break, and in
    scripts without spaces, so it drops the space that a dummy prefix or suffix gives a text.
    """
    spec = tok.spec
    word = f"[^{SPACE}]+{SPACE}?" if spec.space_ends_words else f"{SPACE}?[^{SPACE}]+"

    def pre_tokens(text: str) -> list[str]:
        pieces = encoder_of(tok).pre_tokens([text]).tolist() or [b""]
        return list(map(spec.rules.from_piece, pieces))

    if term.isspace():  # models rely on the ids that it has, if it is one token
        return [[spec.spell(term)] * (len(tok.encode(f"{_LEAD}{term}")) > len(tok.encode(_LEAD)) + 1)]
    texts = dict.fromkeys([term, term[:1].title() + term[1:]])
    if spec.rules.marks_word_starts:  # every piece starts a word, with or without a space before it
        return [list(filter(None, pre_tokens(text))) for text in texts]
    lead, space = "".join(pre_tokens(_LEAD)), spec.spell(" ")
    forms = []
    for text in texts:
        spaced, bare = pre_tokens(f"{_LEAD} {text}"), pre_tokens(text)
        spaced[0] = spaced[0].removeprefix(lead)
        bare[0] = bare[0].removeprefix(space)
        bare[-1] = bare[-1].removesuffix(space)
        forms += [spaced, bare]
    if joins_words:
        return [list(filter(None, form)) for form in forms]
    return [[token for piece in form for token in re.findall(word, piece)] for form in forms]


def _ids_in_sentence(encoder: Encoder, terms: list[str]) -> list[list[int]]:
    lead = len(encoder.encode(_LEAD))
    texts = [_LEAD + (term if term.isspace() else f" {term}") for term in terms]
    return [ids[lead:] for ids in encoder.encode_batch(texts)]


def _outcome(
    old: list[int], new: list[int], unknown: int | None, forms: list[list[str]], refused: Mapping[str, str]
) -> tuple[str, str]:
    """The action and reason for a term, from its ids mid-sentence and the tokens that were not built."""
    typed, *others = ([refused[token] for token in form if token in refused] for form in forms)
    if typed or not new or unknown in new:
        return "skipped", next(iter(typed), "it is still unknown" if new else "the normalizer removes it")
    but = next((f", but another form {reasons[0]}" for reasons in others if reasons), "")
    was = "it was unknown, and is " if unknown in old else ""
    if len(new) > 1:
        return "several tokens", f"{was}the fewest possible: one for each pre-token{but}"
    return "one token", ("it was one already" if len(old) == 1 and not was else f"{was}now one token") + but
