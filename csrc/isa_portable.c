/* 16-byte vectors, which the compiler maps to SSE2, NEON, VSX or scalar code. */
#define ISA cdl_isa_portable
#define ISA_NAME "portable"
#define TARGET
#define VECTOR_BYTES 16
#ifdef __aarch64__
#define REGISTERS 32
#else
#define REGISTERS 16
#endif
#include "vector/build.h"
