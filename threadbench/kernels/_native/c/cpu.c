/* CPU feature checks. Only this file is compiled for any CPU of the architecture, so its functions
 * are safe to call first. */
#include "kernels.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

i64 cpu_runs_this(void) {
#if defined(VARIANT_avx512)
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
#elif defined(VARIANT_avx2)
    unsigned a, b, c = 0, d;
    __get_cpuid(1, &a, &b, &c, &d);
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && c & bit_F16C;
#else
    return 1; /* every 64-bit Arm CPU has NEON */
#endif
}

i64 cpu_multiplies(i64 type) {
#if defined(__x86_64__)
    unsigned a = 0, b, c, d = 0;
    __get_cpuid_count(7, type == BFLOAT16, &a, &b, &c, &d);
    return type == BFLOAT16 ? a >> 5 & 1 /* AVX512_BF16 */ : d >> 23 & 1 /* AVX512_FP16 */;
#elif defined(__linux__)
    return type == BFLOAT16 ? getauxval(AT_HWCAP2) >> 14 & 1 /* BF16 */
                            : getauxval(AT_HWCAP) >> 10 & 1 /* ASIMDHP */;
#else
    return type == FLOAT16;
#endif
}
