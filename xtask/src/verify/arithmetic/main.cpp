// Runs each case's kernel through the driver and its function on the host, and compares them.
//
// The arguments are the PTX files. A case that differs is named on standard error.

#include <cuda.h>

#include <cstdio>
#include <fstream>
#include <random>
#include <sstream>
#include <string>

#include "cases.h"

std::vector<Case>& cases() {
    static std::vector<Case> all;
    return all;
}

namespace {

void check(CUresult code, const char* what) {
    if (code != CUDA_SUCCESS) {
        fprintf(stderr, "%s failed with %d\n", what, code);
        exit(1);
    }
}
#define CHECK(call) check(call, #call)

u128 ones(int count) { return count == 0 ? 0 : ~u128{0} >> (128 - count); }

u128 sign_bit(Format format) { return u128{1} << (format.bits - 1); }

u128 infinity(Format format) { return ones(format.bits - 1) & ~ones(format.fraction_bits); }

u128 one(Format format) { return infinity(format) >> 1 & infinity(format); }

// Sixteen values, so that the first half of the rows holds every three of them.
std::vector<u128> edges(Format format) {
    const u128 sign = sign_bit(format);
    if (format.fraction_bits == 0) {
        const u128 all = ones(format.bits), half = ones(format.bits / 2);
        const u128 top_bytes = all / 255 * 128;
        return {0,    1,        2,        31,   32,       64,         all,       all - 1,
                sign, sign + 1, sign - 1, half, half + 1, all - half, top_bytes, all - top_bytes};
    }
    const u128 least = u128{1} << format.fraction_bits, unit = one(format), most = infinity(format);
    return {0,           sign,     1,        sign | (least - 1), least,        unit - least,
            unit,        unit + 1, unit - 1, sign | unit,        unit + least, sign | (most - 1),
            most - 1,    most,     sign | most, most | least >> 1};
}

class Inputs {
  public:
    // One value of each lane.
    u128 value(Format format) {
        u128 bits = 0;
        for (int lane = 0; lane < format.lanes; ++lane) {
            bits |= (scalar(format) & ones(format.bits)) << (lane * format.bits);
        }
        return bits;
    }

    int small() { return below(4) == 0 ? below(4400) - 2200 : below(140) - 6; }

  private:
    std::mt19937_64 random{134};

    int below(int limit) { return random() % limit; }

    // Runs of equal bits make the ties and carries that uniform bits almost never do.
    u128 pattern(int bits) {
        const u128 high = random(), noise = high << 64 | random();
        const u128 low = ones(below(bits + 1));
        const u128 patterns[] = {noise, noise & low, noise | low, noise & ~low, noise | ~low};
        return patterns[below(5)] & ones(bits);
    }

