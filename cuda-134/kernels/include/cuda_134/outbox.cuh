// The writes and signals that a group has started, and how they finish. Not a public API.
//
// Fabric writes pile up on one phase of the scratch's barrier, and one submit ends it. Their staged
// data fills the scratch from the bottom. Signals wait at its top until all of that has landed.
// Writes by pointer are plain stores, which nothing waits for before the fence of a signal.
#pragma once

#include <cuda_134/groups.cuh>

namespace cuda_134::detail {

// Every thread of the group holds the same state. The first, the leader, issues all fabric writes.
template <class Group>
class Outbox {
 protected:
  static_assert(ROUTES == 3, "handle the new route in each operation of this class");

  CUDA_134_INLINE Outbox(Status status, void* blocks, u32 capacity)
      : status_(status),
        blocks_(static_cast<uint4*>(blocks)),
        capacity_(capacity),
        good_(!Group::any(leader() && status.failed())) {}

  // A copy shares the scratch, and would finish the started work a second time. So it is refused if there is any.
  CUDA_134_INLINE Outbox(const Outbox& other) { *this = other; }

  CUDA_134_INLINE Outbox& operator=(const Outbox& other) {
    finish_all();
    status_ = other.status_;
    blocks_ = other.blocks_;
    capacity_ = other.capacity_;
    good_ = other.good_;
    if (other.is_open()) refuse(Failure::Scratch);
    return *this;
  }

  // A block must not exit under a fabric operation. The other threads may have left already.
  CUDA_134_INLINE ~Outbox() {
    if (is_open() && leader()) finish(true);
  }

  static CUDA_134_INLINE bool leader() { return Group::member().rank == 0; }
  CUDA_134_INLINE u8* bytes() const { return reinterpret_cast<u8*>(blocks_); }
  CUDA_134_INLINE u32 staged(u32 offset) const { return shared_address(blocks_) + offset; }

  CUDA_134_INLINE bool refuse(Failure failure) {
    if (good_ && leader()) status_.fail_(failure);
    return good_ = false;
  }

  static CUDA_134_INLINE bool has(Route route) {
    return route == Route::Pointer || (CUDA_134_FABRIC && route != Route::Invalid);
  }

  // Why a route that this code does not have is refused.
  static CUDA_134_INLINE Failure lack(Route route) {
    return route == Route::Invalid ? Failure::Bounds : Failure::Route;
  }

  // Checks the route of `peer`, and orders the leader after the group's earlier accesses. A group that
  // has started a write over that route has made its acquire.
  template <class T>
  CUDA_134_INLINE bool begin(Peer<T> peer) {
    if (!has(peer.route_)) return refuse(lack(peer.route_));
    if (!good_) return false;
    if (peer.route_ == Route::Pointer) {
      if (leader() && !by_pointer_) acquire_from_fabric();
      Group::sync();
      return true;
    }
#if CUDA_134_FABRIC
    Group::sync();
    // This GPU's own memory may have been written by pointer, or by a peer whose signal has come.
    const bool own = peer.route_ == Route::Multicast || peer.loops_back_;
    if (leader() && own) release_to_fabric();
    if (leader() && (own || !by_fabric_)) acquire_for_fabric();
#endif
    return true;
  }

