import io

from tokexp.util import progress


def test_a_bar_stops_at_its_total(monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE")
    with progress.progress("Learning", " tokens", total=5, file=io.StringIO()) as bar:
        bar.update(7)
        assert "100%" in str(bar) and "5/5" in str(bar)
