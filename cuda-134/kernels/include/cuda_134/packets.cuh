// Packets: small messages that cross the link once, with no signal and no fence.
//
// A packet is 8 bytes of data and a tag, which land together. The receiver polls the place where it
// is to land until it has the expected tag. A packet orders no other memory.
#pragma once

#include <cuda_134/operations.cuh>

namespace cuda_134 {

// 8 bytes of data and their tag.
//
// A place in an endpoint that takes packets must never hold a tag before its packet comes. A new
// endpoint holds zeros, so a count from 1 makes a good tag.
struct alignas(16) Packet {
  u64 value;
  u64 tag;
};

// `to.size()` packets in shared memory, and where in a unicast endpoint they go.
struct PacketTransfer {
  const Packet* from;
  Peer<Packet> to;
};

// Shared memory for `send_packets`.
struct PacketScratch {
  u64 barriers_[32];
};

namespace detail {

CUDA_134_INLINE void store_packet(u64 to, Packet packet) {
  asm volatile(
      "{ .reg .b128 packet;\n"
      "mov.b128 packet, {%1, %2};\n"
      "st.relaxed.sys.global.b128 [%0], packet; }" ::"l"(to),
      "l"(packet.value), "l"(packet.tag)
      : "memory");
}

// Whether a transfer goes by stores. A link with no atomics may tear them, and so has no packets.
CUDA_134_INLINE bool takes_stores(const Peer<Packet>& to) { return to.route_ == Route::Pointer && to.atomics_; }

// One lane's share of the transfers that do not go by stores.
template <class TransferAt>
CUDA_134_INLINE bool put_packets(Status status, u64& barrier, u32 lane, u32 count, TransferAt transfer_at) {
  static_assert(ROUTES == 3, "send packets over the new route");
  bool good = true;
#if CUDA_134_FABRIC
  const FabricBarrier completion{shared_address(&barrier)};
  u32 sent = 0;
#endif
#pragma unroll 1
  for (u32 i = lane; good && i < count; i += 32) {
    const PacketTransfer transfer = transfer_at(i);
    const Route route = transfer.to.route_;
    good = takes_stores(transfer.to) || (route == Route::Unicast && CUDA_134_FABRIC);
    if (!good) status.fail_(route == Route::Invalid ? Failure::Bounds : Failure::Route);
#if CUDA_134_FABRIC
    if (route != Route::Unicast || transfer.to.size_ == 0) continue;
    if (sent == 0) {
      completion.init();
      // It orders the put after the zeroing of the place, and after the earlier packets there.
      acquire_for_fabric();
      fence_async_shared();
    }
    const u32 bytes = transfer.to.size_ * sizeof(Packet);
    cuda_sys_134::fabric_try_put(transfer.to.id_, transfer.to.at_, shared_address(transfer.from), bytes,
                                 completion.address);
    sent += bytes;
#endif
  }
#if CUDA_134_FABRIC
  if (sent != 0) {
    completion.submit_writes(sent);
    good &= completion.succeeded(0, status, Failure::Put);
    completion.invalidate();
    // For the later packets of other blocks. No receiver waits for it.
    cuda_sys_134::fence_proxy_fabric_fabric_release();
  }
#endif
  return good;
}

}  // namespace detail

// Sends the `PacketTransfer` that `transfer_at(i)` gives, for each i below `count`. Every thread calls it, in a
// block that is one row of whole warps, and it starts with a barrier of the block.
//
// Only the last warp waits for the link, so the others can receive meanwhile. A failure gives false in
// some of its threads. Their shared memory is free again after the block's next barrier.
//
// It sends even if the stream has failed, so a kernel that sends earlier work's data asks `status.failed()` first.
template <class TransferAt>
CUDA_134_INLINE bool send_packets(Status status, PacketScratch& scratch, u32 count, TransferAt transfer_at) {
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, warps = blockDim.x / 32;
  __syncthreads();
#pragma unroll 1
  for (u32 first = warp; first < count; first += warps * 32) {
    // The lanes look at their routes together, since each look may be a load from global memory.
    const u32 own = first + lane * warps;
    u32 lanes = __ballot_sync(~0u, own < count && detail::takes_stores(transfer_at(own).to));
#pragma unroll 1
    for (; lanes != 0; lanes &= lanes - 1) {
      const PacketTransfer transfer = transfer_at(first + (__ffs(lanes) - 1) * warps);
#pragma unroll 1
      for (u32 i = lane; i < transfer.to.size_; i += 32) {
        detail::store_packet(transfer.to.at_ + i * sizeof(Packet), transfer.from[i]);
      }
    }
  }
  return warp != warps - 1 || detail::put_packets(status, scratch.barriers_[lane], lane, count, transfer_at);
}

// What a place in this GPU's own endpoint holds now. It never waits, so a thread can have several
// in flight, and call `receive_packet` only for those that lack their tag.
CUDA_134_INLINE Packet peek_packet(const Packet* place) {
  Packet packet;
  asm volatile(
      "{ .reg .b128 packet;\n"
      "ld.relaxed.sys.global.b128 packet, [%2];\n"
      "mov.b128 {%0, %1}, packet; }"
      : "=l"(packet.value), "=l"(packet.tag)
      : "l"(__cvta_generic_to_global(place))
      : "memory");
  return packet;
}

// Waits until `place` holds a packet with `tag`, and sets `packet` to that. At the stream's deadline it
// fails the stream, naming rank `sender`, and gives false. Any thread may call it.
//
// It calls `on_long_wait()` once if the packet is slow to come, as for `status.report_start()`.
template <class OnLongWait>
CUDA_134_INLINE bool receive_packet(Status status, const Packet* place, u64 tag, u32 sender, Packet& packet,
                                    OnLongWait on_long_wait) {
  const u64 start = detail::nanoseconds();
#pragma unroll 1
  for (u32 polls = 1;; ++polls) {
    // The time is read first, so that a thread that was held up still looks once more.
    const bool late = detail::nanoseconds() - start > status.deadline_;
    packet = peek_packet(place);
    if (packet.tag == tag) return true;
    if (late) break;
    if (polls == detail::LONG_WAIT_POLLS) on_long_wait();
    __nanosleep(32);
  }
  status.time_out_({detail::Awaited::Packet, sender, tag, packet.tag, status.deadline_});
  return false;
}

CUDA_134_INLINE bool receive_packet(Status status, const Packet* place, u64 tag, u32 sender, Packet& packet) {
  return receive_packet(status, place, tag, sender, packet, [] {});
}

}  // namespace cuda_134
