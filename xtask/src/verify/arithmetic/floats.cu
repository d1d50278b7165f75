// Float and double: the operators, every rounding, and every conversion.

#include "cases.h"

#define FLOAT(T)                                                                                   \
    SAME(add_##T, T, T, a + b)                                                                     \
    SAME(subtract_##T, T, T, a - b)                                                                \
    SAME(multiply_##T, T, T, a * b)                                                                \
    SAME(divide_##T, T, T, a / b)                                                                  \
    SAME(reciprocal_##T, T, T, 1 / a)                                                              \
    SAME(fma_##T, T, T, fma(a, b, c))                                                              \
    SAME(sqrt_##T, T, T, sqrt(a))                                                                  \
    SAME(signs_##T, T, T, n & 1 ? -fabs(a) : copysign(a, b))                                       \
    SAME(floor_##T, T, T, floor(a))                                                                \
    SAME(ceil_##T, T, T, ceil(a))                                                                  \
    SAME(trunc_##T, T, T, trunc(a))                                                                \
    SAME(rint_##T, T, T, rint(a))                                                                  \
    SAME(round_##T, T, T, round(a))                                                                \
    SAME(select_##T, T, T, a >= 0 ? b : c)                                                         \
    SAME(order_##T, s32, T, (a < b) + 2 * !(a <= c) + 4 * (b == c) + 8 * (a != b) + 16 * !(b > c)) \
    SAME(class_##T, s32, T, !isnan(a) + 2 * !isinf(a) + 4 * !isfinite(a) + 8 * !signbit(a))        \
    EXACT(min_##T, T, T, fmin(a, b), least(a, b))                                                  \
    EXACT(max_##T, T, T, fmax(a, b), -least(-a, -b))                                               \
    EXACT(min_of_three_##T, T, T, fmin(fmin(a, b), c), least(least(a, b), c))                      \
    EXACT(max_magnitude_##T, T, T, fmax(fmax(fabs(a), fabs(b)), fabs(c)),                          \
          -least(least(-fabs(a), -fabs(b)), -fabs(c)))

// `fmin`, but C++ leaves open which zero is less, and what a signalling NaN does.
template <class T> T least(T a, T b) { return isnan(b) || a < b || (a == b && signbit(a)) ? a : b; }

FLOAT(f32)
FLOAT(f64)
SAME(widen, f64, f32, a)
SAME(narrow, f32, f64, f32(a))
EXACT(saturate, f32, f32, __saturatef(a), a > 0 ? fmin(a, 1) : 0)

// Casting a float that is not strictly between these is undefined.
template <class I> constexpr f64 ABOVE = (I(-1) < 1 ? 1 : 2) * f64(1ULL << (8 * sizeof(I) - 1));
template <class I> constexpr f64 BELOW = I(-1) < 1 ? -ABOVE<I> : -1;

#define CASTS(I, T)                                                                                \
    SAME(cast_##I##_to_##T, T, I, T(a))                                                            \
    SAME(cast_##T##_to_##I, I, T, BELOW<I> < a && a < ABOVE<I> ? I(a) : I(1))
#define BOTH_CASTS(I) CASTS(I, f32) CASTS(I, f64)

BOTH_CASTS(s8)
BOTH_CASTS(u8)
BOTH_CASTS(s16)
BOTH_CASTS(u16)
BOTH_CASTS(s32)
BOTH_CASTS(u32)
BOTH_CASTS(s64)
BOTH_CASTS(u64)
SAME(cast_s128_to_f32, f32, s128, f32(a))
SAME(cast_u128_to_f64, f64, u128, f64(a))
SAME(cast_f32_to_s128, s128, f32, fabs(a) < 0x1p127f ? s128(a) : 1)
SAME(cast_f64_to_u128, u128, f64, a > -1 && a < 0x1p128 ? u128(a) : 1)

// The host converts by way of `long double`, which is exact, so that it rounds once.
#define CONVERSIONS(r, T, name)                                                                    \
    ROUNDED(name##2int, s32, T, r, __##name##2int_##r(a), saturated<s32>(a))                       \
    ROUNDED(name##2uint, u32, T, r, __##name##2uint_##r(a), saturated<u32>(a))                     \
    ROUNDED(name##2ll, s64, T, r, __##name##2ll_##r(a), saturated<s64>(a))                         \
    ROUNDED(name##2ull, u64, T, r, __##name##2ull_##r(a), saturated<u64>(a))                       \
    ROUNDED(ll2##name, T, s64, r, __ll2##name##_##r(a), static_cast<long double>(a))               \
    ROUNDED(ull2##name, T, u64, r, __ull2##name##_##r(a), static_cast<long double>(a))

#define DIRECTED(r)                                                                                \
    ROUNDED(fadd, f32, f32, r, __fadd_##r(a, b), a + b)                                            \
    ROUNDED(fsub, f32, f32, r, __fsub_##r(a, b), a - b)                                            \
    ROUNDED(fmul, f32, f32, r, __fmul_##r(a, b), a * b)                                            \
    ROUNDED(fdiv, f32, f32, r, __fdiv_##r(a, b), a / b)                                            \
    ROUNDED(frcp, f32, f32, r, __frcp_##r(a), 1 / a)                                               \
    ROUNDED(fsqrt, f32, f32, r, __fsqrt_##r(a), sqrt(a))                                           \
    ROUNDED(fmaf, f32, f32, r, __fmaf_##r(a, b, c), fma(a, b, c))                                  \
    ROUNDED(fmaf_residue, f32, f32, r, __fmaf_##r(a, b, -__fmul_##r(a, b)), fma(a, b, -(a * b)))   \
    ROUNDED(dadd, f64, f64, r, __dadd_##r(a, b), a + b)                                            \
    ROUNDED(dsub, f64, f64, r, __dsub_##r(a, b), a - b)                                            \
    ROUNDED(dmul, f64, f64, r, __dmul_##r(a, b), a * b)                                            \
    ROUNDED(ddiv, f64, f64, r, __ddiv_##r(a, b), a / b)                                            \
    ROUNDED(drcp, f64, f64, r, __drcp_##r(a), 1 / a)                                               \
    ROUNDED(dsqrt, f64, f64, r, __dsqrt_##r(a), sqrt(a))                                           \
    ROUNDED(dfma, f64, f64, r, __fma_##r(a, b, c), fma(a, b, c))                                   \
    ROUNDED(dfma_residue, f64, f64, r, __fma_##r(a, b, -__dmul_##r(a, b)), fma(a, b, -(a * b)))    \
    ROUNDED(double2float, f32, f64, r, __double2float_##r(a), a)                                   \
    ROUNDED(int2float, f32, s32, r, __int2float_##r(a), f64(a))                                    \
    ROUNDED(uint2float, f32, u32, r, __uint2float_##r(a), f64(a))                                  \
    CONVERSIONS(r, f32, float)                                                                     \
    CONVERSIONS(r, f64, double)

EACH_ROUNDING(DIRECTED)

// Older GPUs lack the instructions on pairs, and get a float at a time.
#if __CUDA_ARCH__ >= 1000
#define FMA2(r) __ffma2_##r(a, b, c)
#define ADD2(r) __fadd2_##r(a, b)
#else
#define FMA2(r) make_float2(__fmaf_##r(a.x, b.x, c.x), __fmaf_##r(a.y, b.y, c.y))
#define ADD2(r) make_float2(__fadd_##r(a.x, b.x), __fadd_##r(a.y, b.y))
#endif
#define PAIRS(r)                                                                                   \
    ROUNDED(ffma2, float2, float2, r, FMA2(r),                                                     \
            make_float2(fma(a.x, b.x, c.x), fma(a.y, b.y, c.y)))                                   \
    ROUNDED(fadd2, float2, float2, r, ADD2(r), make_float2(a.x + b.x, a.y + b.y))

EACH_ROUNDING(PAIRS)
