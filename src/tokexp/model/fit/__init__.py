"""Learning a model's new rows from text, while everything else in the model stays frozen.

    sample.py    chooses the passages to read
    states.py    reads them, and keeps what the head would see
    head.py      fits the new output rows to those states; alone, this is `init="fit"`
    inputs.py    teaches the new input rows to leave the states that their pieces would
    openings.py  keeps the new input rows fit to be a text's first token
    restraint.py keeps tied rows out of the old language
    distill.py   runs all of these in turn, which is `init="distill"`

`reader.py` runs the model with trial input rows, and `descent.py` holds what both kinds of row are built
and moved with. Only `sample.py` imports without torch.
"""
