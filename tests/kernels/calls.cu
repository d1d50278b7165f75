// Kernels for the tests of the device header's calls that do not wait, counts, pull-reductions and errors.
#include <cuda_134/device.cuh>

struct __half { unsigned short bits; };

using namespace cuda_134;

extern __shared__ __align__(16) u8 memory[];

// Each block starts `puts` puts of whatever its shared memory holds, and leaves them to the destructor.
extern "C" __global__ void flood(Status status, Peer<u8> to, u32 bytes, u32 puts) {
  __shared__ Scratch<16> scratch;
  Block block(status, scratch);
#pragma unroll 1
  for (u32 i = 0; i < puts; ++i) block.start_put(memory, to.slice((blockIdx.x * puts + i) * bytes, bytes));
}

// Each warp adds the data twice, and raises a signal by the number of elements.
extern "C" __global__ void add_twice(Status status, const u32* data, Peer<u32> to) {
  Warp warp(status, memory + threadIdx.x / 32 * 96, 96);
#pragma unroll 1
  for (u32 i = 0; i < 2; ++i) warp.start_reduce<Op::Sum>(data, to);
  warp.signal(to.signal(0), to.size());
}

extern "C" __global__ void send(Status status, const u32* data, Peer<u32> to, Signal signal, u32 count) {
  __shared__ Scratch<64> scratch;
  Thread(status, scratch).put_signal(data, to, signal, count);
}

// A copy of the group raises the signal, after a put that the original has started and perhaps flushed.
extern "C" __global__ void send_by_copy(Status status, const u32* data, Peer<u32> to, bool flushes) {
  __shared__ Scratch<64> scratch;
  Block block(status, scratch);
  block.start_put(data, to);
  if (flushes) block.flush();
  Block(block).signal(to.signal(0));
}

// Every thread writes down the answer of `test`, `test_next` or `wait_and_take`.
extern "C" __global__ void ask(Status status, LocalSignal signal, u32 call, u64 count, u64* answers) {
  __shared__ Scratch<16> scratch;
  Block block(status, scratch);
  u64 answer = 0;
  if (call == 0) answer = block.test(signal, count);
  if (call == 1) answer = block.test_next(signal, count);
  if (call == 2) block.wait_and_take(signal, answer);
  answers[threadIdx.x] = answer;
}

// With `in_shared`, the result passes through the kernel's own shared memory.
extern "C" __global__ void pull_max(Status status, Peer<int> from, int* to, bool in_shared) {
  __shared__ Scratch<80> scratch;
  int* const result = in_shared ? reinterpret_cast<int*>(memory) : to;
  if (!Block(status, scratch).pull_reduce<Op::Max>(from, result) || !in_shared) return;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < from.size(); i += blockDim.x) to[i] = result[i];
}

extern "C" __global__ void pull_halves(Status status, Peer<__half> from, __half* to) {
  __shared__ Scratch<16> scratch;
  Warp(status, scratch).pull_reduce<Op::Sum>(from, to);
}

// It signals only if no value is over the limit. Its scratch is `bytes` from `offset`.
extern "C" __global__ void check(Status status, const u32* values, u32 limit, Signal signal, u32 offset,
                                 u32 bytes) {
  Block block(status, memory + offset, bytes);
  block.start_signal(signal);
  block.require(values[threadIdx.x] <= limit, 7, threadIdx.x, values[threadIdx.x], ~u64{0});
}

// Sends packets with the values 100, 101 and so on to `bytes` of `to` from `first`, in `transfers` equal parts.
extern "C" __global__ void post(Status status, Peer<u8> to, u64 first, u64 bytes, u32 transfers, u64 tag) {
  __shared__ PacketScratch scratch;
  __shared__ Packet packets[160];
  const Peer<Packet> places = to.slice(first, bytes).cast<Packet>();
  const u32 each = places.size() / transfers;
#pragma unroll 1
  for (u32 i = threadIdx.x; i < places.size(); i += blockDim.x) packets[i] = {100 + i, tag};
  send_packets(status, scratch, transfers, [&](u32 i) {
    return PacketTransfer{packets + i * each, places.slice(i * each, each)};
  });
}

// Each thread receives one packet, said to be from rank 7, into a variable that has its tag already.
extern "C" __global__ void collect(Status status, const Packet* places, u64 tag, u64* values) {
  Packet packet = {0, tag};
  if (receive_packet(status, places + threadIdx.x, tag, 7, packet)) values[threadIdx.x] = packet.value;
}

extern "C" __global__ void give_up(Status status, u32 code, u64 value) { status.fail(code, value); }
