// The kernels' arguments. `src/call.rs` and `src/layout.rs` have the same structs, and describe them.
#pragma once

#include <cuda_134/device.cuh>

namespace collectives {

using cuda_134::Packet;
using cuda_134::PacketTransfer;
using cuda_134::u16;
using cuda_134::u32;
using cuda_134::u64;
using cuda_134::u8;

#define INLINE __device__ __forceinline__

constexpr u32 WARP = 32;

// The data in a packet, and in one load or store of a thread's, in bytes.
constexpr u32 PACKET_DATA = 8;
constexpr u32 VECTOR = 16;

enum class Op : u8 { Sum, Product, Min, Max };
enum class Type : u8 { U8, I8, U16, I16, U32, I32, U64, I64, F16, Bf16, F32, F64 };

// The codes with which the kernels fail a stream, as in `src/fault.rs`.
enum Fault : u32 { POISONED = 0xc0110000, OTHER_CALL, OTHER_LENGTH, SENDS_TOO_MUCH, RECEIVES_TOO_MUCH, CONCURRENT };

// A range of an operand, in bytes.
struct Span {
  u64 start;
  u64 bytes;

  // Up to `most` of its bytes, from `offset` on.
  INLINE Span part(u64 offset, u64 most) const {
    return {start + offset, offset < bytes ? min(bytes - offset, most) : 0};
  }
};

struct Spans {
  u64 base;
  u64 step;
  u64 bytes;
  u64 limit;
  u32 only;
  u32 counted;

  static constexpr u32 EVERY_RANK = ~0u;

  // `bounds` has the running totals of an all-to-all's counts.
  INLINE Span of(u32 rank, const u64* bounds) const {
    if (counted) return {bounds[rank], bounds[rank + 1] - bounds[rank]};
    const Span span = Span{0, limit}.part(base + rank * step, bytes);
    return {span.start, only == EVERY_RANK || only == rank ? span.bytes : 0};
  }

  INLINE bool is_same_for_all() const { return step == 0 && !counted; }
};

struct Phase {
  Spans sent;
  Spans placed;
  u32 reduces;
  u32 multicast;
};

struct alignas(8) Signature {
  u8 collective;
  Op op;
  Type type;
  u8 padding;
  u32 detail;
};

struct Call {
  Signature signature;
  u64 serial;
  u64 input_bytes;
  u64 output_bytes;
  u64 longest;
  u32 phases;
  u32 tile;
  Phase first;
  Phase second;
};

struct Layout {
  u64 mailbox_packets;
  u64 slots_start;
  u64 slot_bytes;
  u32 channels;
  u32 least_piece;
};

static_assert(sizeof(Call) == 224 && sizeof(Layout) == 32, "the host's structs must match");

struct Operands {
  const u8* input;
  u8* output;
  // Null but in an all-to-all.
  const u32* send_counts;
  u32* receive_counts;
};

}  // namespace collectives
