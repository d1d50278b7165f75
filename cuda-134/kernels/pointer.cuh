// Put, get and reduce through pointers: a GPU's own endpoints, and mapped peer memory.
#pragma once

#include "pipeline.cuh"

namespace cuda_134 {

constexpr u32 REDUCE_THREADS = 512;

struct PointerEdges {
  CUDA_134_INLINE void operator()(const Transfer& t) const {
    for (u32 side = 0; side < 2; ++side) {
      const Edge e = edge(t, side);
      const u64 at = e.start + lane();
      if (lane() < e.length) global<u8>(t.destination)[at] = global<const u8>(t.source)[at];
    }
  }
};

CUDA_134_INLINE u64 first_item() { return blockIdx.x * REDUCE_THREADS + threadIdx.x; }
CUDA_134_INLINE u64 item_stride() { return gridDim.x * REDUCE_THREADS; }

// One element for each `red`. Loads go in batches, to keep more than one in flight a thread.
template <class Element, class Red>
CUDA_134_INLINE void reduce_elements(const Transfer& t, Red red) {
  constexpr u32 BATCH = 4;
  const u64 bytes = t.head + t.body + t.tail;
  const u64 step = item_stride() * sizeof(Element);
  u64 at = first_item() * sizeof(Element);
#pragma unroll 1
  for (; at + (BATCH - 1) * step < bytes; at += BATCH * step) {
    Element values[BATCH];
    for (u32 i = 0; i < BATCH; ++i) values[i] = *global<const Element>(t.source + at + i * step);
    for (u32 i = 0; i < BATCH; ++i) red(t.destination + at + i * step, values[i]);
  }
#pragma unroll 1
  for (; at < bytes; at += step) red(t.destination + at, *global<const Element>(t.source + at));
}

// The next 16 of `left` bytes, from an address that may be only 2-byte aligned. Zeros pad it.
CUDA_134_INLINE uint4 load_block(u64 address, u64 left) {
  if (address % BLOCK == 0 && left >= BLOCK) return *global<const uint4>(address);
  const auto half = [&](u32 i) -> u32 { return 2 * i < left ? global<const u16>(address)[i] : 0; };
  const auto word = [&](u32 i) { return half(2 * i) | half(2 * i + 1) << 16; };
  return {word(0), word(1), word(2), word(3)};
}

// Min and max of the half types exist only as vectors. A float reduction's destination is always
// whole blocks, so f32 and the halves go 16 bytes at a time.
CUDA_134_INLINE void red_block(u8 kind, u64 to, uint4 v) {
#define CUDA_134_CASE(op, type, instruction)                                                  \
  case reduction(Op::op, Type::type):                                                         \
    asm volatile("red.relaxed.sys.global." instruction " [%0], {%1, %2, %3, %4};" ::"l"(to),  \
                 "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w)                                       \
                 : "memory");                                                                 \
    break;
  switch (kind) {
    CUDA_134_CASE(Add, F32, "add.v4.f32")
    CUDA_134_CASE(Add, F16, "add.noftz.v4.f16x2")
    CUDA_134_CASE(Min, F16, "min.noftz.v4.f16x2")
    CUDA_134_CASE(Max, F16, "max.noftz.v4.f16x2")
    CUDA_134_CASE(Add, Bf16, "add.noftz.v4.bf16x2")
    CUDA_134_CASE(Min, Bf16, "min.noftz.v4.bf16x2")
    CUDA_134_CASE(Max, Bf16, "max.noftz.v4.bf16x2")
    default: __trap();
  }
#undef CUDA_134_CASE
}

CUDA_134_INLINE void reduce_blocks(const Transfer& t) {
  const u64 bytes = t.head + t.body + t.tail;
#pragma unroll 1
  for (u64 at = first_item() * BLOCK; at < bytes; at += item_stride() * BLOCK) {
    red_block(t.reduction, t.destination + at, load_block(t.source + at, bytes - at));
  }
}

// Bulk reductions are atomic only within one GPU at PTX 9.0, so threads issue `red.sys`.
CUDA_134_INLINE void reduce_by_pointer(const Transfer& t) {
#define CUDA_134_CASE(op, type, instruction, Element, constraint)                             \
  case reduction(Op::op, Type::type):                                                         \
    return reduce_elements<Element>(t, [](u64 to, Element value) {                            \
      asm volatile("red.relaxed.sys.global." instruction " [%0], %1;" ::"l"(to),              \
                   constraint(value)                                                          \
                   : "memory");                                                               \
    });
  switch (t.reduction) {
    CUDA_134_CASE(Add, U32, "add.u32", u32, "r")
    CUDA_134_CASE(Min, U32, "min.u32", u32, "r")
    CUDA_134_CASE(Max, U32, "max.u32", u32, "r")
    CUDA_134_CASE(Min, S32, "min.s32", u32, "r")
    CUDA_134_CASE(Max, S32, "max.s32", u32, "r")
    CUDA_134_CASE(And, U32, "and.b32", u32, "r")
    CUDA_134_CASE(Or, U32, "or.b32", u32, "r")
    CUDA_134_CASE(Xor, U32, "xor.b32", u32, "r")
    CUDA_134_CASE(Add, U64, "add.u64", u64, "l")
    CUDA_134_CASE(Min, U64, "min.u64", u64, "l")
    CUDA_134_CASE(Max, U64, "max.u64", u64, "l")
    CUDA_134_CASE(Min, S64, "min.s64", u64, "l")
    CUDA_134_CASE(Max, S64, "max.s64", u64, "l")
    CUDA_134_CASE(And, U64, "and.b64", u64, "l")
    CUDA_134_CASE(Or, U64, "or.b64", u64, "l")
    CUDA_134_CASE(Xor, U64, "xor.b64", u64, "l")
    CUDA_134_CASE(Add, F64, "add.f64", double, "d")
    default: return reduce_blocks(t);
  }
#undef CUDA_134_CASE
}

}  // namespace cuda_134

CUDA_134_PIPELINE(pointer_copy, cuda_134::PointerSource, cuda_134::PointerSink,
                  cuda_134::PointerEdges)

extern "C" __global__ __launch_bounds__(cuda_134::REDUCE_THREADS) void pointer_reduce(
    const cuda_134::Transfer t) {
  __shared__ bool skip;
  if (threadIdx.x == 0) {
    skip = t.status.failed();
    if (t.acquire) cuda_134::acquire_from_fabric();
  }
  __syncthreads();
  if (skip) return;
  cuda_134::reduce_by_pointer(t);
  if (CUDA_134_FABRIC && t.release) {
    __syncthreads();
    if (threadIdx.x == 0) cuda_134::release_to_fabric();
  }
}
