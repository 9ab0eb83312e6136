"""Eager operations spread over a GPU's streams, so that those which share no memory overlap.

A step is mostly small operations, each of which leaves the GPU nearly idle. Captured in this way,
they form a graph with branches in the place of one chain.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_BYTES_OF_A_LAUNCH = 4e6  # An operation takes as long as moving these and its own.

_Blocks = dict[int, torch.UntypedStorage]


class Task(NamedTuple):
    """An operation's place: its number, its lane, and about when it ends."""

    number: int
    lane: int
    end: float


@dataclass
class Schedule:
    """A list schedule of operations on lanes, each of which runs its own in order."""

    lanes: int
    _count: int = 0
    _tails: dict[int, Task] = field(default_factory=dict)
    _writer: dict[int, Task] = field(default_factory=dict)
    _readers: dict[int, list[Task]] = field(default_factory=dict)

    def place(self, reads: set[int], writes: set[int]) -> tuple[int, list[Task]]:
        """The lane for an operation on these blocks of memory, and the tasks it must follow."""
        before = [self._writer[x] for x in reads | writes if x in self._writer]
        before += [task for x in writes for task in self._readers.get(x, ())]
        ready = max((task.end for task in before), default=0.0)

        def cost(lane: int) -> tuple[float, bool, float]:
            tail = self._tails.get(lane)
            free = tail.end if tail else 0.0
            return max(free, ready), tail not in before, -free

        last_of_each = {task.lane: task for task in sorted(before)}
        return min(range(self.lanes), key=cost), list(last_of_each.values())

    def add(
        self, lane: int, after: Sequence[Task], reads: set[int], writes: set[int], length: float
    ) -> Task:
        start = max((x.end for x in (*after, self._tails.get(lane)) if x), default=0.0)
        self._tails[lane] = task = Task(self._count, lane, start + length)
        self._count += 1
        for block in reads:
            self._readers.setdefault(block, []).append(task)
        for block in writes:
            self._writer[block], self._readers[block] = task, []
        return task


class Branches(TorchDispatchMode):
    """A context that runs each operation on one of `streams`, after those that it depends on.

    All start after the current stream's work so far, and it goes on after theirs. An operation
    must declare what it changes, as torch's own do. `borrowed` is the memory that they used and
    did not make, which a graph of them needs to stay.
    """

    def __init__(self, streams: Sequence[torch.cuda.Stream]) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._streams, self._schedule = streams, Schedule(len(streams))
        self._events: list[torch.cuda.Event] = []
        self._homes: dict[int, int] = {}  # The lane that allocated each block.
        self._kept: list[torch.UntypedStorage] = []
        self.borrowed: _Blocks = {}

    def __enter__(self) -> Self:
        for stream in self._streams:
            stream.wait_stream(torch.cuda.current_stream())
        return super().__enter__()  # type: ignore[no-untyped-call]

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        for stream in self._streams:
            torch.cuda.current_stream().wait_stream(stream)
        self._kept.clear()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.is_view:
            return func(*args, **kwargs)
        given, changed = _blocks((args, kwargs)), _blocks(list(_changed(func, args, kwargs)))
        lane, before = self._schedule.place(set(given), set(changed))
        stream = self._streams[lane]
        for task in before:
            if task.lane != lane:
                stream.wait_event(self._events[task.number])
        with torch.cuda.stream(stream):
            result = func(*args, **kwargs)
        self._events.append(stream.record_event())

        made = {block: x for block, x in _blocks(result).items() if block not in given}
        self._homes |= dict.fromkeys(made, lane)
        self.borrowed |= {block: x for block, x in given.items() if block not in self._homes}
        # The allocator would hand a freed block on within its stream, while another still used it.
        self._kept += (x for block, x in given.items() if self._homes.get(block) != lane)
        length = _BYTES_OF_A_LAUNCH + sum(x.nbytes() for x in (given | made).values())
        self._schedule.add(lane, before, set(given), {*changed, *made}, length)
        return result


def _blocks(values: object) -> _Blocks:
    """The memory of the tensors among the values, by its address."""
    storages = (x.untyped_storage() for x in tree_leaves(values) if isinstance(x, Tensor))
    return {storage.data_ptr(): storage for storage in storages}


def _changed(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Iterator[Any]:
    for place, argument in enumerate(func._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            yield args[place] if place < len(args) else kwargs.get(argument.name)
