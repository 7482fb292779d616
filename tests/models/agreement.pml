/* One round of codedla/pools/peers/agreement.py and plenary.py, for the Spin model checker.
 *
 *     spin -DN=3 -DS=1 -run tests/models/agreement.pml
 *
 * It asserts that all ranks decide alike. A deadlock is an invalid end state: nothing can move,
 * although a rank that is not frozen has no answer. -DNO_QUORUM lets a new chair go ahead without
 * promises, and -DFEW_WITNESSES asks only S ranks to vote. Each makes the check fail.
 *
 * With -DPLENARY the ranks first try to do without a chair. -DUNBOUND then lets a chair forget
 * what it has voted for, which also makes the check fail.
 *
 * A message, once sent, may arrive at any later time and in any order. Up to S ranks freeze for
 * good at any moment, and what they had sent is then lost, so a broadcast may reach only some.
 * A rank that wakes again is only slow, which any order of steps covers. Timers are wrong up to
 * ALARMS times, and otherwise fire only when nothing else can happen.
 *
 * Attempts are numbered in the order in which they begin, which need not be that of their ballots.
 * An answer is named by the ballot that first proposed it.
 */
#ifndef ALARMS
#define ALARMS 1
#endif
#define ATTEMPTS (1 + ALARMS + 2 * S + 1)

#ifdef NO_QUORUM
#define PROMISES 1
#else
#define PROMISES (N - S)
#endif
#ifdef FEW_WITNESSES
#define WITNESSES S
#else
#define WITNESSES (2 * S)
#endif

/* A vote in the plenary. The last rank may have made another answer of the same pieces. */
#define NO 1
#define USUAL 254
#define OTHER 255
byte said[N];
#define unanimous (said[0] > NO && said[0] == said[1 % N] && said[0] == said[2 % N] \
                   && said[0] == said[3 % N] && said[0] == said[4 % N])
#ifdef UNBOUND
#define bound(r) false
#else
#define bound(r) (said[r] > NO)
#endif

/* By rank. Ballots count from 1 here, so that 0 is none. */
byte promised[N], accepted[N], held[N], decided[N];
byte seen[N], offer[N]; /* the newest ballot that was offered, and its answer */
bool frozen[N];
bool frail[N]; /* it will freeze: at the latest, before anybody waits for a timer */

/* By attempt. A set of ranks has a bit for each. */
byte ballot[ATTEMPTS], answer[ATTEMPTS], newest[ATTEMPTS], inherited[ATTEMPTS];
byte promisers[ATTEMPTS], offered[ATTEMPTS], voters[ATTEMPTS];
bool led[ATTEMPTS], chosen[ATTEMPTS];
byte attempts = 1, alarms, agreed;

#define chair(a) ((ballot[a] - 1) % N)
#define has(set, r) ((set >> (r)) & 1)
#define count(set) (has(set, 0) + has(set, 1) + has(set, 2) + has(set, 3) + has(set, 4))
#define witness(a, r) (((r) + N - chair(a)) % N <= WITNESSES)
#define open(r) (!frozen[r] && !decided[r])
#define heard(a) (a < attempts && !frozen[chair(a)])
#define leads(a, r) (said[r] && a < attempts && chair(a) == r && promised[r] == ballot[a])
#define evident(a) (led[a] && S <= 1)

inline decide(r, value) {
    assert(agreed == 0 || agreed == value);
    agreed = value;
    decided[r] = value;
    promised[r] = 0; accepted[r] = 0; held[r] = 0; seen[r] = 0; offer[r] = 0
}

inline see(a, r) {
    offered[a] = offered[a] | 1 << r;
    if
    :: ballot[a] > seen[r] -> seen[r] = ballot[a]; offer[r] = answer[a]
    :: else
    fi
}

inline accept(a, r) {
    promised[r] = ballot[a];
    accepted[r] = ballot[a];
    held[r] = answer[a];
    if
    :: witness(a, r) -> voters[a] = voters[a] | 1 << r
    :: else
    fi
}

inline take_over(r) {
    assert(attempts < ATTEMPTS); /* or the ranks take over for ever, and never decide */
    ballot[attempts] = ((promised[r] > 0 -> promised[r] - 1 : 0) / N + 1) * N + r + 1;
    promised[r] = ballot[attempts];
    promisers[attempts] = 1 << r;
    newest[attempts] = accepted[r];
    inherited[attempts] = held[r];
    attempts++
}

