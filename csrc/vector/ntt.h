/* Number-theoretic transforms down columns, depth first. The compiler vectorises the loops
 * along rows. Numbers stay reduced, and products use Shoup's precomputed quotients. */

INLINE uint32_t reduce_once(uint32_t x, uint32_t prime) { return CDL_MIN(x, x - prime); }

INLINE uint32_t times(uint32_t x, uint32_t factor, uint32_t quotient, uint32_t prime)
{
    return reduce_once(x * factor - (uint32_t)((uint64_t)x * quotient >> 32) * prime, prime);
}

FUNCTION void scale(const cdl_field *field, uint32_t *x, uint32_t factor, int64_t width)
{
    uint32_t prime = field->prime, quotient = (uint32_t)(((uint64_t)factor << 32) / prime);
    for (int64_t i = 0; i < width; i++) x[i] = times(x[i], factor, quotient, prime);
}

FUNCTION void analyse(const cdl_field *field, uint32_t *x, int64_t size, int64_t width)
{
    if (size < 2) return;
    int64_t half = size / 2, step = field->size / size;
    uint32_t prime = field->prime;
    for (int64_t j = 0; j < half; j++) {
        int64_t inverse = (field->size - j * step) & (field->size - 1);
        uint32_t factor = field->power[inverse], quotient = field->quotient[inverse];
        uint32_t *restrict low = x + j * width, *restrict high = low + half * width;
        for (int64_t i = 0; i < width; i++) {
            uint32_t a = low[i], b = high[i];
            low[i] = reduce_once(a + b, prime);
            high[i] = times(a - b + prime, factor, quotient, prime);
        }
    }
    analyse(field, x, half, width);
    analyse(field, x + half * width, half, width);
}

FUNCTION void synthesise(const cdl_field *field, uint32_t *x, int64_t size, int64_t width)
{
    if (size < 2) return;
    int64_t half = size / 2, step = field->size / size;
    uint32_t prime = field->prime;
    synthesise(field, x, half, width);
    synthesise(field, x + half * width, half, width);
    for (int64_t j = 0; j < half; j++) {
        uint32_t factor = field->power[j * step], quotient = field->quotient[j * step];
        uint32_t *restrict low = x + j * width, *restrict high = low + half * width;
        for (int64_t i = 0; i < width; i++) {
            uint32_t a = low[i], b = times(high[i], factor, quotient, prime);
            low[i] = reduce_once(a + b, prime);
            high[i] = reduce_once(a - b + prime, prime);
        }
    }
}
