// Instantiates every public operation of the device header. It is compiled and never run.
#include <cuda_134/device.cuh>

// Stand-ins for the types of cuda_fp16.h and cuda_bf16.h, which NVRTC has no path to.
struct __half { unsigned short bits; };
struct __nv_bfloat16 { unsigned short bits; };

using namespace cuda_134;

template <class T, Op... ops, class Group>
__device__ void transfer(Group& group, Window<T> window) {
  const Peer<T> peer = window.peer((window.rank() + 1) % window.ranks());
  group.put(window.local(), peer.slice(0, window.size()));
  group.get(peer.slice(1, peer.size() - 1), window.local());
  (group.template reduce<ops>(window.local(), peer), ...);
  group.signal(peer.signal(0));
  group.wait(window.signal(0), 1);
}

template <class Group, class T, Op... ops>
__global__ void kernel(Status status, Window<T> window, bool* good) {
  __shared__ Scratch<1024> scratch;
  Group group(status, scratch);
  transfer<T, ops...>(group, window);
  *good = group.good() && !status.failed();
}

// The operations that are the same for every element type.
template <class Group>
__global__ void others(Status status, Team team, Window<int> window, Peer<Counter<u64>> counters, u64* count) {
  extern __shared__ uint4 memory[];
  Group group(status, memory, 1024);
  const Peer<int> peer = window.peer(team.rank());
  const auto arrival = [&](u32 rank) { return window.signal(rank); };
  group.start_put(window.local(), peer);
  group.template start_reduce<Op::Sum>(window.local(), peer);
  group.start_signal(peer.signal(0), 2);
  group.start_put_signal(window.local(), peer, peer.signal(0));
  group.flush();
  group.put_signal(window.local(), peer, peer.signal(0));
  group.signal_each(team.ranks(), [&](u32 rank) { return window.peer(rank).signal(0); });
  group.wait_each(team.ranks(), arrival, 1);
  group.wait_next_each(team.ranks(), arrival, 1);
  group.require(group.test(arrival(0), 1) || group.test_next(arrival(0), 1), 1, *count);
  unsigned long taken;
  group.wait_and_take(arrival(0), taken);
  group.wait_and_take(arrival(0), *count);
  group.fetch_add(counters, 0, 1, *count);
  group.template fetch_reduce<Op::Max>(counters, 0, 1, *count);
  group.exchange(counters, 0, 1, *count);
  group.compare_exchange(counters, 0, 1, 2, *count);
  if (!group.barrier(team)) status.fail(2);
}

template <class Group, class T, Op... ops>
__global__ void pull(Status status, Peer<T> from, T* to) {
  __shared__ Scratch<1024> scratch;
  Group group(status, scratch);
  (group.template pull_reduce<ops>(from, to), ...);
}

#define KERNELS(T, ...) template __global__ void kernel<Block, T, ##__VA_ARGS__>(Status, Window<T>, bool*);
#define INTEGER(T) KERNELS(T, Op::Sum, Op::Min, Op::Max, Op::BitAnd, Op::BitOr, Op::BitXor)
#define GROUP(Group)                                                               \
  template __global__ void kernel<Group, short>(Status, Window<short>, bool*);     \
  template __global__ void others<Group>(Status, Team, Window<int>, Peer<Counter<u64>>, u64*);
#define PULL(Group, T, op) template __global__ void pull<Group, T, Op::op>(Status, Peer<T>, T*);

#ifdef MAX_OF_FLOAT
KERNELS(float, Op::Max)
#else
GROUP(Block)
GROUP(Warp)
GROUP(Thread)
PULL(Block, float, Sum)
PULL(Warp, long long, Min)
PULL(Warp, __nv_bfloat16, Sum)
KERNELS(unsigned char)
INTEGER(int)
INTEGER(unsigned)
KERNELS(long, Op::Min)
KERNELS(unsigned long, Op::Min)
INTEGER(long long)
INTEGER(unsigned long long)
KERNELS(__half, Op::Sum, Op::Min, Op::Max)
KERNELS(__nv_bfloat16, Op::Sum, Op::Min, Op::Max)
KERNELS(float, Op::Sum)
KERNELS(double, Op::Sum)
#endif
