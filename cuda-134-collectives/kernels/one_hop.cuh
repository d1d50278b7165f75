// A small collective: each rank sends its data to the others as packets, which cross the link once.
//
// The data is cut into *tiles* of `call.tile` packets for each rank, which the blocks take in turn.
// A block's last warp waits for the link, and its other threads, the *workers*, receive.
#pragma once

#include "meeting.cuh"
#include "reduce.cuh"

namespace collectives {

// As in `src/launch.rs`.
constexpr u32 MAX_WORKERS = 256;

// The packets from `first` on, of what this rank has for each rank and of what each has for it.
struct Tile {
  const Meeting& meeting;
  const Call& call;
  const Operands& operands;
  u64 first;

  // Where in shared memory the packets for `rank` are.
  INLINE Packet* staged(u32 rank) const {
    return reinterpret_cast<Packet*>(meeting.rest()) + (call.first.sent.is_same_for_all() ? 0 : rank * call.tile);
  }

  INLINE Span sent(u32 rank, u32 packet, u32 packets) const {
    return call.first.sent.of(rank, meeting.sent_bounds()).part((first + packet) * PACKET_DATA, packets * PACKET_DATA);
  }

  INLINE Span placed(u32 rank, u32 packet) const {
    return call.first.placed.of(rank, meeting.placed_bounds()).part((first + packet) * PACKET_DATA, PACKET_DATA);
  }

  INLINE const Packet* place(u32 rank, u32 packet) const {
    return meeting.mailbox_of(rank) + ANNOUNCEMENT + first + packet;
  }

  // How many packets of it any rank can have.
  INLINE u32 width() const {
    return (Span{0, call.longest}.part(first * PACKET_DATA, call.tile * PACKET_DATA).bytes + PACKET_DATA - 1) / PACKET_DATA;
  }

  INLINE bool send(bool announces) const {
    const u32 ranks = meeting.window.ranks(), packets = width();
    const u32 rows = call.first.sent.is_same_for_all() ? 1 : ranks;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < rows * packets; i += blockDim.x) {
      const Span span = sent(i / packets, i % packets, 1);
      const Vector data = load<PACKET_DATA>(operands.input + span.start, span.bytes);
      staged(i / packets)[i % packets] = {data.low, meeting.number};
    }
    return meeting.send(announces, ranks - 1, [&](u32 i) {
      const u32 rank = (meeting.window.rank() + 1 + i) % ranks;
      const u64 count = (sent(rank, 0, packets).bytes + PACKET_DATA - 1) / PACKET_DATA;
      return PacketTransfer{staged(rank), meeting.mailbox_at(rank).slice(ANNOUNCEMENT + first, count)};
    });
  }

  // A first look at a packet. This rank's own never leave shared memory.
  INLINE Packet peek(u32 rank, u32 packet) const {
    return rank == meeting.window.rank() ? staged(rank)[packet] : cuda_134::peek_packet(place(rank, packet));
  }

  INLINE bool receive_and_reduce(u32 workers) const {
    bool good = true;
#pragma unroll 1
    for (u32 packet = threadIdx.x; good && packet < width(); packet += workers) {
      const auto fetch = [&](u32 rank) { return peek(rank, packet); };
      const auto settle = [&](u32 rank, Packet seen) {
        good = good && meeting.settle(place(rank, packet), rank, seen);
        return Vector{seen.value, 0};
      };
      const Vector total = reduce<PACKET_DATA>(call.signature, meeting.window.ranks(), fetch, settle);
      const Span span = placed(0, packet);
      if (good) store<PACKET_DATA>(operands.output + span.start, span.bytes, total);
    }
    return good;
  }

  INLINE bool receive_and_place(u32 workers) const {
    const u32 packets = width();
#pragma unroll 1
    for (u32 i = threadIdx.x; i < meeting.window.ranks() * packets; i += workers) {
      const u32 rank = i / packets, packet = i % packets;
      const Span span = placed(rank, packet);
      if (span.bytes == 0) continue;
      Packet seen = peek(rank, packet);
      if (!meeting.settle(place(rank, packet), rank, seen)) return false;
      store<PACKET_DATA>(operands.output + span.start, span.bytes, {seen.value, 0});
    }
    return true;
  }
};

// All its blocks are resident at once, and take their tiles in rising order. So every rank is at work
// on the lowest tile that is unfinished, however many blocks it has.
extern "C" __global__ __launch_bounds__(MAX_WORKERS + WARP, 1) void collective_one_hop(
    const cuda_134::Status status, const cuda_134::Window<u8> window, const Layout layout, State* state,
    const Call call, const u8* input, u8* output, const u32* send_counts, u32* receive_counts) {
  const Operands operands{input, output, send_counts, receive_counts};
  Meeting meeting(status, window, layout, state);
  if (!meeting.open(call, operands)) return;

  const u32 workers = blockDim.x - WARP;
  const bool is_worker = threadIdx.x < workers;
  Tile tile{meeting, call, operands, u64{blockIdx.x} * call.tile};
  bool good;
#pragma unroll 1
  for (bool is_first = true;; is_first = false) {
    good = tile.send(is_first);
    if (is_first && send_counts) {
      good = meeting.agree_in_block(call, operands, good);
    } else if (is_first && (is_worker || blockIdx.x == 0)) {
      // A report would hold a worker up until its own packets had landed.
      good &= meeting.agree_in_warp(call, !is_worker);
    }
    if (good && is_worker) {
      good = call.first.reduces ? tile.receive_and_reduce(workers) : tile.receive_and_place(workers);
    }
    tile.first += u64{gridDim.x} * call.tile;
    if (tile.width() == 0 || !__syncthreads_and(good)) break;
  }
  meeting.end(good);
}

}  // namespace collectives
