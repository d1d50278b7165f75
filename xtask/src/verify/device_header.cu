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

#define KERNELS(T, ...)                                                          \
  template __global__ void kernel<Block, T, ##__VA_ARGS__>(Status, Window<T>, bool*); \
  template __global__ void kernel<Thread, T, ##__VA_ARGS__>(Status, Window<T>, bool*);
#define INTEGER(T) KERNELS(T, Op::Sum, Op::Min, Op::Max, Op::BitAnd, Op::BitOr, Op::BitXor)

#ifdef MAX_OF_FLOAT
KERNELS(float, Op::Max)
#else
KERNELS(unsigned char)
INTEGER(int)
INTEGER(unsigned)
INTEGER(long)
INTEGER(unsigned long)
INTEGER(long long)
INTEGER(unsigned long long)
KERNELS(__half, Op::Sum, Op::Min, Op::Max)
KERNELS(__nv_bfloat16, Op::Sum, Op::Min, Op::Max)
KERNELS(float, Op::Sum)
KERNELS(double, Op::Sum)
#endif
