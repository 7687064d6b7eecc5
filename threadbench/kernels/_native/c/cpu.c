/* The one file that is compiled for any CPU of the architecture, so it is safe to call first. */
#include "kernels.h"

i64 cpu_runs_this(void) {
#if defined(VARIANT_avx512)
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(VARIANT_avx2)
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
#else
    return 1; /* every 64-bit Arm CPU has NEON */
#endif
}
