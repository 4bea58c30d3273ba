import io

import matplotlib
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

from tokexp import TokexpError
from tokexp.util import plots

NAMES = ["$x$", r"$\broken{$", "_hidden", "<b>"]
PLOTS = {
    "bars": lambda **ax: plots.bars(dict.fromkeys(NAMES, 2.0), label=NAMES[1], **ax),
    "curves": lambda **ax: plots.curves(dict.fromkeys(NAMES, ([1, 2], [3, 4])), xlabel=NAMES[1], **ax),
    "forest": lambda **ax: plots.forest({name: {name: (0.2, 0.1, 0.3)} for name in NAMES}, **ax),
    "distributions": lambda **ax: plots.distributions({name: [0.1, 0.2] for name in NAMES}, **ax),
}


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("plot", PLOTS.values(), ids=PLOTS)
def test_every_name_is_drawn_as_typed_on_the_given_axes(plot):
    figure, ax = pyplot.subplots()
    settings = dict(matplotlib.rcParams)
    assert plot(ax=ax) is ax
    figure.savefig(io.BytesIO(), dpi=30)  # mathtext would fail on the broken formula
    labels = [text for text in figure.findobj(Text) if text.get_text() in NAMES]
    assert {text.get_text() for text in labels} == set(NAMES)
    assert not any(text.get_parse_math() for text in labels)
    assert dict(matplotlib.rcParams) == settings


@pytest.mark.parametrize("name", ["curves", "forest", "distributions"])
def test_series_differ_without_their_colours(name):
    handles = PLOTS[name]().get_legend().legend_handles
    assert len({(line.get_marker(), line.get_linestyle()) for line in handles}) == len(NAMES)


def test_a_figure_is_opaque_even_where_the_notebook_would_make_it_transparent():
    with matplotlib.rc_context({"figure.facecolor": (1, 1, 1, 0)}):
        assert PLOTS["bars"]().figure.get_facecolor() == (1, 1, 1, 1)


def test_bars_take_a_series_and_leave_a_missing_value_unlabelled():
    ax = plots.bars(pd.Series({"a": 0.25, "b": None}), number_format="{:.0%}")
    assert [text.get_text() for text in ax.texts] == ["25%", ""]


def test_the_budget_curve_draws_its_band():
    table = {"n_tokens": [0, 10], "saving": [0, 0.2], "saving_low": [0, 0.1], "saving_high": [0, 0.3]}
    ax = plots.budget_curves({"": pd.DataFrame(table)})
    assert ax.lines[0].get_xydata().tolist() == [[0, 0], [10, 0.2]]
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == 0.3


def test_bad_arguments():
    for values in ([1, 2], {"a": "x"}):
        with pytest.raises(TokexpError, match="values must be a dict"):
            plots.bars(values)
    for series in ({}, {"a": [1, 2]}, {"a": ([1, 2], [3])}):
        with pytest.raises(TokexpError, match="series must be a dict"):
            plots.curves(series)
    with pytest.raises(TokexpError, match="one matplotlib Axes"):
        plots.bars({"a": 1}, ax=pyplot.subplots(2)[1])


def test_names_on_the_x_axis_are_not_mathtext():
    ax = plots.curves({"cost": ([r"$\bad{$", "$1 to $2"], [1, 2])})
    ax.figure.canvas.draw()
    assert [(each.get_text(), each.get_parse_math()) for each in ax.get_xticklabels()] == [
        (r"$\bad{$", False),
        ("$1 to $2", False),
    ]
