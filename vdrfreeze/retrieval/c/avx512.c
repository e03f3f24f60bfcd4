/* The same kernels once more, for AVX-512 VNNI, under names of their own. */
#if defined(__x86_64__)
#define AVX512
#define vdr_kernel vdr_kernel_avx512
#define vdr_maxsim vdr_maxsim_avx512
#define vdr_points vdr_points_avx512
#define vdr_ward vdr_ward_avx512
#include "maxsim.c"
#include "points.c"
#include "ward.c"
#endif
