#include "kernels.h"
#ifdef __x86_64__
#define ISA cdl_isa_avx512
#define ISA_NAME "avx512"
#define TARGET __attribute__((target("avx512f,fma")))
#define VECTOR_BYTES 64
#define REGISTERS 32
#include "vector/build.h"
#endif
