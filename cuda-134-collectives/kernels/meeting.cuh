// The start of every collective: each rank tells all what it has been asked to do, and they compare.
//
// A rank has a *mailbox* of packets for each sender, twice over. Collective `number` uses the set
// `number % 2`, with that number as its tag. No sender can be two collectives ahead, since it needs
// this rank's announcement of the one between. A mailbox starts with that announcement.
#pragma once

#include "call.cuh"

namespace collectives {

// The packets of an announcement. The last two are for an all-to-all: the bytes for this receiver,
// and the most for any. If the sender's counts overrun its input, they are its elements in all, and `OVERRUN`.
enum Announcement : u32 { SIGNATURE, INPUT_BYTES, BYTES_FOR_YOU, MOST_BYTES, ANNOUNCEMENT };
constexpr u64 OVERRUN = ~u64{0};

// What a rank keeps between collectives. It is in device memory, so that a graph's replays count too.
struct State {
  u64 count;   // the blocks of each collective together add `LAUNCH`, and a failure sets `POISON`
  u64 runner;  // the `serial` of the call that is running, or 0
  u32 ended;   // how many of that call's blocks have ended well
};
static_assert(sizeof(State) == 24, "the host allocates it");

// It is more than a grid has blocks, so all of one collective's find the same `count / LAUNCH`.
constexpr u64 LAUNCH = 256;
constexpr u64 POISON = u64{1} << 63;

// One block's part. Every thread makes it, calls `open`, and if all goes well calls `end`.
// `Layout::shared_bytes` on the host counts the same memory.
class Meeting {
 public:
  INLINE Meeting(cuda_134::Status status, cuda_134::Window<u8> window, Layout layout, State* state)
      : status(status), window(window), layout(layout), state_(state) {}

  const cuda_134::Status status;
  const cuda_134::Window<u8> window;
  const Layout layout;
  // Which collective this is, from 1.
  u64 number = 0;

  // In shared memory: the running totals of an all-to-all's bytes, by rank, and the kernel's own part.
  INLINE u64* sent_bounds() const { return reinterpret_cast<u64*>(announcements() + window.ranks() * ANNOUNCEMENT); }
  INLINE u64* placed_bounds() const { return sent_bounds() + window.ranks() + 1; }
  INLINE u8* rest() const { return reinterpret_cast<u8*>(placed_bounds() + window.ranks() + 1); }

  // Counts this collective, and writes its announcements. It gives false if there must be none.
  INLINE bool open(const Call& call, const Operands& operands) {
    if (operands.send_counts) {
      for (u32 rank = threadIdx.x; rank < window.ranks(); rank += blockDim.x) {
        sent_bounds()[rank + 1] = operands.send_counts[rank];
      }
      __syncthreads();
    }
    if (threadIdx.x == 0) {
      const u64 runner = atomicCAS(&state_->runner, 0, call.serial);
      const u64 before = atomicAdd(&state_->count, blockIdx.x == 0 ? LAUNCH - (gridDim.x - 1) : 1);
      const bool failed = status.failed();
      const bool is_refused = before & POISON || (runner != 0 && runner != call.serial);
      if (is_refused) status.fail(before & POISON ? POISONED : CONCURRENT);
      shared().number = failed || is_refused ? 0 : before / LAUNCH + 1;
      shared().longest = call.longest;
      if (operands.send_counts) add_up_sent(call);
    }
    __syncthreads();
    number = shared().number;
    if (blockIdx.x == 0) announce(call);
    return poison_unless(number != 0);
  }

  // Sends `count` transfers as `cuda_134::send_packets` does, and with them the announcements if `first`.
  template <class TransferAt>
  INLINE bool send(bool first, u32 count, TransferAt transfer_at) const {
    const u32 announced = first && blockIdx.x == 0 ? window.ranks() : 0;
    return cuda_134::send_packets(status, shared().scratch, announced + count, [&](u32 i) {
      if (i >= announced) return transfer_at(i - announced);
      return PacketTransfer{announcements() + i * ANNOUNCEMENT, mailbox_at(i).slice(0, ANNOUNCEMENT)};
    });
  }

