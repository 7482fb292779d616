"""When a rank takes part in a `plenary`, and for how long it waits there."""

import time

from codedla import _lateness
from codedla.pools.peers import table
from codedla.pools.peers.chair import Setting
from codedla.pools.peers.labour import Labour
from codedla.pools.peers.plenary import Plenary, Tables


def is_possible(setting: Setting) -> bool:
    """It is not if this rank has news that only a chair's minutes can carry."""
    member = setting.member
    news = member.faults or member.byes or setting.blamed or setting.terms.overflowing
    return setting.call.kind is not None and not news


def attend(plenary: Plenary, setting: Setting, labour: Labour, tables: Tables) -> bool:
    """Say whether the answer has been chosen without a chair."""
    member, usual = setting.member, setting.usual
    own, hold = time.monotonic() - setting.start, member.reply_seconds() / 4
    expected = min(max(own, usual.seconds), 2 * own)
    seconds = _lateness.due(expected, hold, member.crowded) - own, hold
    arguments = setting.call, setting.terms, labour.pieces, tables, setting.blamed
    if not plenary.attend(*arguments, seconds, labour.look):
        return False
    member.agreement.learn(setting.terms.number, plenary.answer)
    usual.note(time.monotonic() - setting.start)
    return True


def width(setting: Setting, labour: Labour) -> int:
    """Return the bytes of the row that this rank's pieces would have needed, or 0 for none."""
    most = setting.member.plenaries.most_width
    if setting.call.kind is None or setting.terms.late or not most:
        return 0
    needed = table.width_for(labour.pieces)
    return needed if needed <= most else 0
