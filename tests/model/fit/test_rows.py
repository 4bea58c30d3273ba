"""The rows' starts and shapes, on tables small enough to work by hand."""

from tiny_models import base, extended, torch

from tokexp.model.fit import rows


def table():
    return torch.randn(len(base()), 8, generator=torch.Generator().manual_seed(0)) + 1


def test_an_input_row_starts_as_long_as_an_old_one_and_from_the_pieces_that_hold_letters():
    old, (space, a, b) = table(), (base().encode(text)[0] for text in " ab")
    spellings = {268: [space, a], 269: [a, b], 270: [b], 271: []}
    spaced, word, kept, unknown = rows.input_rows(old, base(), extended(), spellings)() - old.mean(0)
    centred = old - old.mean(0)
    usual = centred.norm(dim=1).median()
    torch.testing.assert_close(spaced, usual * centred[a] / centred[a].norm())
    torch.testing.assert_close(word, usual * (centred[a] + centred[b]) / (centred[a] + centred[b]).norm())
    torch.testing.assert_close(kept, centred[b])
    torch.testing.assert_close(unknown, torch.zeros(8))


def test_a_tied_row_is_the_output_row_where_states_are_large_and_the_input_row_elsewhere():
    spellings = {268: [1, 2], 269: [3, 4], 270: [5, 6]}
    hidden = torch.randn(4_000, 8, generator=torch.Generator().manual_seed(1))
    hidden *= torch.tensor([100, 1, 1, 1, 1, 1, 1, 0.01])
    inputs = rows.input_rows(table(), base(), extended(), spellings)
    start = table()[1:7].view(3, 2, -1).mean(1)
    outputs = rows.output_rows(start, table(), extended(), spellings, hidden, len(hidden))
    tied, read, written = rows.TiedRows(inputs, outputs, hidden)(), inputs(), outputs()
    torch.testing.assert_close(tied.mean(0), read.mean(0))
    torch.testing.assert_close(tied[:, 0].diff(), written[:, 0].diff(), atol=0.01, rtol=0)
    torch.testing.assert_close(tied[:, -1], read[:, -1], atol=0.01, rtol=0)
