"""The numba engine. It gives the ids of `reference.bpe`, a few hundred times sooner.

A batch of texts takes five steps:

1. `backend` cuts each text into segments, and packs about half a million characters of them into a block.
   `threads` shares the blocks out, and `engine` runs the rest on each, once `utf8_kernel` has made it bytes.
2. `split_kernel` finds the cuts between pieces, as the tokenizer's regex would. It settles 64 bytes at
   once where it can, and leaves the hard pieces to `match_kernel`.
3. `cache_kernel` looks each piece up. Most have been seen before, and go straight to step 5.
4. `start_kernel` turns each new piece into its first symbols, and `lane_kernel` merges those.
5. `cache_kernel.gather` copies each piece's ids to the output.

Three kinds of text leave that path. One short text skips the cache (`short_texts`), a piece of more than 16
KB is merged a window at a time (`long_pieces`), and a phrase is cached word by word (`phrases`).

The words used here:

- A *segment* is normalized text between two added tokens. A *block* is many segments, end to end, as UTF-8.
- A *piece* is a pre-token: a stretch that no merge may leave. A *cut* is the byte offset between two pieces.
- A *symbol* is an id that may still merge. At first each byte or character is one.
- `offsets` say where each segment or piece starts among the bytes, and `id_offsets` among the ids. For the
  pieces `a`, ` cat` and `!`, the offsets are [0, 1, 5, 6]. If ` cat` takes two ids, the id offsets are
  [0, 1, 3, 4].
- A *lane* holds one short piece while 256 of them merge in step.
- A *twin* is the plain Python that a kernel's tests hold it to.

Many kernels make several passes over a batch where one loop would read better. A processor may hold a load
back until it knows the address of every earlier store, so a loop that stores at an address that it has just
looked up runs one item at a time. In separate passes the items' waits overlap.

Files that end in `_kernel` are jitted and check no bounds. The others check their input and build the
arrays: `tables` those of the model, and `splitter` those of the regex.
"""
