/* Builds every vectorised kernel for one instruction set, with the vector extensions of GCC
 * and Clang. The includer defines ISA, ISA_NAME, TARGET, VECTOR_BYTES and REGISTERS. */
#include <stdlib.h>
#include <string.h>

#include "../kernels.h"

#define FUNCTION static TARGET
/* For loops whose bounds become constants at each call, so that their arrays stay in registers. */
#define INLINE static inline __attribute__((always_inline)) TARGET
#ifdef __clang__
#define UNROLL _Pragma("unroll")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
/* Towards the second cache, or into the first. The address need not be valid. */
#define PREFETCH(address, bytes_ahead) __builtin_prefetch((void *)((uintptr_t)(address) + (bytes_ahead)), 0, 2)
#define PREFETCH_NEAR(address, bytes_ahead) __builtin_prefetch((void *)((uintptr_t)(address) + (bytes_ahead)), 0, 3)

static void *allocate_lines(int64_t bytes)
{
    void *memory;
    return posix_memalign(&memory, CDL_LINE, (size_t)bytes + CDL_LINE) ? NULL : memory;
}

#include "fetch.h"

#define REAL float
#define REAL_INDEX int32_t
#define LANES (VECTOR_BYTES / 4)
#define TYPED(name) name##_f32
#include "real.h"

#define REAL double
#define REAL_INDEX int64_t
#define LANES (VECTOR_BYTES / 8)
#define TYPED(name) name##_f64
#include "real.h"

#include "ntt.h"

const cdl_isa ISA = {ISA_NAME, &kernels_f32, &kernels_f64, analyse, synthesise, scale};