  // Waits for every rank's announcement, and says whether all agree. A whole warp calls it.
  // If it `reports`, it tells the host of a long wait. No later wait can depend on any host.
  INLINE bool agree_in_warp(const Call& call, bool reports) const {
    return __all_sync(~0u, hear(call, threadIdx.x % WARP, WARP, reports));
  }

  // The same for a whole block, of which any thread may have failed. It also adds up an all-to-all's counts.
  INLINE bool agree_in_block(const Call& call, const Operands& operands, bool good) const {
    if (!__syncthreads_and(good && hear(call, threadIdx.x, blockDim.x, blockIdx.x == 0))) return false;
    return !operands.send_counts || __syncthreads_and(threadIdx.x != 0 || add_up_placed(call, operands));
  }

  // The most bytes that any rank has for another. It is known after `agree_in_block`.
  INLINE u64 longest() const { return shared().longest; }

  // This rank's mailbox at `rank`.
  INLINE cuda_134::Peer<Packet> mailbox_at(u32 rank) const {
    return window.peer(rank).cast<Packet>().slice(mailbox(window.rank()), layout.mailbox_packets);
  }

  // The mailbox of `rank` at this one.
  INLINE const Packet* mailbox_of(u32 rank) const {
    return reinterpret_cast<const Packet*>(window.local()) + mailbox(rank);
  }

  // Waits for this collective's packet at `place`, unless `seen`, an earlier peek, is that already.
  INLINE bool settle(const Packet* place, u32 sender, Packet& seen, bool reports = false) const {
    return seen.tag == number || cuda_134::receive_packet(status, place, number, sender, seen, [&] {
             if (reports) status.report_start();
           });
  }

  // After a failure the ranks are out of step, so no later collective may run. It gives `good` back.
  INLINE bool poison_unless(bool good) const {
    if (!good) atomicOr(&state_->count, POISON);
    return good;
  }

  // Ends the block's part. The grid's last block lets the next collective in. If another has tried
  // meanwhile, the ranks may have taken the two in different orders, so this one fails as well.
  INLINE void end(bool good) const {
    if (!__syncthreads_and(poison_unless(good)) || threadIdx.x != 0) return;
    if (gridDim.x != 1 && atomicInc(&state_->ended, gridDim.x - 1) != gridDim.x - 1) return;
    if (atomicAdd(&state_->count, 0) != number * LAUNCH) status.fail(CONCURRENT);
    atomicExch(&state_->runner, 0);
  }

 private:
  struct alignas(16) Shared {
    cuda_134::PacketScratch scratch;
    u64 number;  // 0 if the collective does not run
    u64 longest;
    u64 sent_elements;
    u64 most_sent;
  };
  static_assert(sizeof(Shared) == 288, "the host counts it");

  static INLINE Shared& shared() {
    extern __shared__ uint4 dynamic_shared[];
    return *reinterpret_cast<Shared*>(dynamic_shared);
  }

  static INLINE Packet* announcements() { return reinterpret_cast<Packet*>(&shared() + 1); }

  INLINE u64 mailbox(u32 sender) const { return (number % 2 * window.ranks() + sender) * layout.mailbox_packets; }

  static INLINE u64 bits(Signature signature) {
    u64 word;
    memcpy(&word, &signature, sizeof word);
    return word;
  }

