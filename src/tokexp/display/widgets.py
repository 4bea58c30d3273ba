"""Controls for a live notebook. Where nobody can move them, as under papermill, each is a plain view."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from importlib.util import find_spec
from itertools import chain
from typing import TYPE_CHECKING

from tokexp.analysis.budget import budget_curve
from tokexp.corpus import CorpusLike
from tokexp.display.views import View, say, tokens
from tokexp.editing.extend import with_budget
from tokexp.editing.training.history import History, truncated
from tokexp.encoding.trace import Row, Trace, as_html, as_text, rows_of
from tokexp.errors import TokexpError, plural
from tokexp.tokenizer import Tokenizer, TokenizerLike, load
from tokexp.util import html
from tokexp.util.progress import is_attended

if TYPE_CHECKING:
    from ipywidgets import Widget

MAX_STEPPED_CHARS = 200


@dataclass(frozen=True, repr=False)
class Control(View):
    """A view that also has a widget. A saved page that cannot show the widget shows the view."""

    widget: Callable[[], "Widget"]

    def _repr_mimebundle_(self, **options: object) -> dict[str, object]:
        if not is_attended() or find_spec("ipywidgets") is None:
            return {}
        return {**self.widget()._repr_mimebundle_(), "text/plain": self.text, "text/html": self.html}


def merge_stepper(tok: TokenizerLike, text: str) -> Control:
    """A box to type a text in, and a slider that steps through its merges. Its plain view has every step."""
    tok = load(tok)
    rows = _whole_text_rows(tok, text)
    return Control("\n".join(map(as_text, rows)), as_html(rows), partial(_stepper, tok, text))


def _whole_text_rows(tok: Tokenizer, text: str) -> list[Row]:
    if not tok.spec.rules.has_merges:
        raise TokexpError(f"A {tok.spec.rules.label} model has no merges. Use tok.trace(text).")
    if not isinstance(text, str) or len(text) > MAX_STEPPED_CHARS:
        raise TokexpError(f"text must be a str of at most {MAX_STEPPED_CHARS} characters, not {text!r:.60}.")
    return list(_in_order_of_priority(tok.trace(text)))


def _in_order_of_priority(trace: Trace) -> Iterator[Row]:
    """The whole text after each merge. The pieces are independent, so the best merge of any may go next."""
    pieces = [list(rows_of(piece)) for piece in trace.pieces]
    done = [0] * len(pieces)

    def joined(name: str, detail: str, rows: list[Row], latest: int = -1) -> Row:
        symbols, ids = chain(*(row.symbols for row in rows)), chain(*(row.ids for row in rows))
        return Row(name, detail, tuple(symbols), tuple(ids), latest)

    yield joined("start", "", [rows[0] for rows in pieces])
    for number in range(1, len(trace.steps) + 1):
        _, at = min(
            (piece.steps[done[at]].priority, at)
            for at, piece in enumerate(trace.pieces)
            if done[at] < len(piece.steps)
        )
        done[at] += 1
        now = [rows[step] for rows, step in zip(pieces, done, strict=True)]
        before = sum(len(row.symbols) for row in now[:at])
        yield joined(f"merge {number}", now[at].detail, now, before + now[at].latest)
    yield joined("ids", ", ".join(map(str, trace.ids)), [rows[-1] for rows in pieces])


def _stepper(tok: Tokenizer, text: str) -> "Widget":
    import ipywidgets

    box = ipywidgets.Text(text, description="text", layout={"width": "40em", "max_width": "95%"})
    slider, shown = ipywidgets.IntSlider(description="step", layout=box.layout), ipywidgets.HTML()

    def draw(change: object = None) -> None:
        try:
            rows = _whole_text_rows(tok, box.value)
        except TokexpError as error:  # a widget's handler has no cell to raise it in
            shown.value = html.paragraph(str(error))
            return
        slider.max = len(rows) - 1
        shown.value = as_html(rows[max(slider.value - 1, 0) : slider.value + 1])

    box.observe(draw, "value")
    slider.observe(draw, "value")
    draw()
    return ipywidgets.VBox([box, slider, shown])


def budget_slider(tok: TokenizerLike, corpus: CorpusLike, text: str) -> Control:
    """A slider over the budgets of a run of `extend`: the tokens of `text`, and the saving on `corpus`.

    Its plain view has `text` under every other budget.
    """
    tok = load(tok)
    curve = budget_curve(tok, corpus).table.set_index("n_tokens")
    sizes = curve.index[1:].tolist()
    base = Tokenizer(truncated(tok.spec, History.read(tok), 0))

    @lru_cache(maxsize=len(sizes))
    def at(size: int) -> str:
        saving, rare = curve["saving"][size], curve["rare"][size]
        verdict = say(f"With {plural(size, 'new token')}, {rare:,} of them rare, the saving is {saving:.1%}.")
        return tokens({"base": base, f"{size:,} new": with_budget(tok, size)}, text).html + verdict.html

    some = {f"{size:,} new": with_budget(tok, size) for size in sizes[::-2][::-1]}
    plain = tokens({"base": base, **some}, text)
    return Control(plain.text, plain.html, partial(_slider, sizes, at))


def _slider(sizes: list[int], markup: Callable[[int], str]) -> "Widget":
    import ipywidgets

    slider = ipywidgets.SelectionSlider(options=sizes, description="budget", continuous_update=False)
    shown = ipywidgets.HTML(markup(slider.value))
    slider.observe(lambda change: setattr(shown, "value", markup(change.new)), "value")
    return ipywidgets.VBox([slider, shown])
