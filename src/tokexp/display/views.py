"""Tokens side by side, merge trees, tables and computed sentences."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import pandas as pd

from tokexp.analysis.compare import new_ids
from tokexp.encoding import reference, stages
from tokexp.encoding.fast.backend import runs_on_kernel
from tokexp.encoding.patterns import without_prefix_stage
from tokexp.errors import TokexpError, plural
from tokexp.spec import Spec
from tokexp.tokenizer import Tokenizer, TokenizerLike, load
from tokexp.util import html
from tokexp.util.html import readable

MAX_TREE_CHARS = 200
Tokenizers: TypeAlias = "TokenizerLike | Sequence[TokenizerLike] | Mapping[str, TokenizerLike]"


@dataclass(frozen=True, repr=False)
class View:
    """One thing to look at: `html` in a notebook, `text` anywhere else."""

    text: str
    html: str

    def __repr__(self) -> str:
        return self.text

    def _repr_html_(self) -> str:
        return self.html


def say(text: str) -> View:
    """A computed conclusion as a paragraph. The text is never read as HTML, Markdown or mathematics."""
    return View(str(text), html.aside(str(text), "#56b4e9"))


def table(frame: pd.DataFrame, formats: Mapping[str, str] | None = None) -> View:
    """The top of a DataFrame with its cells as plain text, and the spaces around a token made visible.

    `formats` gives columns a template, as in `{"saving": "{:.1%}"}`. Missing values stay blank.
    """
    if not isinstance(frame, pd.DataFrame):
        raise TokexpError(f"frame must be a DataFrame, such as a result's .table, not {frame!r:.60}.")
    only_counts_rows = frame.index.name is None and pd.api.types.is_integer_dtype(frame.index)
    shown = frame.reset_index(drop=only_counts_rows, allow_duplicates=True)
    if frame.index.names == [None] and not only_counts_rows:
        shown.columns = pd.Index(["", *frame.columns])
    for column, form in (formats or {}).items():
        try:
            shown[column] = shown[column].astype(object).map(form.format, na_action="ignore")
        except (LookupError, AttributeError, TypeError, ValueError):
            raise TokexpError(
                f"formats cannot apply {form!r} to {column!r}. Give one of the columns, "
                f"{list(shown.columns)}, a template that suits it, such as '{{:.1%}}' for numbers."
            ) from None
    text = shown.head(html.MAX_ROWS).astype(object).map(html.cell_text).to_string(index=False)
    return View(text, html.block(html.frame(shown)))


def tokens(tokenizers: Tokenizers, text: str, *, allow_special: bool = False) -> View:
    """A text's tokens under one tokenizer, or under each of a list or a dict. Hovering shows the ids.

    Orange, underlined tokens are new: the first tokenizer lacks them, or, in its own row, its last edit
    added them.
    """
    named = _named(tokenizers)
    if not named:
        raise TokexpError("tokenizers is empty. Give a tokenizer, a list of them, or a dict of them by name.")
    first = next(iter(named.values()))
    lines, rows = [], {}
    for name, tok in named.items():
        ids = tok.encode(text, allow_special=allow_special)
        new = _last_added(tok) if tok is first else set(new_ids(tok.spec, first.spec).tolist())
        pieces = list(map(tok.token_bytes, ids))
        n_new = sum(token_id in new for token_id in ids)
        count = plural(len(ids), "token") + (f", {n_new:,} new" if n_new else "")
        lines.append(f"{name} ({count}): {'|'.join(map(readable, pieces[: html.MAX_TOKENS]))}")
        rows[name] = (count, html.token_spans(pieces, ids, new))
    return View("\n".join(lines), html.labelled_rows(rows))


def _named(tokenizers: Tokenizers) -> dict[str, Tokenizer]:
    if isinstance(tokenizers, Mapping):
        return {str(name): load(source) for name, source in tokenizers.items()}
    if not isinstance(tokenizers, list | tuple):
        only = load(tokenizers)
        return {only.spec.name: only}
    loaded = list(map(load, tokenizers))
    # An edit keeps its base's name, so the edits, or else the place in the list, tell them apart.
    names = [" + ".join([tok.spec.name, *(step["edit"] for step in tok.recipe)]) for tok in loaded]
    if len(set(names)) < len(names):
        names = [f"{number}. {name}" for number, name in enumerate(names, 1)]
    return dict(zip(names, loaded, strict=True))


def _last_added(tok: Tokenizer) -> set[int]:
    return {row.id for row in tok.changes.rows if row.action == "added" and row.id is not None}


def merge_tree(tok: TokenizerLike, word: str, *, base: "TokenizerLike | None" = None) -> View:
    """How merges build `word`: its tokens on top, and under each the pair that it was joined from.

    Numbers give the order of the merges. Tokens that `base` lacks are marked; without `base`, those that the
    last edit added. In mid-sentence a word starts with a space.
    """
    tok = load(tok)
    spec = tok.spec
    if not runs_on_kernel(without_prefix_stage(spec)):
        why = (
            "only `tokenizers` can run them"
            if spec.rules.has_merges
            else f"a {spec.rules.label} model has none"
        )
        raise TokexpError(f"Cannot show the merges of {spec.name}: {why}. Use display.tokens.")
    if not isinstance(word, str) or len(word) > MAX_TREE_CHARS:
        raise TokexpError(f"word must be a str of at most {MAX_TREE_CHARS} characters, not {word!r:.60}.")
    new = _last_added(tok) if base is None else set(new_ids(spec, load(base).spec).tolist())
    pieces = stages.pre_tokenize(spec, word)
    trees = [tree for piece in pieces for tree in _trees(spec, piece, new)]
    notes = [
        f"ignore_merges looks {spec.token_text(whole)!r} up whole, as id {whole}: merges never reach it."
        for piece in pieces
        if (whole := reference.whole_token(spec, piece)) is not None and reference.bpe(spec, piece) != [whole]
    ]
    if not notes and (ids := tok.encode(word)) != [at for each in pieces for at in reference.bpe(spec, each)]:
        notes.append(f"An added token is matched before any merge, so the word's ids are {ids}.")
    forest = html.forest([tree.html for tree in trees])
    return View(
        "\n".join([" | ".join(tree.text for tree in trees), *notes]),
        html.block(html.scrolling(forest, word) + "".join(map(html.paragraph, notes))),
    )


def _trees(spec: Spec, piece: str, new: set[int]) -> list[View]:
    def chip(symbol: str) -> View:
        # Only SentencePiece merges characters that are not tokens; those left over fall back afterwards.
        token_id = spec.vocab.get(symbol)
        data = symbol.encode() if token_id is None else spec.token_bytes(token_id)
        return View(readable(data).replace(" ", "␣"), html.chip(data, token_id, token_id in new))

    symbols = reference.first_symbols(spec, piece)
    trees = list(map(chip, symbols))
    for turn, (at, _, after) in enumerate(reference.merge_steps(spec, symbols), 1):
        left, right = trees[at : at + 2]
        markup = html.branch(chip(after[at]).html, str(turn), [left.html, right.html])
        trees[at : at + 2] = [View(f"({left.text} {right.text})", markup)]
        symbols = after
    for at, symbol in enumerate(symbols):
        parts = [chip(spec.tokens[each] or "") for each in reference.final_ids(spec, (symbol,))]
        if symbol not in spec.vocab or len(parts) > 1:
            markup = html.branch(trees[at].html, "falls back to", [part.html for part in parts])
            trees[at] = View(" | ".join(part.text for part in parts), markup)
    return trees
