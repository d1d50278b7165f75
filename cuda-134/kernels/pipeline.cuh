// Moves a transfer's body through shared memory.
//
// Each issuer is lane 0 of a warp, with two stages: it starts the next load before it sends the
// current chunk. `fabric.submit` blocks its thread until the put is done, so the bytes in flight
// come from the number of issuers, and more stages would add nothing.
#pragma once

#include "transfer.cuh"

namespace cuda_134::detail {

constexpr u32 MAX_ISSUERS = 4;
constexpr u32 MAX_THREADS = (MAX_ISSUERS + 1) * WARP;

// Room behind a chunk for the extra block of a shifted load, which keeps stages 128-byte aligned.
constexpr u32 STAGE_SLACK = 128;

extern __shared__ __align__(128) uint4 stages[];

// For each issuer, a barrier for each stage's loads.
__shared__ u64 load_barriers[MAX_ISSUERS][2];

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
CUDA_134_INLINE void move_body(const Job& job) {
  const Transfer& t = job.t;
  const Source source{job};
  const Sink sink{job};
  const bool leader = lane() == 0;
  const auto agree = [](bool answer) { return Shifted ? leader_says(answer) : answer; };

  u64 at = u64{warp() * job.blocks + job.block} * t.chunk;
  if (at >= t.body || !(Shifted || leader)) return;
  // The status word is in host memory. A load by pointer is harmless, and hides that latency.
  const bool skip = leader && job.status.failed();
  if (source.uses_fabric() && agree(skip)) return;

  const u32 stride = t.issuers * job.blocks * t.chunk;
  const u32 shift = Shifted ? (t.source + t.head) % BLOCK : 0;
  // All first stages come first, so a launch in which no issuer has two chunks needs no others.
  const auto stage = [&](u32 turn) {
    return stages + (turn % 2 * t.issuers + warp()) * ((t.chunk + STAGE_SLACK) / BLOCK);
  };
  const auto barrier = [&](u32 turn) { return shared_address(&load_barriers[warp()][turn % 2]); };
  const auto size = [&](u64 start) { return static_cast<u32>(min(t.body - start, u64{t.chunk})); };
  const auto load = [&](u32 turn, u64 start) {
    source.load(shared_address(stage(turn)), t.source + t.head - shift + start,
                size(start) + (Shifted ? BLOCK : 0), barrier(turn));
  };
  const auto arrived = [&](u32 turn) { return source.wait(barrier(turn), turn / 2 % 2); };

  if (leader) {
    source.begin(barrier(0), barrier(1));
    sink.begin();
    fence_after_init();
    if (t.acquire) acquire_from_fabric_for_bulk();
    load(0, at);
  }

  bool good = true;
  u32 turn = 0;
#pragma unroll 1
  for (; good && at < t.body; ++turn, at += stride) {
    const bool more = t.body - at > stride;
    if (leader && more) load(turn + 1, at + stride);
    good = agree(leader && arrived(turn) && !skip);
    if (good) {
      if (Shifted) {
        shift_down(stage(turn), size(at), shift);
        if (leader) fence_async_shared();
      }
      good = agree(leader && sink.send(t.destination + t.head + at, shared_address(stage(turn)),
                                       size(at), turn, Shifted));
    }
    if (!good && leader && more) arrived(turn + 1);
  }
  if (leader) sink.finish(good, turn);
}

// A block's part in a transfer. `edges` moves the head and the tail, in a warp beside the body's.
template <bool Shifted, class Source, class Sink, class Edges>
CUDA_134_INLINE void move(const Job& job, Edges edges) {
  const Transfer& t = job.t;
  if (warp() < t.issuers) {
    move_body<Shifted, Source, Sink>(job);
  } else if (t.edges && warp() == t.issuers && job.block == 0) {
    if (leader_says(lane() == 0 && job.status.failed())) return;
    if (t.acquire) acquire_from_fabric();
    edges(job);
  }
}

}  // namespace cuda_134::detail

#define CUDA_134_KERNEL(name, shifted, Source, Sink, edges)                                \
  extern "C" __global__ __launch_bounds__(MAX_THREADS) void name(const Status status,      \
                                                                 const Transfer t) {       \
    move<shifted, Source, Sink>({t, status, blockIdx.x, gridDim.x},                        \
                                [](const Job& job) { edges(job); });                       \
  }

// Defines `name` and `name_shifted`. They are separate so that the aligned one stays small.
#define CUDA_134_PIPELINE(name, Source, Sink, edges) \
  CUDA_134_KERNEL(name, false, Source, Sink, edges)  \
  CUDA_134_KERNEL(name##_shifted, true, Source, Sink, edges)
