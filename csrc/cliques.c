/* A greedy clique cover, for coded shuffling. */

#include "kernels.h"

/* How many of a worker's rows are tried for each place in a clique. It keeps the work linear. */
enum { WINDOW = 512 };

typedef struct {
    uint64_t *cached;
    int64_t *rows, left, cursor;
} wishes;

static int fullest(const wishes *workers, uint64_t among)
{
    int best = __builtin_ctzll(among);
    for (; among; among &= among - 1)
        if (workers[__builtin_ctzll(among)].left > workers[best].left)
            best = __builtin_ctzll(among);
    return best;
}

/* The row that all `members` cache, and most of the `candidates`; or -1. Of equals, the one that
 * fewest others cache, since the rest are of more use to later cliques. */
static int64_t best_fit(wishes *w, uint64_t members, uint64_t candidates)
{
    int64_t best = -1, count = w->left < WINDOW ? w->left : WINDOW;
    int highest = -65;
    for (int64_t tried = 0; tried < count; tried++) {
        if (++w->cursor >= w->left)
            w->cursor = 0;
        uint64_t cached = w->cached[w->cursor];
        if ((cached & members) != members)
            continue;
        int score = 64 * __builtin_popcountll(cached & candidates) -
                    __builtin_popcountll(cached & ~candidates);
        if (score > highest)
            highest = score, best = w->cursor;
        if (cached == (members | candidates))
            break;
    }
    return best;
}

static int64_t take(wishes *w, int64_t place)
{
    int64_t row = w->rows[place];
    w->left--;
    w->rows[place] = w->rows[w->left];
    w->cached[place] = w->cached[w->left];
    return row;
}

int64_t cdl_clique_cover(int count, const int64_t *start, uint64_t *cached, int64_t *rows,
                         int64_t *order, uint8_t *sizes)
{
    wishes workers[64];
    uint64_t everyone = count == 64 ? ~(uint64_t)0 : ((uint64_t)1 << count) - 1;
    for (int w = 0; w < count; w++)
        workers[w] = (wishes){cached + start[w], rows + start[w], start[w + 1] - start[w], 0};

    int64_t cliques = 0;
    for (int64_t done = 0; done < start[count]; done += sizes[cliques++]) {
        int first = fullest(workers, everyone);
        int64_t last = workers[first].left - 1;
        uint64_t members = (uint64_t)1 << first;
        uint64_t candidates = workers[first].cached[last] & everyone & ~members;
        uint8_t size = 0;
        order[done + size++] = take(&workers[first], last);
        while (candidates) {
            int next = fullest(workers, candidates);
            candidates &= ~((uint64_t)1 << next);
            int64_t place = best_fit(&workers[next], members, candidates);
            if (place >= 0) {
                candidates &= workers[next].cached[place];
                members |= (uint64_t)1 << next;
                order[done + size++] = take(&workers[next], place);
            }
        }
        sizes[cliques] = size;
    }
    return cliques;
}
