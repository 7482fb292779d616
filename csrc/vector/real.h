/* The kernels for one real type. The includer defines REAL, REAL_INDEX, LANES and TYPED. */
typedef REAL TYPED(vector) __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(REAL)), may_alias));
typedef REAL_INDEX TYPED(indices) __attribute__((vector_size(VECTOR_BYTES)));
#define VECTOR TYPED(vector)
#define AT(address) (*(VECTOR *)(address))

#include "lanes.h"

#include "combine.h"
#include "dots.h"
#include "hadamard.h"
#include "program.h"
#include "replay.h"

static const cdl_real_kernels TYPED(kernels) = {
    TYPED(hadamard), TYPED(combine), TYPED(replay), TYPED(run), TYPED(dots),
};

#undef AT
#undef VECTOR
#undef TYPED
#undef LANES
#undef REAL_INDEX
#undef REAL