  // Starts a put or a reduction. With a `signal` that it `can_count`, it raises that too.
  template <class T>
  CUDA_134_INLINE bool start_write(u8 kind, u64 identity, const T* from, Peer<T> to, Signal signal = {}) {
    if (!begin(to)) return false;
    const Member me = Group::member();
    const u8* const in = reinterpret_cast<const u8*>(from);
    const u64 start = to.at_, end = start + to.size_ * sizeof(T);
    if (to.route_ == Route::Pointer) {
      if (kind == REPLACE) {
        copy_elements<T>(me, global<u8>(start), in, end - start);
      } else {
        reduce_by_pointer(me, kind, start, in, end - start);
      }
      Group::sync();
      return by_pointer_ = true;
    }
#if CUDA_134_FABRIC
    by_fabric_ = true;
    const Destination destination{to.id_, to.route_ == Route::Multicast};
    if (signal.counted_) {
      // The data adds its own bytes to the slot, and this adds the rest of a signal.
      if (leader()) {
        if (!released_) release_to_fabric();
        if (in_flight_ == 0) completion().init();
        destination.raise(signal.at_, SIGNAL_UNIT - (end - start), blocks_ + staged_ / BLOCK, completion());
      }
      released_ = true;
      staged_ += BLOCK;
      in_flight_ += BLOCK;
    }
#pragma unroll 1
    for (u64 low = start; low < end;) {
      const u8* const next = in + (low - start);
      const u64 base = block_below(low);
      const bool direct = is_direct(next, low, end);
      const bool is_full = !direct && room() < min(end - base, u64{capacity_ / 2});
      if ((is_full || in_flight_ > MAX_IN_FLIGHT) && !make_room()) return false;

      const u64 high = direct ? block_below(end) : min(end, base + room());
      const u32 first = low - base, last = high - base, size = block_above(last);
      const u32 source = direct ? shared_address(next) : staged(staged_);
      if (!direct) {
        u8* const stage = bytes() + staged_;
        copy_elements<T>(me, stage + first, next, last - first);
        // A reduction's padding before the data, and then that after it.
#pragma unroll 1
        for (u32 i = me.rank; kind != REPLACE && i < first + size - last; i += me.size) {
          const u32 at = i < first ? i : i - first + last;
          stage[at] = identity >> at % 8 * 8;
        }
        Group::sync();
        staged_ += size;
      }
      if (leader()) {
        if (in_flight_ == 0) completion().init();
        fence_async_shared();
        if (signal.counted_) {
          destination.write_counted(kind, base, signal.at_, source, size, completion());
        } else {
          send(destination, kind, base, source, first, last);
        }
      }
      in_flight_ += size;
      reduces_ |= kind != REPLACE;
      low = high;
    }
#endif
    return true;
  }

  // Whether a write can raise its signal by counting its own bytes.
  template <class T>
  CUDA_134_INLINE bool can_count(Peer<T> to, Signal signal) const {
    const u64 size = to.size_ * sizeof(T);
    return CUDA_134_FABRIC && signal.counted_ && to.route_ != Route::Pointer &&
           signal.route_ == to.route_ && signal.id_ == to.id_ && (to.at_ | size) % BLOCK == 0 &&
           size != 0 && size < SIGNAL_UNIT && room() != 0;
  }

  // Starts to raise `signal_at(i)` by `count`, for each i from `first` and below `end`, as far as the
  // scratch has room. The threads share them out. It gives the first that is left.
  template <class SignalAt>
  CUDA_134_INLINE u32 start_some_signals(u32 first, u32 end, SignalAt signal_at, u32 count) {
    if (!good_ || (room() == 0 && !make_room())) return end;
    const u32 rank = Group::member().rank, size = Group::member().size;
    const u32 part = min(end - first, room() / BLOCK);
    bool refused = false;
#pragma unroll 1
    for (u32 i = rank; i < part; i += size) {
      const Signal signal = signal_at(first + i);
      if (!has(signal.route_)) {
        status_.fail_(lack(signal.route_));
        refused = true;
      }
      const u64 place = signal.at_ | static_cast<u64>(signal.route_);
      *queued(signals_ + i) = {static_cast<u32>(place), static_cast<u32>(place >> 32), signal.id_, count};
    }
    good_ = !Group::any(refused);
    signals_ += part;
    return first + part;
  }

  // Starts to raise `signal_at(i)` by one, for each i below `signals`.
  template <class SignalAt>
  CUDA_134_INLINE void start_signals(u32 signals, SignalAt signal_at) {
#pragma unroll 1
    for (u32 next = 0; next < signals;) next = start_some_signals(next, signals, signal_at, 1);
  }

  // Returns when all that was started has finished. The scratch is then free.
  CUDA_134_INLINE bool finish_all() {
    if (is_open()) good_ = Group::any(leader() && finish(true));
    staged_ = in_flight_ = signals_ = 0;
    by_pointer_ = by_fabric_ = released_ = reduces_ = false;
    return good_;
  }

#if CUDA_134_FABRIC
  // It lies behind the scratch's blocks.
  CUDA_134_INLINE FabricBarrier completion() const { return {staged(capacity_)}; }
#endif

  Status status_;
  uint4* blocks_;
  u32 capacity_;
  bool good_ = false;

