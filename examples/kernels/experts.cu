// A mixture-of-experts layer with one expert on each rank. Each kernel has a block for each peer.
//
// `slots` has a segment for what each rank sends here, and then one for what each sends back.
// Signal r says that rank r's tokens have come, and signal `ranks + r` that its results have.
#include <cuda_134/device.cuh>

using cuda_134::Window;

// As in `all_to_all.rs`.
constexpr unsigned TOKENS = 96;
constexpr unsigned HIDDEN = 33;
constexpr unsigned SEGMENT = TOKENS * HIDDEN;

__shared__ cuda_134::Scratch<4096> scratch;

// The gate: the expert whose feature is the largest.
__device__ __forceinline__ unsigned expert_of(const float* token, unsigned experts) {
  unsigned best = 0;
  for (unsigned expert = 1; expert < experts; ++expert) {
    if (token[expert % HIDDEN] > token[best % HIDDEN]) best = expert;
  }
  return best;
}

// Packs the tokens for one expert, and sends them with their count. `routes` remembers which.
extern "C" __global__ void dispatch(cuda_134::Status status, Window<float> slots,
                                    Window<unsigned> counts, const float* tokens, float* packed,
                                    unsigned* routes, unsigned* sent) {
  const unsigned peer = blockIdx.x, me = slots.rank();
  routes += peer * TOKENS;
  packed += peer * SEGMENT;
  __shared__ unsigned count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  for (unsigned token = threadIdx.x; token < TOKENS; token += blockDim.x) {
    if (expert_of(tokens + token * HIDDEN, slots.ranks()) != peer) continue;
    const unsigned place = atomicAdd(&count, 1);
    routes[place] = token;
    for (unsigned i = 0; i < HIDDEN; ++i) packed[place * HIDDEN + i] = tokens[token * HIDDEN + i];
  }
  __syncthreads();
  if (threadIdx.x == 0) sent[peer] = count;

  cuda_134::Block block(status, scratch);
  block.put(packed, slots.peer(peer).slice(me * SEGMENT, count * HIDDEN));
  block.put(&count, counts.peer(peer).slice(me, 1));
  block.signal(slots.peer(peer).signal(me));
}

// Applies this rank's expert to one peer's tokens as soon as they are here, and sends them back.
extern "C" __global__ void expert(cuda_134::Status status, Window<float> slots,
                                  Window<unsigned> counts) {
  const unsigned peer = blockIdx.x, me = slots.rank(), ranks = slots.ranks();
  cuda_134::Block block(status, scratch);
  if (!block.wait(slots.signal(peer), 1)) return;

  float* values = slots.local() + peer * SEGMENT;
  const unsigned size = min(counts.local()[peer], TOKENS) * HIDDEN;
  for (unsigned i = threadIdx.x; i < size; i += blockDim.x) values[i] = values[i] * (me + 2) + me;
  block.put(values, slots.peer(peer).slice((ranks + me) * SEGMENT, size));
  block.signal(slots.peer(peer).signal(ranks + me));
}

// Puts one expert's results where their tokens were.
extern "C" __global__ void combine(cuda_134::Status status, Window<float> slots, float* tokens,
                                   const unsigned* routes, const unsigned* sent) {
  const unsigned peer = blockIdx.x, ranks = slots.ranks();
  cuda_134::Block block(status, scratch);
  if (!block.wait(slots.signal(ranks + peer), 1)) return;

  const float* results = slots.local() + (ranks + peer) * SEGMENT;
  for (unsigned i = threadIdx.x; i < sent[peer] * HIDDEN; i += blockDim.x) {
    tokens[routes[peer * TOKENS + i / HIDDEN] * HIDDEN + i % HIDDEN] = results[i];
  }
}
