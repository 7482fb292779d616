"""What the ranks of a team say to each other, beside the messages of `agreement`.

A round with a chair, and one whose large sum the ranks add up among themselves::

    rank            chair                 rank            chair          adders
    Pieces HELD --->                      Pieces (forms) --->
                <--- Accept + answer                     <--- Plan
    Vote        --->                      Slices ----------------------->
                <--- Chosen (if s > 1)           <----------------------- Subtotal
                                          Vote           --->
                                                         <--- Chosen
"""

import enum
from typing import Any, NamedTuple

from codedla.pools.peers import agreement
from codedla.pools.wire.payloads import Payload


class Stage(enum.IntEnum):
    OWN = 0  # at work on its own share
    HELD = 1  # that is done
    DONE = 2  # and so are the pieces that were wanted


class Kind(enum.IntEnum):
    VALUE = 0
    SLICES = 1
    ERROR = 2


class Minutes(NamedTuple):
    """What every rank learns with a round's answer."""

    kind: int
    signature: tuple[Any, ...]  # of the call
    author: int
    chair: int  # of the next round
    spare: int  # how many ranks the next round must be able to do without
    late: tuple[int, ...] = ()
    behind: dict[int, int] = {}  # noqa: RUF012  # by rank: the first answer that it may lack
    cut: tuple[int, ...] = ()  # those who must skip steps, since history is full
    used: bytes = b""  # how many of each rank's pieces were of use
    wrong: tuple[int, ...] = ()
    helped: bool = False  # redundant work was asked for
    paces: tuple[list[tuple[float, float, bool]], float] | None = None  # for `Recorder.add`
    widths: tuple[int, ...] = ()  # of the rows that the latest unbroken calm rounds would need


class Answer(NamedTuple):
    minutes: Minutes
    payload: Payload


class Pieces(NamedTuple):
    """The payload lists a value for each piece, unless ``forms`` stand in for those."""

    round: int
    ballot: int
    signature: tuple[Any, ...]
    stage: int
    pieces: list[int]
    forms: list[Any] | None
    whole: bool  # it follows a Resend
    work: float  # how much of its own share is done, in shares of 1/n of the job
    seconds: float  # that this took
    overflowing: tuple[int, ...]  # ranks for which the sender's history is full
    width: int  # that its own share would need in a plenary round, or 0 if it cannot be in one


class Wanted(NamedTuple):
    round: int
    ballot: int
    pieces: list[int]


class Resend(NamedTuple):
    """The pieces differ in form, so the chair needs their values."""

    round: int
    ballot: int


class Plan(NamedTuple):
    """It comes with an `allreduce.Division`, and the minutes of the answer that it leads to."""

    round: int
    ballot: int


class Slices(NamedTuple):
    round: int
    ballot: int
    pieces: list[int]


class Subtotal(NamedTuple):
    round: int
    ballot: int
    overflowed: bool


class Ask(NamedTuple):
    """For the answers from this round on. `Past` or `Status` replies."""

    round: int


class Past(NamedTuple):
    round: int


class Ping(NamedTuple):
    round: int


class Status(NamedTuple):
    round: int
    awaited: list[int] | None  # None if the sender is not in the chair in that round


class Receipt(NamedTuple):
    pass


class Fault(NamedTuple):
    round: int
    error: bytes


class Letter(NamedTuple):
    round: int


class Borrow(NamedTuple):
    loan: int
    place: int


class Lent(NamedTuple):
    loan: int
    place: int
    failure: str


class Rejoin(NamedTuple):
    """The sender was cut off, and has reached the start of a step."""

    era: int
    round: int
    wants_state: bool


class Offer(NamedTuple):
    """The round at which the sender's copy of the state was taken, or -1 if it has none."""

    asked: int  # the round of the Rejoin
    round: int


class Bye(NamedTuple):
    round: int  # the first that the sender takes no part in
    error: bytes  # why, unless it simply closed the team
    plenaries: tuple[int, int]  # see `Plenaries.latest`


class Last(NamedTuple):
    """The sender has every rank's Bye, and will say no more."""


class Exiting(NamedTuple):
    status: int


class Abort(NamedTuple):
    """The sender is about to end the job, in which some rank stays silent."""


ALL = (
    *agreement.MESSAGES,
    *(Pieces, Wanted, Resend, Plan, Slices, Subtotal, Ask, Past, Ping, Status, Receipt, Fault),
    *(Letter, Borrow, Lent, Rejoin, Offer, Bye, Last, Exiting, Abort),
)
