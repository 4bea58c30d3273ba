"""Views for notebooks, each of which also prints as plain text, and plots in tokexp's style."""

from tokexp.display.earlier import keep_earlier
from tokexp.display.notebook import show_warnings, source
from tokexp.display.timing import speeds
from tokexp.display.views import View, merge_tree, say, table, tokens
from tokexp.display.widgets import budget_slider, merge_stepper
from tokexp.util.plots import bars, curves

__all__ = [
    "View",
    "bars",
    "budget_slider",
    "curves",
    "keep_earlier",
    "merge_stepper",
    "merge_tree",
    "say",
    "show_warnings",
    "source",
    "speeds",
    "table",
    "tokens",
]