  // Turns the counts into running totals of bytes. Counts that overrun the input send nothing.
  INLINE void add_up_sent(const Call& call) const {
    u64* const bounds = sent_bounds();
    const u64 element = call.signature.detail;
    u64 elements = 0, most = 0;
#pragma unroll 1
    for (u32 rank = 0; rank < window.ranks(); ++rank) {
      elements += bounds[rank + 1];
      most = max(most, bounds[rank + 1]);
    }
    const bool overruns = elements > call.input_bytes / element;
    bounds[0] = 0;
#pragma unroll 1
    for (u32 rank = 0; rank < window.ranks(); ++rank) {
      bounds[rank + 1] = overruns ? 0 : bounds[rank] + bounds[rank + 1] * element;
    }
    shared().sent_elements = elements;
    shared().most_sent = overruns ? OVERRUN : most * element;
    shared().longest = 0;
  }

  INLINE void announce(const Call& call) const {
#pragma unroll 1
    for (u32 rank = threadIdx.x; rank < window.ranks(); rank += blockDim.x) {
      u64 for_you = 0, most = 0;
      if (call.first.sent.counted) {
        most = shared().most_sent;
        for_you = most == OVERRUN ? shared().sent_elements : sent_bounds()[rank + 1] - sent_bounds()[rank];
      }
      Packet* const packets = announcements() + rank * ANNOUNCEMENT;
      packets[SIGNATURE] = {bits(call.signature), number};
      packets[INPUT_BYTES] = {call.input_bytes, number};
      packets[BYTES_FOR_YOU] = {for_you, number};
      packets[MOST_BYTES] = {most, number};
    }
  }

  // Checks the announcements of the ranks `first`, `first + step` and so on.
  INLINE bool hear(const Call& call, u32 first, u32 step, bool reports) const {
#pragma unroll 1
    for (u32 rank = first; rank < window.ranks(); rank += step) {
      const Packet* const places = mailbox_of(rank);
      Packet heard[ANNOUNCEMENT];
      for (u32 i = 0; i < ANNOUNCEMENT; ++i) heard[i] = cuda_134::peek_packet(places + i);
#pragma unroll
      for (u32 i = 0; i < ANNOUNCEMENT; ++i) {
        if (!settle(places + i, rank, heard[i], reports && i == 0)) return false;
      }
      u32 fault = 0;
      u64 theirs = heard[SIGNATURE].value, ours = bits(call.signature);
      if (theirs != ours) {
        fault = OTHER_CALL;
      } else if (theirs = heard[INPUT_BYTES].value, ours = call.input_bytes; theirs != ours) {
        fault = OTHER_LENGTH;
      } else if (heard[MOST_BYTES].value == OVERRUN) {
        fault = SENDS_TOO_MUCH;
        theirs = heard[BYTES_FOR_YOU].value;
        ours /= call.signature.detail;
      }
      if (fault != 0) {
        // A failure stops the blocks that have yet to open, and the other ranks need block 0's announcement.
        Packet own;
        if (cuda_134::receive_packet(status, mailbox_of(window.rank()), number, window.rank(), own)) {
          status.fail(fault, rank, theirs, ours);
        }
        return false;
      }
      if (call.first.sent.counted) {
        placed_bounds()[rank + 1] = heard[BYTES_FOR_YOU].value;
        atomicMax(&shared().longest, heard[MOST_BYTES].value);
      }
    }
    return true;
  }

  // Turns what the ranks have announced into running totals, if the output has room for it all.
  INLINE bool add_up_placed(const Call& call, const Operands& operands) const {
    u64* const bounds = placed_bounds();
    const u64 element = call.signature.detail;
    bounds[0] = 0;
#pragma unroll 1
    for (u32 rank = 0; rank < window.ranks(); ++rank) {
      if (blockIdx.x == 0) operands.receive_counts[rank] = bounds[rank + 1] / element;
      bounds[rank + 1] += bounds[rank];
    }
    const u64 bytes = bounds[window.ranks()];
    if (bytes > call.output_bytes) {
      status.fail(RECEIVES_TOO_MUCH, window.rank(), bytes / element, call.output_bytes / element);
    }
    return bytes <= call.output_bytes;
  }

  State* const state_;
};

}  // namespace collectives
