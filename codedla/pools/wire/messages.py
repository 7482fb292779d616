"""What the root and its workers say to each other, whatever carries it.

The root is rank 0, and worker w is rank w + 1. A message is one of the tuples below, with or
without a payload. ::

    worker                                root
    Hello          ------------------->
                   <-------------------   Welcome
                   <-------------------   Store + update       (set-up, or only drops)
    Reply DONE     ------------------->
                   <-------------------   Task + request       (a round)
    Reply OWN ...  ------------------->                        pieces of its own share
    Reply HELD     ------------------->                        that share is done
                   <-------------------   More                 someone is late: go on
    Reply EXTRA .. ------------------->                        redundant pieces
    Reply DONE     ------------------->
                   <-------------------   End                  at any time: the round is over
                   <-------------------   Stop                 urgent
    Bye            ------------------->
                   <-------------------   Release

Store and Task are *orders*. Each has a serial number, and any Reply or Failure with that number
acknowledges it. A worker has at most one unacknowledged order, and More and End come at most
once for each. So what piles up for a frozen worker is bounded, and when it wakes it gets only
the newest task. A new order ends the work on the one before. Failure stands for Reply DONE.

A round like an earlier one can be *planned*, and then needs no pickles: see ``channels``. ::

                   <-------------------   Channel              once, before its first use
                   <-------------------   Repeat + order       stands for Task
    Share + share  ------------------->                        stands for all up to Reply HELD

Each Repeat gets exactly one Share, before anything else, and that acknowledges it. It is empty if
the work failed, was cut short, or gave values of other forms than planned. From then on the round
goes as any other.

Surround may come just before an order or a Repeat, and gets no answer but perhaps a Notice.

Where each call is a process of its own, the link reports one that was lost as Erased.

During a task, workers may send each other Mail, which can arrive before the receiver's own Task,
and may ask for a Receipt. Where a link joins only the root to its workers, the root passes both on.

*Errands* are single calls that run beside all this, and their messages end no work. ::

                   <-------------------   Parcel + errands     only to a worker that has none
    Outcomes       ------------------->                        after 20 ms: the done and unstarted
    Outcomes done  ------------------->                        the rest
                   <-------------------   Parcel               empty, one at a time: are you there?
    Outcomes       ------------------->

Messages between two ranks arrive in order, except that an urgent one may overtake. Leaving and
Finish follow only if some worker never said Bye: see ``mpi.exit``.
"""

import enum
from typing import Any, NamedTuple

from codedla.pools.hosts import Place
from codedla.pools.surroundings import Changes
from codedla.pools.wire.channels import ArrayForm, Form

ROOT = 0


class Stage(enum.IntEnum):
    OWN = 0
    HELD = 1
    EXTRA = 2
    DONE = 3


class Hello(NamedTuple):
    place: Place


class Welcome(NamedTuple):
    worker: int
    threads: int
    own_core: bool  # no other rank needs it


class Surround(NamedTuple):
    changes: Changes


class Notice(NamedTuple):
    """A warning for the root to log, after the worker's name."""

    text: str


class Store(NamedTuple):
    """Free the blocks in ``drops``; then replace block ``key``, if any, by ``update(block)``."""

    serial: int
    drops: list[int]
    key: int | None


class Task(NamedTuple):
    serial: int
    drops: list[int]
    key: int | None  # with none, the request is itself the block
    pace: float | None  # emulated seconds for a 1/n share
    gather: float  # for how many seconds finished pieces may wait, to share a message


class Channel(NamedTuple):
    """How to read the Repeats of this key and number, and what to answer."""

    key: int
    number: int
    order_bytes: int
    request: ArrayForm
    wanted: list[int]  # redundant pieces to do after its own
    values: dict[int, Form]  # by piece, in the order of work
    pace_at: int | None  # where in the order its pace is, if that is emulated
    gather: float


class Repeat(NamedTuple):
    pass


class Share(NamedTuple):
    pass


class More(NamedTuple):
    serial: int
    wanted: list[int]


class End(NamedTuple):
    serial: int


class Reply(NamedTuple):
    """The payload lists a value for each piece."""

    serial: int
    stage: int
    pieces: list[int]
    overruns: int  # how many of them took longer than their emulated time
    work: float  # how much of its own share is done, in shares of 1/n of the job
    mailed: int = 0  # bytes sent to other workers since its last reply


class Mail(NamedTuple):
    serial: int
    to: int  # a worker
    receipt_to: int | None


class Receipt(NamedTuple):
    to: int
    sender: int


class Parcel(NamedTuple):
    """The payload lists errands, each a function and its arguments."""

    changes: Changes | None  # of the surroundings
    pace: float  # emulated seconds for each


class Outcomes(NamedTuple):
    """The payload lists, for some errands, the place in the parcel, the seconds and the value."""

    returned: list[int]  # the places of those that it will never start
    done: bool  # it has no more of that parcel


class Erased(NamedTuple):
    """No more will come for this task, but the worker can take the next."""

    serial: int
    cause: str


class Failure(NamedTuple):
    serial: int
    summary: str
    traceback: str


class Stop(NamedTuple):
    pass


class Bye(NamedTuple):
    pass


class Release(NamedTuple):
    clean: bool  # everyone said Bye, so nothing is in flight
    outcome: bytes = b""  # of ``main``, if all ranks are to have it


class Leaving(NamedTuple):
    pass


class Finish(NamedTuple):
    abort: bool


class Death(NamedTuple):
    """A link reports it when the other end is gone. A worker that cannot go on sends it."""

    cause: str
    crashed: bool = False  # by its own doing, and so no straggler


class Word(NamedTuple):
    """Any message between the ranks of a team. See `peers.courier`."""

    passed: int
    received: int
    weight: int
    kind: int
    fields: tuple[Any, ...]
    minutes: tuple[Any, ...]


_MESSAGES = (
    Word,
    Hello,
    Welcome,
    Store,
    Task,
    More,
    End,
    Reply,
    Failure,
    Stop,
    Bye,
    Release,
    Leaving,
    Finish,
    Death,
    Mail,
    Receipt,
    Channel,
    Repeat,
    Share,
    Surround,
    Notice,
    Parcel,
    Outcomes,
)
_NUMBERS = {kind: number for number, kind in enumerate(_MESSAGES)}


def flatten(message: Any) -> tuple[int, tuple[Any, ...]]:
    """Return a message as built-in values, which pickle several times faster than a class."""
    return _NUMBERS[type(message)], tuple(message)


def inflate(flat: tuple[int, tuple[Any, ...]]) -> Any:
    return tuple.__new__(_MESSAGES[flat[0]], flat[1])
