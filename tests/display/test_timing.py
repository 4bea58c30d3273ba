import pytest

from tokexp import display, examples


@pytest.mark.parametrize("source", [examples.toy([("a", "a"), ("aa", "b")]), "example:mistral"])
def test_speeds_runs_the_kernel_on_every_piece(source):
    found = display.speeds(source, ["aab aab", "a" * 31, "鬱"])
    is_toy = not isinstance(source, str)
    assert (found.agreeing, found.pieces, found.long) == ((4, 4, 1) if is_toy else (3, 3, None))
    assert found.table["mb_per_second"].tolist() == pytest.approx(41e-6 / found.table["seconds"])
