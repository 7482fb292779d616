/* Which builds of the vectorised kernels this processor can run. */
#include <stddef.h>

#include "kernels.h"

extern const cdl_isa cdl_isa_portable, cdl_isa_avx2, cdl_isa_avx512;

const cdl_isa *cdl_supported_isa(int index)
{
    if (index == 0) return &cdl_isa_portable;
#ifdef __x86_64__
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return NULL;
    if (index == 1) return &cdl_isa_avx2;
    if (index == 2 && __builtin_cpu_supports("avx512f")) return &cdl_isa_avx512;
#endif
    return NULL;
}
