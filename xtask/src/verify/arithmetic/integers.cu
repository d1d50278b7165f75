// Integers of 8 to 128 bits, and the bit intrinsics.

#include "cases.h"

#define BOTH __host__ __device__ inline

template <class T> constexpr int WIDTH = 8 * sizeof(T);

// `b`, unless dividing by it is undefined.
template <class T> BOTH T divisor(T a, T b) {
    const T least = static_cast<T>(u128{1} << (WIDTH<T> - 1));
    return b == 0 || (b == static_cast<T>(-1) && a == least) ? T{3} : b;
}

template <class U> BOTH U rotate(U a, unsigned n) {
    return a << n % WIDTH<U> | a >> -n % WIDTH<U>;
}

// `U` is an unsigned type that is at least as wide, in which overflow is defined.
#define INTEGER(T, U)                                                                              \
    SAME(sum_##T, T, T, T(U(a) + U(b) - U(c)))                                                     \
    SAME(product_##T, T, T, T(U(a) * U(b) + U(c)))                                                 \
    SAME(quotient_##T, T, T, T(a / divisor(a, b)))                                                 \
    SAME(remainder_##T, T, T, T(a % divisor(a, b)))                                                \
    SAME(by_constants_##T, T, T, T((a / 7) ^ (b % 10) ^ (c / 16)))                                 \
    SAME(logic_##T, T, T, T((a & b) | (~a & c)))                                                   \
    SAME(left_##T, T, T, T(U(a) << (n & (WIDTH<T> - 1))))                                          \
    SAME(right_##T, T, T, T(a >> (n & (WIDTH<T> - 1))))                                            \
    SAME(field_##T, T, T, T(T(U(a) << 2) >> 5))                                                    \
    SAME(clamp_##T, T, T, a < b ? b : a > c ? c : a)                                               \
    SAME(distance_##T, T, T, T(a > b ? U(a) - U(b) : U(b) - U(a)))                                 \
    SAME(order_##T, s32, T, (a < b) + 2 * (a <= c) + 4 * (b == c) + 8 * !a)                        \
    SAME(widen_##T, s128, T, s128(a))                                                              \
    SAME(narrow_##T, s64, T, s64(s8(a)) + u16(b) + s32(c))

INTEGER(s8, u32)
INTEGER(u8, u32)
INTEGER(s16, u32)
INTEGER(u16, u32)
INTEGER(s32, u32)
INTEGER(u32, u32)
INTEGER(s64, u64)
INTEGER(u64, u64)
INTEGER(s128, u128)
INTEGER(u128, u128)

SAME(wide_s16, s32, s16, s32(a) * b + c)
SAME(wide_s32, s64, s32, s64(a) * b + c)
SAME(wide_u32, u64, u32, u64(a) * b + c)
SAME(wide_s64, s128, s64, s128(a) * b + c)
SAME(wide_u64, u128, u64, u128(a) * b + c)
SAME(rotate_u32, u32, u32, rotate(a, n))
SAME(rotate_u64, u64, u64, rotate(a, n))
SAME(abs_s32, s32, s32, abs(a | 1))
SAME(abs_s64, s64, s64, llabs(a | 1))
SAME(low_bits, u32, u32, a & ((1U << (n & 31)) - 1))
SAME(extend_low_bits, s32, u32, s32(a << (n & 31)) >> (n & 31))

#ifndef __CUDACC__

template <class U> U reversed(U a) {
    U result = 0;
    for (int bit = 0; bit < WIDTH<U>; ++bit) {
        result = result << 1 | (a >> bit & 1);
    }
    return result;
}

static u32 permuted(u32 a, u32 b, u32 selectors) {
    const u64 bytes = u64(b) << 32 | a;
    u32 result = 0;
    for (int index = 0; index < 4; ++index) {
        result |= u32(u8(bytes >> 8 * (selectors >> 4 * index & 7))) << 8 * index;
    }
    return result;
}

static s32 nth_set_bit(u32 mask, int base, int offset) {
    if (offset == 0) {
        return mask >> base & 1 ? base : -1;
    }
    const int step = offset > 0 ? 1 : -1;
    for (int bit = base; bit >= 0 && bit < 32; bit += step) {
        if (mask >> bit & 1 && (offset -= step) == 0) {
            return bit;
        }
    }
    return -1;
}

template <class Lane> s32 lane(u32 word, int index) { return Lane(word >> index * WIDTH<Lane>); }

template <class A, class B> u32 dot(u32 a, u32 b, u32 sum) {
    for (int index = 0; index < 32 / WIDTH<A>; ++index) {
        sum += lane<A>(a, index) * lane<B>(b, index);
    }
    return sum;
}

template <class Lane, class Function> u32 by_lane(u32 a, u32 b, u32 c, Function function) {
    u32 result = 0;
    for (int index = 0; index < 32 / WIDTH<Lane>; ++index) {
        const u32 value =
            function(lane<Lane>(a, index), lane<Lane>(b, index), lane<Lane>(c, index));
        result |= (value & ((1U << WIDTH<Lane>) - 1)) << index * WIDTH<Lane>;
    }
    return result;
}

#endif

EXACT(popc, s32, u32, __popc(a), __builtin_popcount(a))
EXACT(popcll, s32, u64, __popcll(a), __builtin_popcountll(a))
EXACT(clz, s32, u32, __clz(a), a ? __builtin_clz(a) : 32)
EXACT(clzll, s32, u64, __clzll(a), a ? __builtin_clzll(a) : 64)
EXACT(ffs, s32, s32, __ffs(a), __builtin_ffs(a))
EXACT(ffsll, s32, s64, __ffsll(a), __builtin_ffsll(a))
EXACT(brev, u32, u32, __brev(a), reversed(a))
EXACT(brevll, u64, u64, __brevll(a), reversed(a))
EXACT(byte_perm, u32, u32, __byte_perm(a, b, c), permuted(a, b, c))
EXACT(fns, s32, u32, __fns(a, b % 32, n % 9 - 4), nth_set_bit(a, b % 32, n % 9 - 4))
EXACT(funnel_l, u32, u32, __funnelshift_l(a, b, n), (u64(b) << 32 | a) << (n & 31) >> 32)
EXACT(funnel_r, u32, u32, __funnelshift_r(a, b, n), (u64(b) << 32 | a) >> (n & 31))
EXACT(funnel_lc, u32, u32, __funnelshift_lc(a, b, n),
      (u64(b) << 32 | a) << std::min<u32>(n, 32) >> 32)
EXACT(funnel_rc, u32, u32, __funnelshift_rc(a, b, n), (u64(b) << 32 | a) >> std::min<u32>(n, 32))
EXACT(mulhi, s32, s32, __mulhi(a, b), s64(a) * b >> 32)
EXACT(umulhi, u32, u32, __umulhi(a, b), u64(a) * b >> 32)
EXACT(mul64hi, s64, s64, __mul64hi(a, b), s128(a) * b >> 64)
EXACT(umul64hi, u64, u64, __umul64hi(a, b), u128(a) * b >> 64)
EXACT(mul24, s32, u32, __mul24(a, b), s64(s32(a << 8) >> 8) * (s32(b << 8) >> 8))
EXACT(umul24, u32, u32, __umul24(a, b), (a & 0xffffff) * (b & 0xffffff))
EXACT(sad, u32, s32, __sad(a, b, c), llabs(s64(a) - b) + c)
EXACT(usad, u32, u32, __usad(a, b, c), llabs(s64(a) - b) + c)
EXACT(rhadd, s32, s32, __rhadd(a, b), (s64(a) + b + 1) >> 1)
EXACT(uhadd, u32, u32, __uhadd(a, b), (u64(a) + b) >> 1)
EXACT(dp4a_s, s32, s32, __dp4a(a, b, c), (dot<s8, s8>(a, b, c)))
EXACT(dp4a_u, u32, u32, __dp4a(a, b, c), (dot<u8, u8>(a, b, c)))
EXACT(dp2a_lo, s32, s32, __dp2a_lo(a, b, c), (dot<s16, s8>(a, b, c)))
EXACT(dp2a_hi, u32, u32, __dp2a_hi(a, b, c), (dot<u16, u8>(a, b >> 16, c)))
EXACT(vimax_relu, s32, s32, __vimax_s32_relu(a, b), std::max({a, b, 0}))
EXACT(vimin3_relu, s32, s32, __vimin3_s32_relu(a, b, c), std::max(std::min({a, b, c}), 0))

// The same operation on each byte or half of a word, whose values are `x`, `y` and `z`.
#define LANES(name, Lane, on_device, in_a_lane)                                                    \
    EXACT(name, u32, u32, on_device,                                                               \
          by_lane<Lane>(a, b, c, [](s32 x, s32 y, [[maybe_unused]] s32 z) { return in_a_lane; }))

LANES(vimax3_u16x2, u16, __vimax3_u16x2(a, b, c), std::max({x, y, z}))
LANES(vimin_s16x2_relu, s16, __vimin_s16x2_relu(a, b), std::max(std::min(x, y), 0))
LANES(viaddmin_s16x2, s16, __viaddmin_s16x2(a, b, c), std::min<s32>(s16(x + y), z))
LANES(vadd2, u16, __vadd2(a, b), x + y)
LANES(vadd4, u8, __vadd4(a, b), x + y)
LANES(vsub4, u8, __vsub4(a, b), x - y)
LANES(vaddss2, s16, __vaddss2(a, b), std::clamp(x + y, -32768, 32767))
LANES(vaddus4, u8, __vaddus4(a, b), std::min(x + y, 255))
LANES(vsubss4, s8, __vsubss4(a, b), std::clamp(x - y, -128, 127))
LANES(vavgu4, u8, __vavgu4(a, b), (x + y + 1) / 2)
LANES(vabsdiffu4, u8, __vabsdiffu4(a, b), abs(x - y))
LANES(vabsdiffs2, s16, __vabsdiffs2(a, b), abs(x - y))
LANES(vabsdiffu2, u16, __vabsdiffu2(a, b), abs(x - y))
LANES(vabsdiffs4, s8, __vabsdiffs4(a, b), abs(x - y))
LANES(vmaxs4, s8, __vmaxs4(a, b), std::max(x, y))
LANES(vminu2, u16, __vminu2(a, b), std::min(x, y))
LANES(vcmpeq4, u8, __vcmpeq4(a, b), -(x == y))
LANES(vcmpgts4, s8, __vcmpgts4(a, b), -(x > y))
LANES(vsetltu2, u16, __vsetltu2(a, b), x < y)
EXACT(vsadu4, u32, u32, __vsadu4(a, b),
      (dot<u8, u8>(by_lane<u8>(a, b, c, [](s32 x, s32 y, s32) { return abs(x - y); }),
                   0x01010101, 0)))
