// A large collective: one or two phases of plain puts, each followed by signals.
//
// The data is cut into *pieces*, which *channels* take in turn. A channel is run by one warp, so the
// warps of an SM keep the link busy while others reduce or copy. It has a signal for each sender, and
// two sets of *slots* with one for each sender. Its phases use the sets in turn, and every rank
// signals all others in each. So no sender can reach a set before its receiver has finished with it.
#pragma once

#include "meeting.cuh"
#include "reduce.cuh"

namespace collectives {

// As in `src/launch.rs`.
constexpr u32 MAX_WARPS = 12;
constexpr u32 MAX_SWITCH_WARPS = 8;
constexpr u32 SCRATCH_BYTES = 12 << 10;

// The calling warp's part of shared memory.
INLINE u8* scratch(const Meeting& meeting) { return meeting.rest() + threadIdx.x / WARP * SCRATCH_BYTES; }

// A multicast window with the same slots, and this rank's replica of it.
struct Replicas {
  cuda_134::Peer<u8> all;
  u8* own;
};

// A warp reduces `bytes` of each rank's slot into `to`, with `own` in place of this rank's slot.
INLINE void reduce_slots(Signature signature, u32 rank, u32 ranks, const u8* own,
                         const u8* slots, u32 slot_bytes, u8* to, u32 bytes) {
#pragma unroll 1
  for (u32 at = threadIdx.x % WARP * VECTOR; at < bytes; at += WARP * VECTOR) {
    const u32 size = min(bytes - at, VECTOR);
    const Vector mine = load<VECTOR>(own + at, size);
    // A slot is whole vectors, and what lies past the data is not stored.
    const auto fetch = [&](u32 sender) {
      return sender == rank ? mine : *reinterpret_cast<const Vector*>(slots + sender * slot_bytes + at);
    };
    const auto settle = [](u32, Vector vector) { return vector; };
    store<VECTOR>(to + at, size, reduce<VECTOR>(signature, ranks, fetch, settle));
  }
}

// One phase of one piece, in one channel.
struct Exchange {
  const Meeting& meeting;
  const Replicas& replicas;
  cuda_134::Warp& warp;
  const Phase& phase;
  u32 channel;
  u32 set;
  Span piece;
  const u8* from;
  u8* to;
  Signature signature;

  INLINE u32 rank() const { return meeting.window.rank(); }
  INLINE u32 ranks() const { return meeting.window.ranks(); }
  // The other ranks, from the next one on, so that they are not all sent to in the same order.
  INLINE u32 other(u32 i) const { return (rank() + 1 + i) % ranks(); }
  INLINE u32 signal(u32 sender) const { return channel * ranks() + sender; }
  INLINE u64 slot(u32 sender) const { return (u64{channel * 2 + set} * ranks() + sender) * meeting.layout.slot_bytes; }
  INLINE Span sent(u32 rank) const { return phase.sent.of(rank, meeting.sent_bounds()).part(piece.start, piece.bytes); }
  INLINE Span placed(u32 rank) const { return phase.placed.of(rank, meeting.placed_bounds()).part(piece.start, piece.bytes); }

  // Where the data from `sender` is.
  INLINE const u8* received(u32 sender) const {
    if (sender == rank()) return from + sent(sender).start;
    return (phase.multicast ? replicas.own : meeting.window.local() + meeting.layout.slots_start) + slot(sender);
  }

  INLINE void signal_all() const {
    warp.signal_each(ranks() - 1, [&](u32 i) { return meeting.window.peer(other(i)).signal(signal(rank())); });
  }

  INLINE bool wait_for_all() const {
    return warp.wait_next_each(ranks() - 1, [&](u32 i) { return meeting.window.signal(signal(other(i))); }, 1);
  }

  INLINE void send() const {
    if (phase.multicast) {
      const Span span = sent(rank());
      warp.start_put(from + span.start, replicas.all.slice(slot(rank()), span.bytes));
      return signal_all();
    }
#pragma unroll 1
    for (u32 i = 0; i < ranks() - 1; ++i) {
      const Span span = sent(other(i));
      const auto peer = meeting.window.peer(other(i));
      warp.start_put_signal(from + span.start, peer.slice(meeting.layout.slots_start + slot(rank()), span.bytes),
                            peer.signal(signal(rank())));
    }
  }

  INLINE void reduce_received() const {
    const Span span = placed(0);
    const u8* const slots = meeting.window.local() + meeting.layout.slots_start + slot(0);
    reduce_slots(signature, rank(), ranks(), received(rank()), slots, meeting.layout.slot_bytes, to + span.start, span.bytes);
  }

  INLINE void place_received() const {
#pragma unroll 1
    for (u32 sender = 0; sender < ranks(); ++sender) {
      const Span span = placed(sender);
      // Counts that change while the kernel runs could make the two differ.
      const u64 bytes = sender == rank() ? min(span.bytes, sent(sender).bytes) : span.bytes;
      if (to + span.start != received(sender)) copy(to + span.start, received(sender), bytes);
    }
  }

  INLINE void run() const {
    send();
    if (wait_for_all()) phase.reduces ? reduce_received() : place_received();
  }
};

// The body of a bulk kernel, which `run(exchange)` completes.
//
// All blocks are resident at once, and their warps take the channels in rising order. So every rank is
// at work on the lowest channel that is unfinished, however many warps it has.
template <class Run>
INLINE void run_channels(Meeting meeting, const Replicas& replicas, const Call& call, const Operands& operands, Run run) {
  if (!meeting.open(call, operands)) return;
  const bool announced = meeting.send(true, 0, [](u32) { return PacketTransfer{}; });
  if (!meeting.poison_unless(meeting.agree_in_block(call, operands, announced))) return;

  // These follow from what the ranks agree on, so all cut the same pieces.
  const Layout& layout = meeting.layout;
  const u64 longest = meeting.longest();
  const u64 even_share = ((longest + layout.channels - 1) / layout.channels + VECTOR - 1) / VECTOR * VECTOR;
  const u64 piece = min(max(even_share, u64{layout.least_piece}), layout.slot_bytes);

  const u32 warp_in_block = threadIdx.x / WARP, warps = gridDim.x * (blockDim.x / WARP);
  cuda_134::Warp warp(meeting.status, scratch(meeting), SCRATCH_BYTES);
#pragma unroll 1
  for (u32 channel = warp_in_block * gridDim.x + blockIdx.x; channel < layout.channels; channel += warps) {
    u32 set = 0;
#pragma unroll 1
    for (u64 start = channel * piece; start < longest && warp.good(); start += layout.channels * piece) {
#pragma unroll 1
      for (u32 i = 0; i < call.phases; ++i, set ^= 1) {
        const u8* const from = i == 0 ? operands.input : operands.output;
        run(Exchange{meeting, replicas, warp, i == 0 ? call.first : call.second, channel, set, {start, piece},
                     from, operands.output, call.signature});
      }
    }
  }
  meeting.end(warp.good());
}

}  // namespace collectives
