// Declares cases. nvcc makes each a kernel, and the host's compiler a function to compare it with.
//
// An expression may use `a`, `b` and `c`, of the case's input type, and the small integer `n`.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

using s8 = int8_t;
using u8 = uint8_t;
using s16 = int16_t;
using u16 = uint16_t;
using s32 = int32_t;
using u32 = uint32_t;
using s64 = long long;
using u64 = unsigned long long;
using s128 = __int128;
using u128 = unsigned __int128;
using f16 = __half;
using f16x2 = __half2;
using bf16 = __nv_bfloat16;
using bf16x2 = __nv_bfloat162;
using f32 = float;
using f64 = double;

template <class T> struct Row {
    T a, b, c;
    int n;
};

#ifdef __CUDACC__

#define CASE(name, Out, In, rounding, ulps, on_device, on_host)                                    \
    extern "C" __global__ void case_##name(const Row<In>* rows, Out* results) {                    \
        const unsigned index = blockIdx.x * blockDim.x + threadIdx.x;                              \
        [[maybe_unused]] const auto [a, b, c, n] = rows[index];                                    \
        results[index] = on_device;                                                                \
    }

#else

#include "compare.h"

#define CASE(name, Out, In, rounding, ulps, on_device, on_host)                                    \
    static const bool case_##name = declare<Out, In>(#name, rounding, ulps, [](Row<In> row) {      \
        [[maybe_unused]] const auto [a, b, c, n] = row;                                            \
        return static_cast<Out>(on_host);                                                          \
    });

#endif

// A device intrinsic, and what it is defined to give. The host rounds as the suffix says.
#define ROUNDED(name, Out, In, suffix, on_device, on_host)                                         \
    CASE(name##_##suffix, Out, In, ROUNDING_##suffix, 0, on_device, on_host)
#define ROUNDING_rn FE_TONEAREST
#define ROUNDING_rz FE_TOWARDZERO
#define ROUNDING_rd FE_DOWNWARD
#define ROUNDING_ru FE_UPWARD
#define EACH_ROUNDING(MACRO) MACRO(rn) MACRO(rz) MACRO(rd) MACRO(ru)

// An approximation, and the most that NVIDIA says it is from the correctly rounded result.
#define NEAR(name, Out, In, ulps, on_device, on_host)                                              \
    CASE(name, Out, In, FE_TONEAREST, ulps, on_device, on_host)
// A device intrinsic, and what it is defined to give.
#define EXACT(name, Out, In, on_device, on_host) NEAR(name, Out, In, 0, on_device, on_host)
// One expression for both sides.
#define SAME(name, Out, In, expression) EXACT(name, Out, In, expression, expression)
