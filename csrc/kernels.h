/* The kernels of codedla. Plain C: no Python and no MPI.
 *
 * A "row" is a contiguous run of numbers, aligned for its type. Output rows overlap nothing
 * else unless a function says so. Callers validate their arguments. A function that takes
 * `threads` uses at most so many, and gives the same bits for any number.
 */
#ifndef CDL_KERNELS_H
#define CDL_KERNELS_H

#include <stdint.h>

enum { CDL_OK = 0, CDL_NO_MEMORY = -1, CDL_UNDECODABLE = -2 };
enum { CDL_LINE = 64 }; /* bytes in a cache line */

#define CDL_MIN(a, b) ((a) < (b) ? (a) : (b))
#define CDL_MAX(a, b) ((a) > (b) ? (a) : (b))

/* The columns from `first` up to `last` of rows that lie anywhere in memory. */
typedef struct {
    void *const *out, *const *in;
    int64_t outputs, inputs, first, last;
} cdl_rows;

/* `count` Hadamard transforms that lie `step` bytes apart. Each is down 2^stages rows of `width`
 * bytes that lie `stride` bytes apart, and is then multiplied by `scale`. `out` may equal `in`. */
typedef struct {
    char *out;
    const char *in;
    int64_t count, step, width, stride;
    int stages;
    double scale;
} cdl_block;

/* The runs of memory, `stride` apart, in a block that is contiguous or else a single transform. */
typedef struct {
    int64_t count, bytes;
} cdl_runs;

static inline cdl_runs cdl_block_runs(const cdl_block *block)
{
    int64_t rows = block->count << block->stages;
    return block->width == block->stride ? (cdl_runs){1, rows * block->width} : (cdl_runs){rows, block->width};
}

/* A straight-line program over rows. Slots are numbered inputs first, then outputs, then
 * scratch. Step i sets slot target[i] to the sum of weight[t] * slot source[t], for t from
 * start[i] to start[i + 1]. */
typedef struct {
    int64_t inputs, outputs, scratch, steps;
    int64_t *target, *start, *source;
    double *weight;
} cdl_schedule;

/* A multiple of a node of a graph, or of a slot. */
typedef struct {
    int64_t node;
    double weight;
} cdl_value;

/* Sets the slot `target`, which may be one of the sources, to their weighted sum. */
typedef struct {
    uint32_t target, source[2];
    float weight[2];
} cdl_operation;

/* A schedule works on rows where they lie, which suits a decoder that reads each once or twice. A
 * program copies the inputs to its first slots, runs `count` operations, and copies results out. */
typedef struct {
    int64_t inputs, outputs, slots, count;
    cdl_operation *operation;
    cdl_value *result;
} cdl_program;

/* out (rows, vectors) = matrix (rows, columns) times the transpose of x (vectors, columns). All are
 * contiguous, and `out` and `x` are of the kernel's real type. */
typedef struct {
    void *out;
    const float *matrix;
    const void *x;
    int64_t rows, columns, vectors;
} cdl_product;

/* The integers modulo a prime below 2^31, with a root of unity of order `size`, a power of 2. */
typedef struct {
    uint32_t prime;
    int64_t size;
    uint32_t *power, *quotient; /* root^i, and Shoup's floor(root^i 2^32 / prime) */
} cdl_field;

/* The vectorised kernels for one real type. */
typedef struct {
    /* Transform a block, and meanwhile fetch the next into cache, unless that is NULL. */
    void (*hadamard)(const cdl_block *block, const cdl_block *next);
    /* out[i] = sum over j of weights[i * inputs + j] * in[j]. */
    int (*combine)(const double *weights, cdl_rows rows);
    int (*replay)(const cdl_schedule *schedule, cdl_rows rows);
    int (*run)(const cdl_program *program, cdl_rows rows);
    /* The rows from `first` up to `last` of a product. */
    void (*dots)(const cdl_product *product, int64_t first, int64_t last);
} cdl_real_kernels;

/* One instruction set's build of every vectorised kernel. */
typedef struct {
    const char *name;
    const cdl_real_kernels *f32, *f64;
    /* Number-theoretic transforms down the columns of (size, width). `analyse` takes values in
     * natural order to size times the coefficients in bit-reversed order; `synthesise` takes
     * coefficients in bit-reversed order to values. */
    void (*analyse)(const cdl_field *field, uint32_t *x, int64_t size, int64_t width);
    void (*synthesise)(const cdl_field *field, uint32_t *x, int64_t size, int64_t width);
    void (*scale)(const cdl_field *field, uint32_t *x, uint32_t factor, int64_t width);
} cdl_isa;

/* The instruction sets that this processor runs, portable first and best last; then NULL. */
const cdl_isa *cdl_supported_isa(int index);

/* The Hadamard transform along the middle axis of (outer, n, row), times `scale`, which is 1
 * if n is. out may equal in. */