    u128 scalar(Format format) {
        const int kind = below(8);
        if (kind == 0) {
            return edges(format)[below(16)];
        }
        if (format.fraction_bits == 0 || kind == 1) {
            return pattern(format.bits);
        }
        // Near 1, in the integers' range, and where results underflow or overflow.
        const int bias = one(format) >> format.fraction_bits;
        const int exponents[] = {bias - 3 + below(6),  bias - 3 + below(6), bias - 14 + below(28),
                                 bias + below(66),     below(4),            2 * bias - below(4)};
        const u128 exponent = std::min(exponents[kind - 2], 2 * bias);
        const u128 sign = below(2) * sign_bit(format);
        return sign | exponent << format.fraction_bits | pattern(format.fraction_bits);
    }
};

// Which NaN a result is, is unspecified. An exact result has the right sign even if it is zero.
bool lane_agrees(Format format, unsigned ulps, u128 found, u128 expected) {
    if (format.fraction_bits == 0 || found == expected) {
        return found == expected;
    }
    const auto magnitude = [&](u128 bits) { return bits & ones(format.bits - 1); };
    const auto is_nan = [&](u128 bits) { return magnitude(bits) > infinity(format); };
    if (is_nan(found) || is_nan(expected)) {
        return is_nan(found) && is_nan(expected);
    }
    const auto rank = [&](u128 bits) -> s128 {
        return bits & sign_bit(format) ? -magnitude(bits) : bits;
    };
    const s128 distance = rank(found) - rank(expected);
    return ulps > 0 && std::max(distance, -distance) <= ulps;
}

bool agrees(const Case& test, u128 found, u128 expected) {
    for (int lane = 0; lane < test.out.lanes; ++lane) {
        const auto part = [&](u128 bits) {
            return bits >> (lane * test.out.bits) & ones(test.out.bits);
        };
        if (!lane_agrees(test.out, test.ulps, part(found), part(expected))) {
            return false;
        }
    }
    return true;
}

size_t bytes(Format format) { return format.bits * format.lanes / 8; }

std::string hex(u128 bits) {
    std::string digits;
    do {
        digits.insert(0, 1, "0123456789abcdef"[bits % 16]);
    } while (bits /= 16);
    return "0x" + digits;
}

u128 read(const u8* from, size_t size) {
    u128 bits = 0;
    memcpy(&bits, from, size);
    return bits;
}

// The bytes of `ROWS` rows, each of which ends in `n` and its padding.
std::vector<u8> make_rows(const Case& test, size_t n_offset, Inputs& inputs) {
    const std::vector<u128> edge = edges(test.in);
    const size_t size = bytes(test.in);
    std::vector<u8> rows(ROWS * test.row_bytes);
    for (unsigned index = 0; index < ROWS; ++index) {
        u8* row = &rows[index * test.row_bytes];
        for (int operand = 0; operand < 3; ++operand) {
            u128 bits = inputs.value(test.in);
            if (index < ROWS / 2) {
                bits = (bits & ~ones(test.in.bits)) | edge[index >> (4 * operand) & 15];
            }
            memcpy(row + operand * size, &bits, size);
        }
        const int n = inputs.small();
        memcpy(row + n_offset, &n, sizeof n);
    }
    return rows;
}

std::vector<u8> launch(CUfunction kernel, const std::vector<u8>& rows, size_t result_bytes) {
    std::vector<u8> results(ROWS * result_bytes);
    CUdeviceptr in, out;
    CHECK(cuMemAlloc(&in, rows.size()));
    CHECK(cuMemAlloc(&out, results.size()));
    CHECK(cuMemcpyHtoD(in, rows.data(), rows.size()));
    void* arguments[] = {&in, &out};
    CHECK(cuLaunchKernel(kernel, ROWS / 256, 1, 1, 256, 1, 1, 0, nullptr, arguments, nullptr));
    CHECK(cuMemcpyDtoH(results.data(), out, results.size()));
    CHECK(cuMemFree(in));
    CHECK(cuMemFree(out));
    return results;
}

bool passes(const Case& test, CUfunction kernel) {
    Inputs inputs;
    const size_t in = bytes(test.in), out = bytes(test.out), n_offset = (3 * in + 3) / 4 * 4;
    const std::vector<u8> rows = make_rows(test, n_offset, inputs);
    const std::vector<u8> results = launch(kernel, rows, out);
    unsigned wrong = 0;
    std::string example;
    for (unsigned index = 0; index < ROWS; ++index) {
        const u8* row = &rows[index * test.row_bytes];
        fesetround(test.rounding);
        const u128 expected = test.call(test.function, row);
        fesetround(FE_TONEAREST);
        const u128 found = read(&results[index * out], out);
        if (!agrees(test, found, expected) && wrong++ == 0) {
            example = "a = " + hex(read(row, in)) + ", b = " + hex(read(row + in, in)) +
                      ", c = " + hex(read(row + 2 * in, in)) +
                      ", n = " + std::to_string(static_cast<int>(read(row + n_offset, 4))) +
                      ": the kernel gives " + hex(found) + ", the host " + hex(expected);
        }
    }
    if (wrong > 0) {
        fprintf(stderr, "%s: %u of %u differ, as for %s\n", test.name, wrong, ROWS,
                example.c_str());
    }
    return wrong == 0;
}

CUlibrary load(const char* path) {
    std::stringstream text;
    text << std::ifstream(path).rdbuf();
    CUlibrary library;
    check(cuLibraryLoadData(&library, text.str().c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0),
          path);
    return library;
}

CUfunction find(const std::vector<CUlibrary>& libraries, const std::string& name) {
    CUkernel kernel = nullptr;
    const bool found = std::any_of(libraries.begin(), libraries.end(), [&](CUlibrary library) {
        return cuLibraryGetKernel(&kernel, library, name.c_str()) == CUDA_SUCCESS;
    });
    check(found ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND, name.c_str());
    CUfunction function;
    CHECK(cuKernelGetFunction(&function, kernel));
    return function;
}

} // namespace

int main(int count, char** arguments) {
    CUcontext context;
    CHECK(cuInit(0));
    CHECK(cuDevicePrimaryCtxRetain(&context, 0));
    CHECK(cuCtxSetCurrent(context));
    std::vector<CUlibrary> libraries;
    std::transform(arguments + 1, arguments + count, std::back_inserter(libraries), load);

    bool all_pass = !cases().empty();
    for (const Case& test : cases()) {
        all_pass &= passes(test, find(libraries, std::string("case_") + test.name));
    }
    for (CUlibrary library : libraries) {
        CHECK(cuLibraryUnload(library));
    }
    CHECK(cuDevicePrimaryCtxRelease(0));
    printf("%zu functions on %u inputs each", cases().size(), ROWS);
    return all_pass ? 0 : 1;
}
