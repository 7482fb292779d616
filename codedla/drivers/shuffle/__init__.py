"""Fresh batches for each epoch."""

from dataclasses import dataclass


# Users' pickles name this module.
@dataclass(frozen=True)
class Traffic:
    rows_sent: int  # by the root, as packets
    rows_uncoded: int  # that it would have sent plainly, given the same caches
