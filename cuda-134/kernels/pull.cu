// Pull-reduce. It is a module of its own because f32 accumulation needs a family target, sm_100f,
// which a later GPU may not run.
#include "transfer.cuh"

using namespace cuda_134;
using namespace cuda_134::detail;

// As in `fabric/plan.rs`.
constexpr u32 PULL_WARPS = 4;
constexpr u32 PULL_CHUNK = 8192;

__shared__ __align__(128) u8 chunks[PULL_WARPS][PULL_CHUNK];
__shared__ u64 barriers[PULL_WARPS];

// Each warp pulls the whole blocks around its chunks, and stores the part that was asked for.
template <void (*Pull)(u32 to, u32 id, u64 from, u32 bytes, u32 barrier)>
CUDA_134_INLINE void pull_reduce(Status status, const Transfer& t) {
  const FabricBarrier barrier{shared_address(&barriers[warp()])};
  const bool leader = lane() == 0;
  const u64 end = t.source + t.head + t.body + t.tail;

  u64 at = block_below(t.source) + u64{warp() * gridDim.x + blockIdx.x} * PULL_CHUNK;
  if (at >= end) return;
  if (leader) barrier.init();
  acquire_for_fabric();
  if (t.acquire) acquire_from_fabric();
  bool good = leader_says(leader && !status.failed());

#pragma unroll 1
  for (u32 turn = 0; good && at < end; ++turn, at += u64{PULL_WARPS * gridDim.x} * PULL_CHUNK) {
    const u64 low = max(at, t.source), high = min(at + PULL_CHUNK, end);
    const u32 bytes = block_above(high) - at;
    fence_before_fetch();
    Pull(shared_address(chunks[warp()]), t.endpoint, at, bytes, barrier.address);
    // Every lane has issued it, so every lane submits before the phase can end.
    cuda_sys_134::fabric_submit_fetching();
    __syncwarp();
    if (leader) {
      CopyBarrier{barrier.address}.arrive_expecting(bytes);
      good = barrier.succeeded(turn % 2, status, Failure::PullReduce);
      fence_after_fetch();
    }
    good = leader_says(good);
    if (good) {
      copy<u16>({lane(), WARP}, global<u8>(t.destination + (low - t.source)),
                chunks[warp()] + (low - at), high - low);
    }
    __syncwarp();
  }
  if (leader && t.release) release_to_fabric();
}

// A kernel for each: ptxas 13.4 gives the instruction 140 registers, and spills if one has several.
#define CUDA_134_PULL(op, type, ptx_op, ptx_type)                                       \
  extern "C" __global__ void pull_##op##_##type(const Status status, const Transfer t) { \
    pull_reduce<cuda_sys_134::fabric_try_pullred_##ptx_op##_##ptx_type>(status, t);     \
  }

CUDA_134_COMMON_REDUCTIONS(CUDA_134_PULL)
CUDA_134_PULL(Sum, F16, add_acc_f32, f16)
CUDA_134_PULL(Sum, Bf16, add_acc_f32, bf16)
