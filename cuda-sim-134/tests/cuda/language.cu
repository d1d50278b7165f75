// Ordinary CUDA C++: calls, variables, the heap, printf and assert.
// `language.rs` works out the same on the CPU.

#include <cassert>
#include <cstdint>
#include <cstdio>

__device__ __noinline__ uint32_t ackermann(uint32_t m, uint32_t n) {
    if (m == 0) return n + 1;
    return ackermann(m - 1, n == 0 ? 1 : ackermann(m, n - 1));
}

extern "C" __global__ void recurse(uint32_t* out, uint64_t m) {
    out[threadIdx.x] = ackermann(m, threadIdx.x);
}

// Each level keeps an array on the stack, and the next level reads it through a pointer.
__device__ __noinline__ uint32_t chain(const uint32_t* outer, uint32_t depth) {
    uint32_t own[5];
    for (uint32_t i = 0; i < 5; i++) own[i] = outer[(i + depth) % 5] * 3 + i;
    return depth == 0 ? own[0] : chain(own, depth - 1) ^ own[depth % 5];
}

extern "C" __global__ void frames(uint32_t* out, uint64_t depth) {
    const uint32_t first[5] = {threadIdx.x, 1, 2, 3, 4};
    out[threadIdx.x] = chain(first, depth);
}

struct Mixed {
    int8_t small;
    int16_t middle;
    uint32_t words[3];
    double real;
};

__device__ __noinline__ Mixed turn(Mixed value, int8_t step, uint32_t index) {
    value.small -= step;
    value.middle *= step;
    value.words[index % 3] += 100;
    value.real /= 2;
    return value;
}

extern "C" __global__ void by_value(int32_t* out) {
    const int32_t t = threadIdx.x;
    const Mixed value = turn({int8_t(t), int16_t(t), {1, 2, 3}, 10.0 * t}, -3 - t, t);
    out[t] = value.small + value.middle + value.words[1] + int32_t(value.real);
}

using Operation = uint32_t (*)(uint32_t, uint32_t);
__device__ uint32_t plus(uint32_t a, uint32_t b) { return a + b; }
__device__ uint32_t times(uint32_t a, uint32_t b) { return a * b; }
__device__ Operation operations[3] = {plus, times, nullptr};

struct Shape {
    __device__ virtual uint32_t area() const = 0;
};
struct Square : Shape {
    uint32_t side;
    __device__ explicit Square(uint32_t side) : side(side) {}
    __device__ uint32_t area() const override { return side * side; }
};
struct Strip : Shape {
    uint32_t length;
    __device__ explicit Strip(uint32_t length) : length(length) {}
    __device__ uint32_t area() const override { return 2 * length; }
};
__device__ __noinline__ uint32_t area_of(const Shape& shape) { return shape.area(); }

extern "C" __global__ void indirect(uint32_t* out, uint64_t choices) {
    const uint32_t t = threadIdx.x;
    const uint32_t area = t % 3 == 0 ? area_of(Square(t)) : area_of(Strip(t));
    out[t] = operations[t % choices](area, 7);
}

// Shared memory that a function declares is the block's, and a barrier works inside a call.
__device__ __noinline__ uint32_t from_neighbour(uint32_t value) {
    __shared__ uint32_t values[64];
    __syncthreads();
    values[threadIdx.x] = value;
    __syncthreads();
    return values[(threadIdx.x + 1) % 64];
}

extern "C" __global__ void rotate_twice(uint32_t* out) {
    out[threadIdx.x] = from_neighbour(from_neighbour(threadIdx.x * threadIdx.x));
}

__device__ uint32_t launches = 40;
__device__ uint32_t zeroed[4];
__device__ uint32_t* third = &zeroed[2];
__constant__ float weights[2][2] = {{0.5f, -2.0f}, {8.0f}};
__constant__ int16_t offsets[3] = {-1, 2, -3};
__managed__ uint32_t visits = 7;

extern "C" __global__ void variables(int32_t* out) {
    const uint32_t t = threadIdx.x;
    atomicAdd(third, t);
    if (t == 0) launches++, visits++;
    out[t] = int32_t(weights[t / 2][t % 2] * 4) + offsets[t % 3];
}

extern "C" __global__ void take(uint32_t** blocks, uint64_t words) {
    uint32_t* block = new uint32_t[words];
    if (block != nullptr) block[0] = block[words - 1] = threadIdx.x;
    blocks[threadIdx.x] = block;
}

extern "C" __global__ void give_back(uint32_t** blocks, uint64_t words) {
    const uint32_t* block = blocks[threadIdx.x];
    if (block != nullptr && (block[0] != threadIdx.x || block[words - 1] != threadIdx.x)) __trap();
    delete[] block;
}

extern "C" __global__ void print(uint64_t value) {
    const char* name = value % 2 ? "odd" : "even";
    printf("%c|%5d|%-4x|%llu|%.2f|%e|%g|%6.3s|%%\n", 'a', -int(value), unsigned(value),
           (unsigned long long)value << 33, value / 8.0f, value * 1e3, value / 1e7, name);
}

extern "C" __global__ void insist(uint32_t* out, uint64_t limit) {
    assert(threadIdx.x < limit);
    out[threadIdx.x] = 1;
}
