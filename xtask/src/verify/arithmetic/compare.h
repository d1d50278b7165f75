// The host's side of a case: its inputs, its expected results and the comparison.
#pragma once

#include <algorithm>
#include <cfenv>
#include <limits>
#include <vector>

constexpr unsigned ROWS = 8192;

// The bits of one value, or of each half of a pair. An integer has no fraction.
struct Format {
    int bits;
    int fraction_bits;
    int lanes;
};

template <class T> constexpr Format FORMAT{8 * sizeof(T), 0, 1};
template <> inline constexpr Format FORMAT<f16>{16, 10, 1};
template <> inline constexpr Format FORMAT<f16x2>{16, 10, 2};
template <> inline constexpr Format FORMAT<bf16>{16, 7, 1};
template <> inline constexpr Format FORMAT<bf16x2>{16, 7, 2};
template <> inline constexpr Format FORMAT<f32>{32, 23, 1};
template <> inline constexpr Format FORMAT<float2>{32, 23, 2};
template <> inline constexpr Format FORMAT<f64>{64, 52, 1};

using AnyFunction = void (*)();

struct Case {
    const char* name;
    int rounding;
    unsigned ulps;
    Format in, out;
    AnyFunction function;
    // Calls `function` on the bytes of a `Row`.
    u128 (*call)(AnyFunction function, const void* row);
    size_t row_bytes;
};

std::vector<Case>& cases();

template <class Out, class In>
bool declare(const char* name, int rounding, unsigned ulps, Out (*function)(Row<In>)) {
    const auto call = [](AnyFunction any, const void* bytes) {
        Row<In> row;
        memcpy(static_cast<void*>(&row), bytes, sizeof row);
        const Out result = reinterpret_cast<Out (*)(Row<In>)>(any)(row);
        u128 bits = 0;
        memcpy(&bits, &result, sizeof result);
        return bits;
    };
    cases().push_back({name, rounding, ulps, FORMAT<In>, FORMAT<Out>,
                       reinterpret_cast<AnyFunction>(function), call, sizeof(Row<In>)});
    return true;
}

// What a GPU makes of a float that is out of an integer's range, where C++ says nothing.
template <class Integer, class Float> Integer saturated(Float value) {
    using Limits = std::numeric_limits<Integer>;
    const long double whole = nearbyintl(static_cast<double>(value));
    if (whole != whole) {
        const bool has_64_bits = sizeof(Integer) == 8 || sizeof(Float) == 8;
        return has_64_bits ? static_cast<Integer>(1ULL << (8 * sizeof(Integer) - 1)) : 0;
    }
    return std::clamp<long double>(whole, Limits::min(), Limits::max());
}