/* All that rank r can do in attempt a. */
#define STEPS(a, r) \
    /* Prepare, and its Promise, which is lost if the chair already has enough. */ \
    :: d_step { open(r) && heard(a) && a > 0 && ballot[a] > promised[r] -> \
        promised[r] = ballot[a]; \
        if \
        :: count(promisers[a]) < PROMISES -> \
            promisers[a] = promisers[a] | 1 << r; \
            if \
            :: accepted[r] > newest[a] -> newest[a] = accepted[r]; inherited[a] = held[r] \
            :: else \
            fi \
        :: else \
        fi } \
    /* The chair proposes: what it has inherited or voted for, or else a new answer. */ \
    :: d_step { open(r) && leads(a, r) && !answer[a] && count(promisers[a]) >= PROMISES -> \
        answer[a] = (newest[a] -> inherited[a] : (bound(r) -> said[r] : ballot[a])); \
        led[a] = true; see(a, r); accept(a, r) } \
    /* Or it announces one that each rank, the chair too, will put together. */ \
    :: d_step { open(r) && leads(a, r) && !answer[a] && count(promisers[a]) >= PROMISES \
                && !newest[a] && !bound(r) -> answer[a] = ballot[a] } \
    /* Accept. */ \
    :: d_step { open(r) && heard(a) && answer[a] && !has(offered[a], r) -> \
        see(a, r); \
        if \
        :: ballot[a] >= promised[r] -> \
            accept(a, r); \
            if \
            :: evident(a) -> decide(r, offer[r]) \
            :: else \
            fi \
        :: else \
        fi } \
    /* The chair has a quorum of votes. */ \
    :: d_step { open(r) && heard(a) && chair(a) == r && !chosen[a] && count(voters[a]) > S -> \
        chosen[a] = true } \
    /* Chosen. */ \
    :: d_step { open(r) && heard(a) && chosen[a] && seen[r] >= ballot[a] \
                && (chair(a) == r || !evident(a)) -> decide(r, offer[r]) }

/* Over, Ask and Past. */
#define LEARN(q, r) \
    :: d_step { q < N && open(r) && !frozen[q % N] && decided[q % N] -> decide(r, decided[q % N]) }

/* A sound chair tells those who ask that it is at work, so they do not take over from it. */
#define leader(r) (promised[r] -> (promised[r] - 1) % N : 0)
#define trusts(r) (!frozen[leader(r)] && leader(leader(r)) == leader(r))

proctype Rank(byte r) {
    do
    STEPS(0, r) STEPS(1, r) STEPS(2, r) STEPS(3, r)
#if ATTEMPTS > 4
    STEPS(4, r)
#endif
#if ATTEMPTS > 5
    STEPS(5, r)
#endif
#if ATTEMPTS > 6
    STEPS(6, r)
#endif
    LEARN(0, r) LEARN(1, r) LEARN(2, r) LEARN(3, r) LEARN(4, r)
    :: d_step { open(r) && !said[r] -> said[r] = NO }
    :: d_step { open(r) && !said[r] -> said[r] = USUAL }
    :: d_step { open(r) && !said[r] && r == N - 1 -> said[r] = OTHER }
    :: d_step { open(r) && unanimous -> decide(r, said[r]) }
    :: d_step { open(r) && said[r] && alarms > 0 -> alarms--; take_over(r) }
    :: d_step { !frozen[r] && frail[r] -> frozen[r] = true }
    :: atomic { timeout && open(r) && !trusts(r) -> take_over(r) }
    :: atomic { timeout && (decided[r] || frozen[r]) -> break }
    od
}

init {
    byte r, victims;
    atomic {
        ballot[0] = 1; promised[0] = 1; promisers[0] = (1 << N) - 1;
        select (alarms : 0 .. ALARMS);
        for (r : 0 .. N - 1) {
            if
            :: victims < S -> victims++; frail[r] = true
            :: skip
            fi;
#ifndef PLENARY
            said[r] = NO;
#endif
            run Rank(r)
        }
    }
}