 private:
  // A phase of a barrier counts under 16 MiB of writes.
  static constexpr u32 MAX_IN_FLIGHT = 8 << 20;

  CUDA_134_INLINE bool is_open() const { return by_pointer_ || by_fabric_ || signals_ != 0; }
  CUDA_134_INLINE u32 room() const { return capacity_ - staged_ - signals_ * BLOCK; }

  // A signal that waits: its slot, whose low bits hold its route, and then its id and its count.
  CUDA_134_INLINE uint4* queued(u32 index) const { return blocks_ + capacity_ / BLOCK - 1 - index; }

  // Frees the scratch. Unless it holds signals, the costly fences are left for the end.
  CUDA_134_INLINE bool make_room() {
    good_ = Group::any(leader() && finish(signals_ != 0));
    staged_ = in_flight_ = signals_ = 0;
    return good_;
  }

  // The leader waits for the writes. If it `publishes`, it makes their fences and raises the signals.
  CUDA_134_INLINE bool finish(bool publishes) const {
    bool good = good_;
#if CUDA_134_FABRIC
    if (in_flight_ != 0) good &= complete(in_flight_, reduces_ ? Failure::Reduce : Failure::Put);
    if (publishes && by_fabric_) {
      release_from_fabric();
      hand_on_fabric_writes();
    }
#endif
    if (publishes && (by_pointer_ || signals_ != 0)) release_to_fabric();
    return good && raise_signals();
  }

  // One fence serves all that go by pointer, and one submit all the others.
  CUDA_134_INLINE bool raise_signals() const {
    bool has_fenced = false;
    [[maybe_unused]] u32 sent = 0;
#pragma unroll 1
    for (u32 i = 0; i < signals_; ++i) {
      const uint4 signal = *queued(i);
      const Route route = static_cast<Route>(signal.x % 8);
      const u64 slot = u64{signal.y} << 32 | signal.x / 8 * 8, amount = u64{signal.w} * SIGNAL_UNIT;
      if (route == Route::Pointer) {
        if (!has_fenced) asm volatile("fence.release.sys;" ::: "memory");
        has_fenced = true;
        asm volatile("red.relaxed.sys.global.add.u64 [%0], %1;" ::"l"(slot), "l"(amount) : "memory");
        continue;
      }
#if CUDA_134_FABRIC
      if (sent == 0) {
        completion().init();
        // The slot was zeroed by pointer. Adds to it need no order among themselves.
        cuda_sys_134::fence_proxy_fabric_generic_acquire();
      }
      Destination{signal.z, route == Route::Multicast}.raise(slot, amount, queued(i), completion());
      sent += BLOCK;
#endif
    }
#if CUDA_134_FABRIC
    if (sent != 0) return complete(sent, Failure::Signal);
#endif
    return true;
  }

#if CUDA_134_FABRIC
  // Ends the barrier's one phase, in which `bytes` were written.
  CUDA_134_INLINE bool complete(u32 bytes, Failure failure) const {
    completion().submit_writes(bytes);
    const bool good = completion().succeeded(0, status_, failure);
    completion().invalidate();
    return good;
  }

  // Sends bytes first..last after `source` to the same place after `base`.
  CUDA_134_INLINE void send(Destination destination, u8 kind, u64 base, u32 source, u32 first,
                            u32 last) const {
    const auto part = [&](u32 at) {
      const u16 mask = (1u << min(last - at, BLOCK)) - (1u << (at == 0 ? first : 0));
      destination.write_part(kind, base + at, source + at, mask, completion());
    };
    u32 low = 0, high = block_above(last);
    if (first != 0) {
      part(low);
      low += BLOCK;
    }
    if (last != high && low < high) {
      high -= BLOCK;
      part(high);
    }
    if (low < high) destination.write(kind, base + low, source + low, high - low, completion());
  }
#endif

  u32 staged_ = 0;     // bytes at the bottom of the scratch
  u32 in_flight_ = 0;  // bytes on the barrier, which is initialised while there are any
  u32 signals_ = 0;
  // What there has been since the last `finish_all`.
  bool by_pointer_ = false;
  bool by_fabric_ = false;
  bool reduces_ = false;
  bool released_ = false;  // the fence ahead of a counted write
};

}  // namespace cuda_134::detail
