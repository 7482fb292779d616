#include "kernels.h"
#ifdef __x86_64__
#define ISA cdl_isa_avx2
#define ISA_NAME "avx2"
#define TARGET __attribute__((target("avx2,fma")))
#define VECTOR_BYTES 32
#define REGISTERS 16
#include "vector/build.h"
#endif