void cdl_hadamard(const cdl_real_kernels *kernels, void *out, const void *in, int64_t outer,
                  int64_t n, int64_t row_bytes, double scale, int threads);

/* These take whole rows, whose `first` is 0. `combine` cuts them into equal runs, with a matrix
 * of weights for each. `copy` counts its columns in bytes. */
int cdl_combine(const cdl_real_kernels *kernels, const double *weights, int64_t runs, cdl_rows rows,
                int threads);
int cdl_replay(const cdl_real_kernels *kernels, const cdl_schedule *schedule, cdl_rows rows, int threads);
int cdl_run(const cdl_real_kernels *kernels, const cdl_program *program, cdl_rows rows, int threads);
void cdl_copy(cdl_rows rows, int threads);

void cdl_dots(const cdl_real_kernels *kernels, const cdl_product *product, int threads);

/* Planners. `input_of[i]` is the input that holds symbol i, or -1 if it is erased. Each
 * returns CDL_OK and a plan to free, or an error. */
void cdl_schedule_free(cdl_schedule *schedule);
void cdl_program_free(cdl_program *program);

/* Successive decoding of x = H u, where `output_of[i]` is the output for u[i], or -1 if u[i]
 * is frozen to zero. */
int cdl_polar_plan(cdl_program *program, int64_t size, const int64_t *input_of, int64_t inputs,
                   const int64_t *output_of, int64_t outputs);

/* Peeling. Equation e says that the sum of weight[t] * symbol[member[t]] is zero, for t from
 * start[e] to start[e + 1]. `wanted` lists the symbols to output. */
int cdl_peeling_plan(cdl_schedule *schedule, int64_t symbols, const int64_t *input_of,
                     int64_t inputs, int64_t equations, const int64_t *start,
                     const int64_t *member, const double *weight, const int64_t *wanted,
                     int64_t outputs);

/* Whether peeling succeeds, with no schedule. The equations are as above. */

/* Peel in 64 trials at once: bit t of known[s] says whether trial t knows symbol s. */
void cdl_peel_trials(uint64_t *known, int64_t equations, const int64_t *start,
                     const int64_t *member);

/* Peel as symbols arrive. `learn` returns how many of the first `wanted` are still unknown, and
 * all its calls together visit each term once. `new` returns NULL if memory is short. */
typedef struct cdl_peeling cdl_peeling;
cdl_peeling *cdl_peeling_new(int64_t symbols, int64_t wanted, int64_t equations,
                             const int64_t *start, const int64_t *member);
int64_t cdl_peeling_learn(cdl_peeling *state, int64_t symbol);
void cdl_peeling_free(cdl_peeling *state);

/* Real Reed-Solomon, on the angles 2 pi point / n. */

/* Choose k of the `count` known points, moving them to the front. The first `keep` stay. */
int cdl_rs_choose(int64_t n, int64_t k, int64_t *known, int64_t count, int64_t keep);

/* The (m, k) weights that give the values at `wanted` from those at the k `known` points. */
int cdl_rs_weights(double *weights, int64_t n, const int64_t *known, int64_t k,
                   const int64_t *wanted, int64_t m);

/* The place in `known` of the value most surely wrong, among count >= k + 2 values that are
 * not a codeword to within `noise`. */
int64_t cdl_rs_suspect(int64_t n, int64_t k, const int64_t *known, const double *values,
                       int64_t count, double noise);

/* Reed-Solomon over a prime field, on the points root^i. */
int cdl_field_init(cdl_field *field, uint32_t prime, uint32_t root, int64_t size);
void cdl_field_free(cdl_field *field);

/* Fill the int64 rows `out`, at the points `wanted`, from the int64 rows `in` at the points
 * `known`. Sets *conflict to -1, or to the first column that is no codeword, from which on `out`
 * holds anything. */
int cdl_finite_recover(const cdl_isa *isa, const cdl_field *field, int64_t k, const int64_t *wanted,
                       const int64_t *known, cdl_rows rows, int threads, int64_t *conflict);

/* Set wrong[j] for each wrong one of the `values` at the points `known`. */
int cdl_finite_locate(const cdl_isa *isa, const cdl_field *field, int64_t k, uint8_t *wrong,
                      const int64_t *values, const int64_t *known, int64_t count);

/* Cover the rows that up to 64 workers lack by cliques, and return their number. Worker w lacks
 * rows[start[w]] to rows[start[w + 1] - 1], and bit v of cached[i] says that v caches rows[i]. Both
 * arrays are used up. `order` gets the rows, clique after clique, and `sizes` the cliques' sizes. */
int64_t cdl_clique_cover(int count, const int64_t *start, uint64_t *cached, int64_t *rows,
                         int64_t *order, uint8_t *sizes);

#endif
