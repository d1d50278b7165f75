// Moves a transfer's body through shared memory.
//
// Each issuer is lane 0 of a warp, with two stages: it starts the next load before it sends the
// current chunk. `fabric.submit` blocks its thread until the put is done, so the bytes in flight
// come from the number of issuers, and more stages would add nothing.
#pragma once

#include "transfer.cuh"

namespace cuda_134 {

constexpr u32 MAX_ISSUERS = 4;
constexpr u32 MAX_THREADS = (MAX_ISSUERS + 1) * WARP;

// Room behind a chunk for the extra block of a shifted load, which keeps stages 128-byte aligned.
constexpr u32 STAGE_SLACK = 128;

extern __shared__ __align__(128) uint4 stages[];

// For each issuer: one barrier for each stage's loads, and one for its sends.
__shared__ u64 barriers[MAX_ISSUERS][3];

// Reads through a pointer.
struct PointerSource {
  static constexpr bool USES_FABRIC = false;
  const Transfer& t;

  CUDA_134_INLINE void begin() const {}
  CUDA_134_INLINE void init(u32 barrier) const { CopyBarrier{barrier}.init(); }

  CUDA_134_INLINE void load(u32 stage, u64 from, u32 bytes, u32 barrier) const {
    bulk_load(stage, from, bytes, {barrier});
  }

  CUDA_134_INLINE bool wait(u32 barrier, u32 parity) const {
    CopyBarrier{barrier}.wait(parity);
    return true;
  }
};

// Writes through a pointer.
struct PointerSink {
  const Transfer& t;

  CUDA_134_INLINE void begin(u32) const {}

  CUDA_134_INLINE bool send(u64 to, u32 stage, u32 bytes, u32, u32) const {
    bulk_store(to, stage, bytes);
    return true;
  }

  CUDA_134_INLINE void finish() const {
    bulk_drain();
    if (t.release) {
      fence_async_global();
      release_to_fabric();
    }
  }
};

// The warp moves `bytes` bytes down by `shift`, in place. A round reads no block that an earlier
// round wrote, so one synchronisation between its reads and its writes is enough.
CUDA_134_INLINE void shift_down(uint4* stage, u32 bytes, u32 shift) {
  const u32 blocks = bytes / BLOCK;
  const u32 bits = shift % 4 * 8;
#pragma unroll 1
  for (u32 first = 0; first < blocks; first += WARP) {
    const u32 block = first + lane();
    uint4 low = {}, high = {};
    if (block < blocks) {
      low = stage[block];
      high = stage[block + 1];
    }
    if (shift & 8) {
      low = {low.z, low.w, high.x, high.y};
      high = {high.z, high.w};
    }
    if (shift & 4) {
      low = {low.y, low.z, low.w, high.x};
      high.x = high.y;
    }
    __syncwarp();
    if (block < blocks) {
      stage[block] = {__funnelshift_r(low.x, low.y, bits), __funnelshift_r(low.y, low.z, bits),
                      __funnelshift_r(low.z, low.w, bits), __funnelshift_r(low.w, high.x, bits)};
    }
  }
  __syncwarp();
}

// Moves this warp's share of the body. `Shifted` is for a source and a destination that differ
// modulo 16: the aligned blocks around each chunk are loaded, and the whole warp shifts them.
template <bool Shifted, class Source, class Sink>
CUDA_134_INLINE void move_body(const Transfer& t) {
  const Source source{t};
  const Sink sink{t};
  const bool leader = lane() == 0;
  const auto agree = [](bool answer) { return Shifted ? leader_says(answer) : answer; };

  u64 at = static_cast<u64>(warp() * gridDim.x + blockIdx.x) * t.chunk;
  if (at >= t.body || !(Shifted || leader)) return;
  // The status word is in host memory. A load by pointer is harmless, and hides that latency.
  const bool skip = leader && t.status.failed();
  if (Source::USES_FABRIC && agree(skip)) return;

  const u64 stride = static_cast<u64>(t.issuers * gridDim.x) * t.chunk;
  const u32 shift = Shifted ? (t.source + t.head) % BLOCK : 0;
  const u32 loaded = shared_address(barriers[warp()]);
  const u32 sent = loaded + 2 * sizeof(u64);
  // All first stages come first, so a launch in which no issuer has two chunks needs no others.
  const auto stage = [&](u32 turn) {
    return stages + (turn % 2 * t.issuers + warp()) * ((t.chunk + STAGE_SLACK) / BLOCK);
  };
  const auto barrier = [&](u32 turn) { return loaded + turn % 2 * static_cast<u32>(sizeof(u64)); };
  const auto size = [&](u64 start) { return static_cast<u32>(min(t.body - start, u64{t.chunk})); };
  const auto load = [&](u32 turn, u64 start) {
    source.load(shared_address(stage(turn)), t.source + t.head - shift + start,
                size(start) + (Shifted ? BLOCK : 0), barrier(turn));
  };
  const auto arrived = [&](u32 turn) { return source.wait(barrier(turn), turn / 2 % 2); };

  if (leader) {
    source.begin();
    source.init(barrier(0));
    source.init(barrier(1));
    sink.begin(sent);
    fence_async_shared();
    if (t.acquire) {
      acquire_from_fabric();
      fence_async_global();
    }
    load(0, at);
  }

#pragma unroll 1
  for (u32 turn = 0;; ++turn, at += stride) {
    const bool more = t.body - at > stride;
    if (leader && more) load(turn + 1, at + stride);
    bool good = agree(leader && arrived(turn) && !skip);
    if (good) {
      if (Shifted) {
        shift_down(stage(turn), size(at), shift);
        if (leader) fence_async_shared();
      }
      good = agree(leader && sink.send(t.destination + t.head + at, shared_address(stage(turn)),
                                       size(at), sent, turn % 2));
    }
    if (!good && leader && more) arrived(turn + 1);
    if (!good || !more) break;
  }
  if (leader) sink.finish();
}

// A whole transfer. `Edges` moves the head and the tail, in a warp of its own beside the body.
template <bool Shifted, class Source, class Sink, class Edges>
CUDA_134_INLINE void move(const Transfer& t, Edges edges) {
  if (warp() < t.issuers) {
    move_body<Shifted, Source, Sink>(t);
  } else if (blockIdx.x == 0 && !leader_says(lane() == 0 && t.status.failed())) {
    if (t.acquire) acquire_from_fabric();
    edges(t);
    __syncwarp();
    if (t.release && lane() == 0) release_to_fabric();
  }
}

}  // namespace cuda_134

// Defines `name` and `name_shifted`. They are separate so that the aligned one stays small.
#define CUDA_134_PIPELINE(name, Source, Sink, Edges)                                        \
  extern "C" __global__ __launch_bounds__(cuda_134::MAX_THREADS) void name(                 \
      const cuda_134::Transfer t) {                                                         \
    cuda_134::move<false, Source, Sink>(t, Edges{});                                        \
  }                                                                                         \
  extern "C" __global__ __launch_bounds__(cuda_134::MAX_THREADS) void name##_shifted(       \
      const cuda_134::Transfer t) {                                                         \
    cuda_134::move<true, Source, Sink>(t, Edges{});                                         \
  }
