// The module for GPUs with Compute Fabric Transport: sm_100, PTX 9.3.
//
// It has its own build of the pointer kernels, with the fences that order them against the fabric.
#define CUDA_134_FABRIC 1

#include "pointer.cuh"

namespace cuda_134 {

// Waits for a phase, and writes a failure to the stream's status word.
CUDA_134_INLINE bool succeeded(const Transfer& t, Failure failure, u32 barrier, u32 parity) {
  const Report report = FabricBarrier{barrier}.wait(parity);
  if (report.failed) t.status.fail(failure, report.value);
  return !report.failed;
}

struct Put {
  static constexpr Failure FAILURE = Failure::Put;

  static CUDA_134_INLINE void whole(const Transfer& t, u64 to, u32 from, u32 bytes, u32 barrier) {
    cuda_sys_134::fabric_try_put(t.endpoint, to, from, bytes, barrier);
  }

  static CUDA_134_INLINE void part(const Transfer& t, u64 to, u32 from, u16 mask, u32 barrier) {
    cuda_sys_134::fabric_try_put_masked(t.endpoint, to, from, BLOCK, barrier, mask);
  }
};

struct Reduce {
  static constexpr Failure FAILURE = Failure::Reduce;

  // The choice is made once a chunk, so one kernel serves every operation and type.
  static CUDA_134_INLINE void whole(const Transfer& t, u64 to, u32 from, u32 bytes, u32 barrier) {
#define CUDA_134_CASE(op, type, ptx_op, ptx_type) \
  case reduction(Op::op, Type::type):             \
    return cuda_sys_134::fabric_try_red_##ptx_op##_##ptx_type(t.endpoint, to, from, bytes, barrier);
    switch (t.reduction) {
      CUDA_134_REDUCTIONS(CUDA_134_CASE)
      default: __trap();
    }
#undef CUDA_134_CASE
  }

  // A reduction takes no mask. The rest of the block holds the operation's identity instead.
  static CUDA_134_INLINE void part(const Transfer& t, u64 to, u32 from, u16, u32 barrier) {
    whole(t, to, from, BLOCK, barrier);
  }
};

struct FabricSource {
  static constexpr bool USES_FABRIC = true;
  const Transfer& t;

  CUDA_134_INLINE void begin() const { acquire_from_pointers(); }
  CUDA_134_INLINE void init(u32 barrier) const { FabricBarrier{barrier}.init(); }

  CUDA_134_INLINE void load(u32 stage, u64 from, u32 bytes, u32 barrier) const {
    cuda_sys_134::fabric_try_get(stage, t.endpoint, from, bytes, barrier);
    FabricBarrier{barrier}.submit_reads(bytes);
  }

  CUDA_134_INLINE bool wait(u32 barrier, u32 parity) const {
    const bool good = succeeded(t, Failure::Get, barrier, parity);
    // Only a bulk copy's completion is documented to imply this fence.
    fence_async_shared();
    return good;
  }
};

template <class Write>
struct FabricSink {
  const Transfer& t;

  CUDA_134_INLINE void begin(u32 barrier) const {
    FabricBarrier{barrier}.init();
    acquire_from_pointers();
  }

  CUDA_134_INLINE bool send(u64 to, u32 stage, u32 bytes, u32 barrier, u32 parity) const {
    Write::whole(t, to, stage, bytes, barrier);
    FabricBarrier{barrier}.submit_writes(bytes);
    return succeeded(t, Write::FAILURE, barrier, parity);
  }

  CUDA_134_INLINE void finish() const { release_to_pointers(); }
};

// An edge is at most 31 bytes, so it touches at most three blocks of its source.
__shared__ __align__(BLOCK) u8 edge_blocks[2][3 * BLOCK];
__shared__ u64 edge_barrier;

// In its destination an edge lies within two blocks, so each lane stages one byte.
template <class Write>
struct WriteEdges {
  CUDA_134_INLINE void operator()(const Transfer& t) const {
    for (u32 side = 0; side < 2; ++side) {
      const Edge e = edge(t, side);
      // Lanes before the edge wrap around, and so fall outside it too.
      const u32 at = lane() - (t.destination + e.start) % BLOCK;
      edge_blocks[side][lane()] = at < e.length ? global<const u8>(t.source)[e.start + at]
                                                : static_cast<u8>(t.identity >> lane() % 8 * 8);
    }
    __syncwarp();
    if (lane() != 0) return;

    const FabricSink<Write> sink{t};
    const u32 barrier = shared_address(&edge_barrier);
    sink.begin(barrier);
    fence_async_shared();
    u32 bytes = 0;
#pragma unroll 1
    for (u32 block = 0; block < 4; ++block) {
      const Edge e = edge(t, block / 2);
      const u32 lead = (t.destination + e.start) % BLOCK;
      const u32 within = block % 2 * BLOCK;
      const u16 mask = ((1u << e.length) - 1) << lead >> within;
      if (mask == 0) continue;
      Write::part(t, t.destination + e.start - lead + within,
                  shared_address(edge_blocks[block / 2]) + within, mask, barrier);
      bytes += BLOCK;
    }
    FabricBarrier{barrier}.submit_writes(bytes);
    succeeded(t, Write::FAILURE, barrier, 0);
    sink.finish();
  }
};

// Fetches the whole blocks around each edge, which an endpoint always has, and stores a part.
struct GetEdges {
  CUDA_134_INLINE void operator()(const Transfer& t) const {
    bool good = false;
    if (lane() == 0) {
      const FabricSource source{t};
      const u32 barrier = shared_address(&edge_barrier);
      source.begin();
      source.init(barrier);
      fence_async_shared();
      u32 total = 0;
      for (u32 side = 0; side < 2; ++side) {
        const Edge e = edge(t, side);
        if (e.length == 0) continue;
        const u32 lead = (t.source + e.start) % BLOCK;
        const u32 bytes = (lead + e.length + BLOCK - 1) / BLOCK * BLOCK;
        cuda_sys_134::fabric_try_get(shared_address(edge_blocks[side]), t.endpoint,
                                     t.source + e.start - lead, bytes, barrier);
        total += bytes;
      }
      FabricBarrier{barrier}.submit_reads(total);
      good = source.wait(barrier, 0);
    }
    if (!leader_says(good)) return;

    for (u32 side = 0; side < 2; ++side) {
      const Edge e = edge(t, side);
      const u32 lead = (t.source + e.start) % BLOCK;
      if (lane() < e.length) {
        global<u8>(t.destination)[e.start + lane()] = edge_blocks[side][lead + lane()];
      }
    }
  }
};

}  // namespace cuda_134

using namespace cuda_134;

CUDA_134_PIPELINE(fabric_put, PointerSource, FabricSink<Put>, WriteEdges<Put>)
CUDA_134_PIPELINE(fabric_reduce, PointerSource, FabricSink<Reduce>, WriteEdges<Reduce>)
CUDA_134_PIPELINE(fabric_get, FabricSource, PointerSink, GetEdges)

// These two stand around the driver's own copies and fills of endpoint memory.
extern "C" __global__ void fabric_acquire() { acquire_from_fabric(); }
extern "C" __global__ void fabric_release() { release_to_fabric(); }
