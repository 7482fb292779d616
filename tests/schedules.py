"""schedules.py COUNT: drive the real agreement code through so many seeded schedules.

Messages are reordered and lost, ranks take over when they please, and up to s of them freeze.
Then the network calms down, and every rank that is not frozen must decide.
"""

import random
import sys
from collections import Counter
from functools import partial

from codedla.pools.peers.agreement import Agreement, Over

ROUNDS = 2


class Disagreement(AssertionError):
    pass


class World:
    def __init__(self, seed):
        self.dice = dice = random.Random(seed)
        self.size = dice.choice([3, 3, 4, 5, 5, 7])
        self.spare = dice.choice([(self.size - 1) // 2] * 3 + [1, 0])
        self.ranks = [
            Agreement(rank, self.size, partial(self.send, rank), partial(self.decide, rank))
            for rank in range(self.size)
        ]
        self.answers = [[] for _ in self.ranks]  # those that each has moved on from
        self.decided = [{} for _ in self.ranks]
        self.agreed = {}
        self.proposed = set()
        self.mail = []
        self.lossy = dice.choice([0, 0, 0.1, 0.3])
        self.frozen = set()
        self.events = Counter()
        self.ranks[0].open(0, self.spare)

    def send(self, sender, to, message, answer):
        self.mail.append((sender, to, message, answer))

    def decide(self, rank, number, answer):
        assert number not in self.decided[rank]
        assert answer in self.proposed
        if self.agreed.setdefault(number, answer) != answer:
            raise Disagreement(f"{answer} and {self.agreed[number]} in round {number}")
        self.decided[rank][number] = answer

    def witnesses(self, rank):
        return self.dice.sample([r for r in range(self.size) if r != rank], 2 * self.spare)

    def act(self, rank):
        """Move on to the next round, or propose. Say whether either could be done."""
        agreement, number = self.ranks[rank], len(self.answers[rank])
        if number in self.decided[rank]:
            self.answers[rank].append(answer := self.decided[rank][number])
            agreement.close(number + 1)
            if answer[-1] == rank and number + 1 < ROUNDS:
                agreement.open(number + 1, self.spare)
            return True
        if not agreement.is_free(number):
            return False
        answer = len(self.proposed), self.dice.randrange(self.size)  # with the next chair
        self.proposed.add(answer)
        if self.dice.random() < 0.5:
            agreement.propose(number, self.witnesses(rank), answer)
        else:
            accept = agreement.announce(number, self.witnesses(rank))
            self.mail += [(rank, to, accept, answer) for to in range(self.size)]
        return True

    def deliver(self, index):
        sender, to, message, answer = self.mail.pop(index)
        if not isinstance(message, Over):
            self.ranks[to].receive(sender, message, answer)
        elif sender not in self.frozen:
            self.ranks[to].learn(message.round, self.decided[sender][message.round])

    def take_over(self, rank):
        if (number := len(self.answers[rank])) < ROUNDS:
            self.events["takeovers"] += 1
            self.ranks[rank].take_over(number, self.spare, self.witnesses(rank))

    def storm(self):
        dice = self.dice
        rash = dice.choice([0.1, 0.2, 0.4]) / self.size
        for _ in range(dice.randrange(30 * self.size)):
            rank, luck = dice.randrange(self.size), dice.random()
            if luck < 0.02:
                self.frozen ^= {rank} if len(self.frozen - {rank}) < self.spare else set()
            elif luck < 0.02 + rash or not self.mail:
                if rank not in self.frozen and not self.act(rank):
                    self.take_over(rank)
            else:
                self.stir()

    def stir(self):
        """Deliver or lose a message. Most are among the latest, and some are very old."""
        dice = self.dice
        index = -1 - dice.randrange(min(len(self.mail), dice.choice([self.size] * 3 + [1000])))
        if dice.random() < self.lossy:
            del self.mail[index]
        elif (to := self.mail[index][1]) not in self.frozen:
            self.deliver(index)
            if dice.random() < 0.7:
                self.act(to)

    def calm(self):
        living = [rank for rank in range(self.size) if rank not in self.frozen]
        self.mail = [each for each in self.mail if each[0] in living]
        for _ in range(4 * ROUNDS * self.size):
            while self.mail or any(self.act(rank) for rank in living):
                if self.mail and self.mail[0][1] in living:
                    self.deliver(0)
                else:
                    del self.mail[:1]
            if not (waiting := [rank for rank in living if len(self.answers[rank]) < ROUNDS]):
                return
            first = min(len(self.answers[rank]) for rank in waiting)
            assert self.lossy or self.frozen or first in self.agreed, "a sound chair is stuck"
            waiting = [rank for rank in waiting if len(self.answers[rank]) == first]
            self.take_over(max(waiting, key=lambda rank: self.ranks[rank].promised(first)))
        raise AssertionError(f"ranks {waiting} never decide")


def run(seeds):
    events = Counter()
    for seed in seeds:
        world = World(seed)
        try:
            world.storm()
            world.calm()
        except AssertionError as error:
            raise type(error)(f"seed {seed}: {error}") from error
        events += world.events
        events["rivals"] += len(world.proposed) > ROUNDS
        events["frozen"] += bool(world.frozen)
    return events


if __name__ == "__main__":
    print(dict(run(range(int(sys.argv[1])))))
