// The argument of every transfer kernel. `fabric/plan.rs` and `fabric/launch.rs` fill it in.
#pragma once

#include <cuda_134/device.cuh>

namespace cuda_134 {

constexpr u32 WARP = 32;
constexpr u32 ALL_LANES = 0xffffffff;

// The range is cut where the destination is aligned: a head, a body of whole blocks, and a tail.
struct Transfer {
  u64 source;       // an address, or an offset in `endpoint`
  u64 destination;  // likewise
  u64 body;         // bytes
  u64 identity;     // pads a reduction's partial blocks
  Status status;
  u32 endpoint;
  u32 chunk;  // bytes that an issuer moves at a time
  u8 head;    // bytes, at most 31
  u8 tail;    // likewise
  u8 issuers;  // warps of each block that move the body; the next warp moves head and tail
  u8 reduction;
  bool acquire;  // a pointer of this transfer is into an endpoint
  bool release;  // and is written
};
static_assert(sizeof(Transfer) == 64, "the host's Transfer must match");

enum class Op : u8 { Add, Min, Max, And, Or, Xor };
enum class Type : u8 { U32, S32, U64, S64, F16, Bf16, F32, F64 };

constexpr __host__ __device__ u8 reduction(Op op, Type type) {
  return static_cast<u8>(op) * 8 + static_cast<u8>(type);
}

// Every reduction that the fabric has: X(Op, Type, PTX operation, PTX type).
#define CUDA_134_REDUCTIONS(X)                                                  \
  X(Add, U32, add, u32) X(Add, U64, add, u64) X(Add, F16, add, f16)             \
  X(Add, Bf16, add, bf16) X(Add, F32, add, f32) X(Add, F64, add, f64)           \
  X(Min, U32, min, u32) X(Min, S32, min, s32) X(Min, U64, min, u64)             \
  X(Min, S64, min, s64) X(Min, F16, min, f16) X(Min, Bf16, min, bf16)           \
  X(Max, U32, max, u32) X(Max, S32, max, s32) X(Max, U64, max, u64)             \
  X(Max, S64, max, s64) X(Max, F16, max, f16) X(Max, Bf16, max, bf16)           \
  X(And, U32, and, b32) X(And, U64, and, b64) X(Or, U32, or, b32)               \
  X(Or, U64, or, b64) X(Xor, U32, xor, b32) X(Xor, U64, xor, b64)

// The head (side 0) or the tail (side 1), as bytes from the start of the transfer.
struct Edge {
  u64 start;
  u32 length;
};

CUDA_134_INLINE Edge edge(const Transfer& t, u32 side) {
  return side == 0 ? Edge{0, t.head} : Edge{t.head + t.body, t.tail};
}

CUDA_134_INLINE u32 lane() { return threadIdx.x % WARP; }
CUDA_134_INLINE u32 warp() { return threadIdx.x / WARP; }

// Gives the whole warp lane 0's answer, and with it all that lane 0 has seen in memory.
CUDA_134_INLINE bool leader_says(bool answer) {
  __syncwarp();
  return __shfl_sync(ALL_LANES, answer, 0);
}

template <class T>
CUDA_134_INLINE T* global(u64 address) {
  return static_cast<T*>(__cvta_global_to_generic(address));
}

}  // namespace cuda_134
