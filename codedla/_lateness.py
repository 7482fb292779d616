"""When a share is late, so that redundant work may start.

The round loop, the parents in a tree and the simulator all go by this rule.
"""

from typing import Any

# Waiting this long for a plain piece costs about as much as decoding in its place.
HOLD_SECONDS = 2e-3
# It is a *storm* when some share was late in so many of the recent rounds.
STORM_ROUNDS, RECENT_ROUNDS = 2, 4
_SLACK, _CROWDED_SLACK = 1.1, 1.5


def due(latest: Any, hold: float, crowded: bool = False) -> Any:
    """Return when the missing shares are late, if the ``latest`` took so many seconds.

    Crowded workers take turns at the cores, so for them it is when the last one is expected.
    """
    return (_CROWDED_SLACK if crowded else _SLACK) * latest + hold
