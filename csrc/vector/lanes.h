/* Butterflies between the lanes of one vector. */

#undef EACH_LANE
#if LANES == 2
#define EACH_LANE(f, s) f(0, s), f(1, s)
#elif LANES == 4
#define EACH_LANE(f, s) f(0, s), f(1, s), f(2, s), f(3, s)
#elif LANES == 8
#define EACH_LANE(f, s) f(0, s), f(1, s), f(2, s), f(3, s), f(4, s), f(5, s), f(6, s), f(7, s)
#else
#define EACH_LANE(f, s)                                                                         \
    f(0, s), f(1, s), f(2, s), f(3, s), f(4, s), f(5, s), f(6, s), f(7, s), f(8, s), f(9, s), \
        f(10, s), f(11, s), f(12, s), f(13, s), f(14, s), f(15, s)
#endif
#define PARTNER(lane, s) (((lane) ^ (s)) % LANES)
#define SIGN(lane, s) ((lane) & (s) ? -1 : 1)
#ifdef __clang__
#define PARTNERS(v, s) __builtin_shufflevector(v, v, EACH_LANE(PARTNER, s))
#else
#define PARTNERS(v, s) __builtin_shuffle(v, (TYPED(indices)){EACH_LANE(PARTNER, s)})
#endif
#define LANE_STAGE(v, s, first) \
    if (s < LANES && s >= first) v = PARTNERS(v, s) + v * (VECTOR){EACH_LANE(SIGN, s)}
