// Half, bfloat16, their pairs and the 8-bit floats. Most expected results come from the host
// versions in NVIDIA's headers.

#include <cuda_fp8.h>

#include "cases.h"

#ifndef __CUDACC__

// `a * b + c`, with its last bit set if it is inexact, so that narrowing it rounds only once.
static f64 fused(f32 a, f32 b, f32 c) {
    const auto rounded = [&](int rounding) {
        fesetround(rounding);
        const volatile f64 first = a, result = fma(first, f64(b), f64(c));
        return result;
    };
    const f64 down = rounded(FE_DOWNWARD), up = rounded(FE_UPWARD), nearest = rounded(FE_TONEAREST);
    u64 bits;
    memcpy(&bits, &down, sizeof bits);
    return down == up ? nearest : bits % 2 ? down : up;
}

static f64 relu(f64 value) { return value <= 0 ? 0 : value; }

static f64 unit(f64 value) { return value > 0 ? fmin(value, 1) : 0; }

// An integer in the format's precision, rounded in the current mode. Adding a large number of
// the same sign pushes out the bits that the format has no room for.
template <class T> f32 in_precision(long double integer) {
    const int spare = std::numeric_limits<long double>::digits - 1 - FORMAT<T>.fraction_bits;
    const int exponent = integer == 0 ? 0 : ilogbl(integer);
    const volatile long double large = copysignl(ldexpl(1, exponent + spare), integer);
    const volatile long double sum = integer + large;
    return copysignl(sum - large, integer);
}

#endif

#define COMPARISON(T, relation)                                                                    \
    SAME(relation##_##T, s32, T, __h##relation(a, b))                                              \
    SAME(relation##2_##T, T##x2, T##x2, __h##relation##2(a, b))                                    \
    SAME(relation##2_mask_##T, u32, T##x2, __h##relation##2_mask(a, b))                            \
    SAME(both_##relation##_##T, s32, T##x2, __hb##relation##2(a, b))

#define BINARY(T, name, suffix)                                                                    \
    SAME(name##suffix##_##T, T, T, __h##name##suffix(a, b))                                        \
    SAME(name##2##suffix##_##T, T##x2, T##x2, __h##name##2##suffix(a, b))

#define FUSED(T, suffix, clamp)                                                                    \
    EXACT(fma##suffix##_##T, T, T, __hfma##suffix(a, b, c), clamp(fused(a, b, c)))                 \
    EXACT(fma2##suffix##_##T, T##x2, T##x2, __hfma2##suffix(a, b, c),                              \
          T##x2(T(clamp(fused(a.x, b.x, c.x))), T(clamp(fused(a.y, b.y, c.y)))))

#define UNARY(T, name, ulps, exact)                                                                \
    NEAR(h##name##_##T, T, T, ulps, h##name(a), exact(f64(f32(a))))

#define HALF(T, name)                                                                              \
    BINARY(T, add, ) BINARY(T, sub, ) BINARY(T, mul, ) BINARY(T, min, ) BINARY(T, max, )           \
    BINARY(T, add, _sat) BINARY(T, sub, _sat) BINARY(T, mul, _sat) BINARY(T, mul, _rn)             \
    BINARY(T, min, _nan) BINARY(T, max, _nan)                                                      \
    FUSED(T, , ) FUSED(T, _sat, unit) FUSED(T, _relu, relu)                                        \
    COMPARISON(T, eq) COMPARISON(T, ne) COMPARISON(T, lt) COMPARISON(T, ge)                        \
    COMPARISON(T, equ) COMPARISON(T, neu) COMPARISON(T, leu) COMPARISON(T, gtu)                    \
    SAME(div_##T, T, T, __hdiv(a, b))                                                              \
    SAME(signs_##T, T, T, n & 1 ? __habs(a) : __hneg(a))                                           \
    SAME(signs2_##T, T##x2, T##x2, n & 1 ? __habs2(a) : __hneg2(a))                                \
    SAME(class_##T, s32, T, __hisnan(a) + 2 * __hisinf(a))                                         \
    SAME(isnan2_##T, T##x2, T##x2, __hisnan2(a))                                                   \
    SAME(swap_##T, T##x2, T##x2, __lowhigh2highlow(a))                                             \
    SAME(widen_##T, f32, T, f32(a))                                                                \
    SAME(widen2_##T, float2, T##x2, __##name##22float2(a))                                         \
    SAME(accumulate_##T, f32, T, f32(a) + f32(n))                                                  \
    SAME(from_double_##T, T, f64, __double2##name(a))                                              \
    SAME(from_floats_##T, T##x2, f32, __floats2##name##2_rn(a, b))                                 \
    SAME(to_char_##T, s8, T, __##name##2char_rz(a))                                                \
    SAME(to_uchar_##T, u8, T, __##name##2uchar_rz(a))                                              \
    UNARY(T, floor, 0, floor) UNARY(T, ceil, 0, ceil) UNARY(T, trunc, 0, trunc)                    \
    UNARY(T, rint, 0, rint) UNARY(T, sqrt, 0, sqrt) UNARY(T, rcp, 0, 1 /)                          \
    UNARY(T, exp, 0, exp) UNARY(T, exp2, 0, exp2) UNARY(T, log, 0, log) UNARY(T, log2, 0, log2)    \
    UNARY(T, tanh, 0, tanh) UNARY(T, tanh_approx, 1, tanh) UNARY(T, sin, 0, sin)

HALF(f16, half)
HALF(bf16, bfloat16)
SAME(bf16_to_f16, f16, bf16, f16(a))
SAME(f16_to_bf16, bf16, f16, bf16(a))

// Most of the headers' directed conversions of integers to bfloat16 have no host version.
#define INTEGER(r, I, name)                                                                        \
    ROUNDED(half2##name, I, f16, r, __half2##name##_##r(a), saturated<I>(f32(a)))                  \
    ROUNDED(bfloat162##name, I, bf16, r, __bfloat162##name##_##r(a), saturated<I>(f32(a)))         \
    SAME(name##2half_##r, f16, I, __##name##2half_##r(a))                                          \
    ROUNDED(name##2bfloat16, bf16, I, r, __##name##2bfloat16_##r(a), in_precision<bf16>(a))

#define CONVERSIONS(r)                                                                             \
    SAME(float2half_##r, f16, f32, __float2half_##r(a))                                            \
    SAME(float2bfloat16_##r, bf16, f32, __float2bfloat16_##r(a))                                   \
    INTEGER(r, s16, short) INTEGER(r, u16, ushort) INTEGER(r, s32, int) INTEGER(r, u32, uint)      \
    INTEGER(r, s64, ll) INTEGER(r, u64, ull)

EACH_ROUNDING(CONVERSIONS)

#define EIGHT_BITS(F)                                                                              \
    SAME(floats_to_##F, u16, float2, __nv_cvt_float2_to_fp8x2(a, __NV_SATFINITE, __NV_##F))        \
    SAME(halves_to_##F, u16, f16x2, __nv_cvt_halfraw2_to_fp8x2(a, __NV_SATFINITE, __NV_##F))       \
    SAME(halves_from_##F, f16x2, u16, f16x2(__nv_cvt_fp8x2_to_halfraw2(a, __NV_##F)))

EIGHT_BITS(E4M3)
EIGHT_BITS(E5M2)
