"""Working through a stream of documents a chunk at a time, on two threads or on any executor."""

import hashlib
import os
import pickle
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from tokexp.errors import TokexpError, whole_number

Shared = TypeVar("Shared")
Chunk = TypeVar("Chunk")
Result = TypeVar("Result")

# The size of a chunk wherever it changes no result. It is large enough to hide the cost of a Python call or
# of a trip to a worker, and small enough that a few chunks for each core fit in memory.
CHUNK_CHARACTERS = 1 << 20

_THREADS = 2  # more would only wait for the one thread that reads the text and adds up their results
_KEPT = 2  # how many shared values a worker keeps
_received: dict[str, object] = {}  # on a worker: shared values by digest, oldest first
_receiving = threading.Lock()


def chunks(documents: Iterable[str], size: int = CHUNK_CHARACTERS) -> Iterator[list[str]]:
    """Lists of whole documents, each closed once it reaches `size` characters, counting one per line end."""
    chunk: list[str] = []
    filled = 0
    for document in documents:
        chunk.append(document)
        filled += len(document) + 1
        if filled >= size:
            yield chunk
            chunk, filled = [], 0
    if chunk:
        yield chunk


def map_chunks(
    function: Callable[[Shared, Chunk], Result],
    shared: Shared,
    chunks: Iterable[Chunk],
    executor: Executor | None = None,
    in_flight: int | None = None,
) -> Iterator[Result]:
    """`function(shared, chunk)` for each chunk, in order, with at most `in_flight` chunks under way.

    `function` must be importable and free of side effects, since a cluster may run a chunk twice. `shared`
    travels with the first `in_flight` chunks, and after that only when a worker turns out to lack it. Each
    worker unpickles it once, so what it caches lasts from chunk to chunk.
    """
    if not isinstance(executor, Executor | None):
        raise TokexpError(
            f"executor must be a concurrent.futures.Executor, not a {type(executor).__name__}. "
            "For Dask, pass client.get_executor()."
        )
    workers = _THREADS if executor is None else os.cpu_count() or 1
    window = 2 * workers if in_flight is None else whole_number("in_flight", in_flight)
    return _in_order(function, shared, chunks, executor, window)


def _in_order(
    function: Callable[[Shared, Chunk], Result],
    shared: Shared,
    chunks: Iterable[Chunk],
    given: Executor | None,
    window: int,
) -> Iterator[Result]:
    executor = ThreadPoolExecutor(_THREADS) if given is None else given
    same_process = isinstance(executor, ThreadPoolExecutor)
    packed = b"" if same_process else zlib.compress(pickle.dumps(shared), 1)
    digest = hashlib.sha256(packed).hexdigest()
    pending: deque[tuple[Chunk, Future[list[Result]]]] = deque()

    def submit(chunk: Chunk, with_shared: bool) -> Future[list[Result]]:
        try:
            if same_process:
                return executor.submit(lambda: [function(shared, chunk)])
            # Inside a partial, Dask does not search the documents for the names of its tasks.
            return executor.submit(partial(_run, function, digest, packed if with_shared else None, chunk))
        except RuntimeError as error:
            raise TokexpError(f"The executor takes no more work ({error}). Start a new one.") from error

    def oldest() -> Result:
        chunk, future = pending.popleft()
        return (future.result() or submit(chunk, with_shared=True).result())[0]

    try:
        for number, chunk in enumerate(chunks):
            pending.append((chunk, submit(chunk, with_shared=number < window)))
            if len(pending) == window:
                yield oldest()
        while pending:
            yield oldest()
    except BrokenExecutor as error:
        raise TokexpError(
            f"The executor lost a worker and cannot go on ({error}). Start a new one, or use Dask."
        ) from error
    finally:
        for _, future in pending:
            future.cancel()
        if given is None:
            executor.shutdown(wait=False)  # so that an interrupt takes effect at once


def _run(function: Callable[..., Result], digest: str, packed: bytes | None, chunk: object) -> list[Result]:
    """On a worker: the result in a list, or an empty list to ask for the shared value."""
    with _receiving:
        if digest not in _received:
            if packed is None:
                return []
            if len(_received) == _KEPT:
                del _received[next(iter(_received))]
            _received[digest] = pickle.loads(zlib.decompress(packed))  # made by `_in_order`, never a file
        shared = _received[digest]
    return [function(shared, chunk)]
