// The math library, whose code nvcc puts in the kernel. The errors are those of the CUDA
// Programming Guide, and the host computes in `long double`.

#include "cases.h"

#define UNARY(name, float_ulps, double_ulps)                                                       \
    NEAR(name##_f32, f32, f32, float_ulps, name##f(a), name##l(a))                                 \
    NEAR(name##_f64, f64, f64, double_ulps, name(a), name##l(a))

#define BINARY(name, float_ulps, double_ulps, second)                                              \
    NEAR(name##_f32, f32, f32, float_ulps, name##f(a, second), name##l(a, second))                 \
    NEAR(name##_f64, f64, f64, double_ulps, name(a, second), name##l(a, second))

#define rsqrtl(a) (1 / sqrtl(a))

UNARY(rsqrt, 2, 1)
UNARY(cbrt, 1, 1)
UNARY(exp, 2, 1)
UNARY(exp2, 2, 1)
UNARY(exp10, 2, 1)
UNARY(expm1, 1, 1)
UNARY(log, 1, 1)
UNARY(log2, 1, 1)
UNARY(log10, 2, 1)
UNARY(log1p, 1, 1)
UNARY(logb, 0, 0)
UNARY(sin, 2, 2)
UNARY(cos, 2, 2)
UNARY(tan, 4, 2)
UNARY(asin, 2, 2)
UNARY(acos, 2, 2)
UNARY(atan, 2, 2)
UNARY(sinh, 3, 2)
UNARY(cosh, 2, 1)
UNARY(tanh, 2, 1)
UNARY(asinh, 3, 3)
UNARY(acosh, 4, 3)
UNARY(atanh, 3, 2)
UNARY(erf, 2, 2)
UNARY(erfc, 4, 5)
UNARY(tgamma, 5, 10)
BINARY(atan2, 3, 2, b)
BINARY(hypot, 3, 2, b)
BINARY(pow, 4, 2, b)
BINARY(fmod, 0, 0, b)
BINARY(remainder, 0, 0, b)
BINARY(ldexp, 0, 0, n)
SAME(nextafter_f32, f32, f32, nextafterf(a, b))
SAME(nextafter_f64, f64, f64, nextafter(a, b))
EXACT(frsqrt_rn, f32, f32, __frsqrt_rn(a), rsqrtl(a))

// A divisor above 2^126 counts as infinite.
NEAR(fdividef, f32, f32, 2, __fdividef(a, b), a / (fabs(b) > 0x1p126f ? b * INFINITY : b))

// These have an absolute error, below 2^-21, near zero. Adding 3 makes an ulp 2^-22.
#define ANGLE (fabs(a) < 3 ? a : 1)
NEAR(fast_sin, f32, f32, 3, 3 + __sinf(ANGLE), 3 + sinl(ANGLE))
NEAR(fast_cos, f32, f32, 3, 3 + __cosf(ANGLE), 3 + cosl(ANGLE))
