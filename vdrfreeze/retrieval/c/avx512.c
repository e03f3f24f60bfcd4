/* Compiles the kernels a second time, for AVX-512 VNNI, with _avx512 after their names. */
#if defined(__x86_64__)
#define AVX512
#define vdr_bound vdr_bound_avx512
#define vdr_hamming vdr_hamming_avx512
#define vdr_has_bytes vdr_has_bytes_avx512
#define vdr_has_signs vdr_has_signs_avx512
#define vdr_kernel vdr_kernel_avx512
#define vdr_maxsim vdr_maxsim_avx512
#define vdr_points vdr_points_avx512
#define vdr_ward vdr_ward_avx512
#include "bound.c"
#include "maxsim.c"
#include "points.c"
#include "ward.c"
#endif
