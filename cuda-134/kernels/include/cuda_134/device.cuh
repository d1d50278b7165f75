// Transfers, signals and waits from a custom kernel, under nvcc or NVRTC (C++17, sm_90).
//
//   extern "C" __global__ void send(cuda_134::Status status, cuda_134::Peer<float> peer,
//                                   const float* data) {
//     __shared__ cuda_134::Scratch<8192> scratch;
//     cuda_134::Block block(status, scratch);
//     block.put_signal(data, peer, peer.signal(0));
//   }
//
// A call whose name begins with `start_` does not wait. Any other transfer, signal or wait first
// finishes what was started, and returns when its own data has landed, with the barriers and the proxy
// fences taken care of. Each says whether it succeeded. After a failure, its own or the stream's, the
// object does nothing more, so bad data is never signalled as good. The host hears of it at its next wait.
//
// The same source serves both transports. To reach peers over the fabric it must be compiled for
// sm_100 or later, by CUDA 13.3 or later.
#pragma once

#include <cuda_134/outbox.cuh>
#include <cuda_134/packets.cuh>

namespace cuda_134 {

// Shared memory that transfers pass through, `Bytes` at a time. Each `Block`, `Warp` or `Thread` that
// is in use needs its own.
template <u32 Bytes>
struct Scratch {
  static_assert(Bytes >= detail::BLOCK && Bytes % detail::BLOCK == 0, "it takes whole blocks");
  uint4 blocks_[Bytes / detail::BLOCK];
  u64 barrier_;
};

// The operations, for `Block`, `Warp` or `Thread`. Local pointers may be to any memory but the scratch.
template <class Group>
class Issuer : detail::Outbox<Group> {
 public:
  template <u32 Bytes>
  CUDA_134_INLINE Issuer(Status status, Scratch<Bytes>& scratch) : Outbox(status, &scratch, Bytes) {}

  // The scratch is `bytes` of shared memory on a 16-byte boundary, such as a block's dynamic memory.
  // It needs at least 32, and all but 16 of them hold data.
  CUDA_134_INLINE Issuer(Status status, void* scratch, u32 bytes)
      : Outbox(status, scratch, bytes / BLOCK * BLOCK - BLOCK) {
    if (bytes < 2 * BLOCK || !detail::is_direct(scratch, 0, bytes)) refuse(Failure::Scratch);
  }

  // Whether all has succeeded so far, on the stream before this kernel too.
  CUDA_134_INLINE bool good() const { return good_; }

  // Unless every thread's `holds` is true, it fails the stream as `Status::fail` does, with the numbers
  // of a thread whose is not, and the group does nothing more.
  CUDA_134_INLINE bool require(bool holds, u32 code, u64 a = 0, u64 b = 0, u64 c = 0, u64 d = 0) {
    if (good_ && !holds) status_.fail(code, a, b, c, d);
    return good_ = good_ && !Group::any(!holds);
  }

  // Copies `to.size()` elements to an endpoint, or to every replica of a multicast one.
  template <class T>
  CUDA_134_INLINE bool put(const T* from, Peer<T> to) {
    flush();
    start_put(from, to);
    return flush();
  }

  // The same, and then `signal`.
  template <class T>
  CUDA_134_INLINE bool put_signal(const T* from, Peer<T> to, Signal signal, u32 count = 1) {
    flush();
    start_put_signal(from, to, signal, count);
    return flush();
  }

  // Combines `to.size()` elements into an endpoint, each atomically. For floats, `to` starts on a
  // 16-byte boundary of the endpoint, and ends on one or at the endpoint's end.
  template <Op op, class T>
  CUDA_134_INLINE bool reduce(const T* from, Peer<T> to) {
    flush();
    start_reduce<op>(from, to);
    return flush();
  }

  // Raises a signal by `count` at once, after this object's transfers and the group's own writes.
  CUDA_134_INLINE bool signal(Signal signal, u32 count = 1) {
    start_signal(signal, count);
    return flush();
  }

  // Raises `signal_at(i)` by one, for each i below `signals`, for the fences and the wait of one.
  template <class SignalAt>
  CUDA_134_INLINE bool signal_each(u32 signals, SignalAt signal_at) {
    this->start_signals(signals, signal_at);
    return flush();
  }

  // The writes that do not wait. They land in any order, by the end of the next `flush`, and `from` must
  // not change until then. Shared memory on a 16-byte boundary is sent from where it is, if `to` starts
  // on one too. Other data is copied to the scratch, and a full scratch waits for what it holds.
  template <class T>
  CUDA_134_INLINE bool start_put(const T* from, Peer<T> to) {
    return this->start_write(detail::REPLACE, 0, from, to);
  }

  template <Op op, class T>
  CUDA_134_INLINE bool start_reduce(const T* from, Peer<T> to) {
    using Reduction = detail::Reduction<op, T>;
    const bool whole = to.at_ % BLOCK == 0 && (to.size_ * sizeof(T) % BLOCK == 0 || to.at_end_);
    if (Reduction::FLOAT && !whole && to.size_ != 0) return refuse(Failure::Bounds);
    if (to.route_ == Route::Pointer && !to.atomics_) return refuse(Failure::Route);
    return this->start_write(Reduction::KIND, Reduction::IDENTITY, from, to);
  }

  // The signal is raised after the writes that were started before it.
  CUDA_134_INLINE bool start_signal(Signal signal, u32 count = 1) {
    this->start_some_signals(0, 1, [&](u32) { return signal; }, count);
    return good_;
  }

  // The signal is raised after this put, but not after other started writes: where the fabric can
  // count the put's bytes, it travels with them. Nor does it then follow stores that the group has made
  // since an earlier call of this, unless a flush came between the two.
  template <class T>
  CUDA_134_INLINE bool start_put_signal(const T* from, Peer<T> to, Signal signal, u32 count = 1) {
    if (!this->has(signal.route_)) return refuse(this->lack(signal.route_));
    signal.counted_ = count == 1 && this->can_count(to, signal);
    return this->start_write(detail::REPLACE, 0, from, to, signal) &&
           (signal.counted_ || start_signal(signal, count));
  }

  // Returns when all that was started has landed. The destructor finishes it too, but only the
  // group's first thread waits there, so flush before a source changes.
  CUDA_134_INLINE bool flush() { return this->finish_all(); }

  // Copies `from.size()` elements out of a unicast endpoint.
  template <class T>
  CUDA_134_INLINE bool get(Peer<T> from, T* to) {
    if (from.route_ == Route::Multicast) return refuse(Failure::Route);
    if (!flush() || !begin(from)) return false;
    if (from.route_ == Route::Pointer) {
      detail::copy_elements<T>(Group::member(), reinterpret_cast<u8*>(to),
                               detail::global<const u8>(from.at_), from.size_ * sizeof(T));
      Group::sync();
      return true;
    }
#if CUDA_134_FABRIC
    read(from, to, Failure::Get, [&](u32 into, u64 at, u32 bytes) {
      if (!leader()) return;
      detail::fence_async_shared();
      cuda_sys_134::fabric_try_get(into, from.id_, at, bytes, this->completion().address);
      cuda_sys_134::fabric_submit_fetching();
    });
#endif
    return good_;
  }

  // Combines `from.size()` elements of all the replicas of a multicast endpoint. The group has at least
  // one whole warp. Halves are summed in f32, which needs a family target such as sm_100f.
  template <Op op, class T>
  CUDA_134_INLINE bool pull_reduce(Peer<T> from, T* to) {
    using detail::LANES;
    constexpr u8 KIND = detail::Reduction<op, T>::KIND;
    static_assert(Group::HAS_WARPS, "a pull-reduction takes a whole warp");
    static_assert(detail::Element<T>::TYPE != detail::Type::F64, "doubles have no pull-reduction");
    if (!this->has(from.route_)) return refuse(this->lack(from.route_));
    const u32 warp = Group::member().rank / LANES, warps = Group::member().size / LANES;
    if (from.route_ != Route::Multicast || warps == 0 || !detail::can_pull(KIND)) {
      return refuse(Failure::Pull);
    }
    if (!flush() || !begin(from)) return false;
#if CUDA_134_FABRIC
    // Each lane keeps one load in flight, so every whole warp takes a share.
    read(from, to, Failure::PullReduce, [&](u32 into, u64 at, u32 bytes) {
      const u32 share = (bytes / BLOCK + warps - 1) / warps * BLOCK, first = warp * share;
      Group::sync();
      if (first < bytes) {
        detail::fence_async_shared();
        detail::pull(KIND, into + first, from.id_, at + first, min(share, bytes - first), this->completion());
        cuda_sys_134::fabric_submit_fetching();
      }
      Group::sync();
    });
#endif
    return good_;
  }

  // The remote atomics. Each updates counter `index` of a unicast endpoint once for the whole group,
  // and gives every thread the old value. They order no other data. Over the fabric they need code
  // from CUDA 13.4 or later, and a scratch that holds 64 bytes or more of data.
  template <class T>
  CUDA_134_INLINE bool fetch_add(Peer<Counter<T>> to, u64 index, typename detail::Same<T>::Type value, T& old) {
    return fetch_reduce<Op::Sum>(to, index, value, old);
  }

  template <Op op, class T>
  CUDA_134_INLINE bool fetch_reduce(Peer<Counter<T>> to, u64 index, typename detail::Same<T>::Type value, T& old) {
    return fetch(detail::Fetching<op, T>::KIND, to.slice(index, 1), value, value, old);
  }

  template <class T>
  CUDA_134_INLINE bool exchange(Peer<Counter<T>> to, u64 index, typename detail::Same<T>::Type value, T& old) {
    return fetch(detail::EXCHANGE + sizeof(T), to.slice(index, 1), value, value, old);
  }

  // Replaces the value only if it has the bits of `expected`, and `old` then has them. Unlike
  // `std::atomic`'s, the result does not say whether it did: as ever, it is false only after a failure.
  template <class T>
  CUDA_134_INLINE bool compare_exchange(Peer<Counter<T>> to, u64 index, typename detail::Same<T>::Type expected,
                                        typename detail::Same<T>::Type value, T& old) {
    return fetch(detail::COMPARE_EXCHANGE + sizeof(T), to.slice(index, 1), value, expected, old);
  }

  // Waits until a signal has been raised `total` times in all, or the stream's deadline passes. The
  // group may then read what came before those signals. Wait for another block of the same GPU only
  // in a cooperative launch. A kernel that is captured in a graph uses `wait_next`.
  CUDA_134_INLINE bool wait(LocalSignal signal, u64 total) {
    return wait_each(1, [&](u32) { return signal; }, total);
  }

  // The same, for `more` beyond those that were waited for before, by any kernel or by `Stream::wait_next`.
  // Each call adds to that total, even after a failure, so only one group of a grid makes it.
  CUDA_134_INLINE bool wait_next(LocalSignal signal, u64 more) {
    return wait_next_each(1, [&](u32) { return signal; }, more);
  }

  // The same two for `signal_at(i)`, for each i below `signals`. The threads share them out.
  template <class SignalAt>
  CUDA_134_INLINE bool wait_each(u32 signals, SignalAt signal_at, u64 total) {
    return await_each(Awaited::Signal, signals, signal_at, [&](u64 slot) {
      detail::wait_for_total(slot, total);
      return total;
    });
  }

  template <class SignalAt>
  CUDA_134_INLINE bool wait_next_each(u32 signals, SignalAt signal_at, u64 more) {
    return await_each(Awaited::Signal, signals, signal_at,
                      [&](u64 slot) { return detail::wait_for_more(slot, more); });
  }

  // Whether `wait` would return at once. If so, it has the same effect. After a failure it is
  // always false, so a loop on it also asks `good()`.
  CUDA_134_INLINE bool test(LocalSignal signal, u64 total) {
    return is_valid(signal) && flush() &&
           Group::any(leader() && detail::signal_count(signal.address_) >= total) && wait(signal, total);
  }

  // The same for `wait_next`.
  CUDA_134_INLINE bool test_next(LocalSignal signal, u64 more) {
    return is_valid(signal) && flush() && Group::any(leader() && unseen(signal) >= more) &&
           wait_next(signal, more);
  }

  // Waits as `wait_next` does for one more, and takes all that have come. It gives every thread their
  // `count`, which is what one `signal` carried if there has been only one.
  template <class Count>
  CUDA_134_INLINE bool wait_and_take(LocalSignal signal, Count& count) {
    static_assert(sizeof(Count) == sizeof(u64), "the count is a 64-bit integer");
    if (!wait_next(signal, 1)) return false;
    const u64 others = from_leader([&] { return unseen(signal); });
    count = 1 + others;
    return wait_next(signal, others);
  }

  // Waits until every rank has reached its own barrier. The group then sees all that their groups did
  // before it. It is the barrier of `Stream::barrier`, so a rank has one group in it at a time.
  CUDA_134_INLINE bool barrier(Team team) { return barrier(team.window_, 0); }

  // A separate barrier, on a signal for each rank from `first`, which nothing else uses. If several
  // blocks have one each, launch them cooperatively: two GPUs may start their blocks in different orders.
  template <class T>
  CUDA_134_INLINE bool barrier(Window<T> window, u32 first) {
    const u32 rank = window.rank(), others = window.ranks() - 1;
    if (first > window.signal_count_ || others >= window.signal_count_ - first) {
      return refuse(Failure::Bounds);
    }
    const u64 own_slot = window.signal(first + rank).address_;
    if (!flush()) {
      if (leader()) detail::count_barrier(own_slot, true);
      return false;
    }
    const u64 own = from_leader([&] { return detail::count_barrier(own_slot, false); });
    const auto other = [&](u32 i) { return i < rank ? i : i + 1; };
    // After a missed barrier, an arrival would let the others through that one, with its work undone.
    this->start_signals(own & detail::MISSED ? 0 : others,
                        [&](u32 i) { return window.peer(other(i)).signal(first + rank); });
    // A timeout names the rank.
    const auto arrival = [&](u32 i) { return LocalSignal{window.signal(first + other(i)).address_, other(i)}; };
    return await_each(Awaited::Barrier, others, arrival, [&](u64) { return own / detail::SIGNAL_UNIT; });
  }

 private:
  using Awaited = detail::Awaited;
  using Failure = detail::Failure;
  using Outbox = detail::Outbox<Group>;
  using Route = detail::Route;
  using Outbox::begin;
  using Outbox::blocks_;
  using Outbox::capacity_;
  using Outbox::good_;
  using Outbox::leader;
  using Outbox::refuse;
  using Outbox::status_;
  static constexpr u32 BLOCK = detail::BLOCK;
  static_assert(detail::ROUTES == 3, "handle the new route in each operation of this class");

  template <class T>
  CUDA_134_INLINE bool fetch(u8 kind, Peer<Counter<T>> to, T value, T expected, T& old) {
    using detail::Cell;
    static_assert(sizeof(T) == 4 || sizeof(T) == 8 || sizeof(T) == 16, "an atomic has 4, 8 or 16 bytes");
    const bool by_fabric = to.route_ == Route::Unicast;
    if (by_fabric && capacity_ < 4 * sizeof(Cell)) return refuse(Failure::Bounds);
    if (to.route_ == Route::Multicast || (by_fabric && !CUDA_134_FABRIC_ATOMICS) ||
        (to.route_ == Route::Pointer && !to.atomics_)) {
      return refuse(Failure::Route);
    }
    if (!flush() || !begin(to)) return false;
    Cell* cells = reinterpret_cast<Cell*>(blocks_);
    Cell in = {}, was = {};
    memcpy(&in, &value, sizeof(T));
    memcpy(&was, &expected, sizeof(T));
    bool good = false;
    if (!by_fabric && leader()) {
      *cells = detail::fetch_by_pointer(kind, to.at_, in, was);
      detail::release_to_fabric();
      good = true;
    }
#if CUDA_134_FABRIC_ATOMICS
    if (by_fabric) {
      cells += this->staged(0) / sizeof(Cell) % 2;
      if (leader()) {
        const detail::FabricBarrier barrier = this->completion();
        barrier.init();
        good = detail::fetch_by_fabric(kind, to.id_, to.at_, in, was, cells, barrier, status_);
        barrier.invalidate();
      }
      cells += 2;
    }
#endif
    good_ = Group::any(good);
    if (good_) memcpy(&old, cells, sizeof(T));
    Group::sync();
    return good_;
  }

#if CUDA_134_FABRIC
  // Reads a range a chunk at a time. `fetch(into, at, bytes)` starts and submits each chunk's operations.
  template <class T, class Fetch>
  CUDA_134_INLINE void read(Peer<T> from, T* to, Failure failure, Fetch fetch) {
    const detail::FabricBarrier barrier = this->completion();
    const u64 start = from.at_, end = start + from.size_ * sizeof(T);
    if (leader()) barrier.init();
    u32 parity = 0;
#pragma unroll 1
    for (u64 low = start; good_ && low < end; parity ^= 1) {
      u8* const next = reinterpret_cast<u8*>(to) + (low - start);
      const bool direct = detail::is_direct(next, low, end);
      const u64 base = detail::block_below(low);
      const u64 high = direct ? detail::block_below(end) : min(end, base + capacity_);
      const u32 bytes = detail::block_above(high) - base;
      fetch(direct ? detail::shared_address(next) : this->staged(0), base, bytes);
      bool good = false;
      if (leader()) {
        detail::CopyBarrier{barrier.address}.arrive_expecting(bytes);
        good = barrier.succeeded(parity, status_, failure);
        detail::fence_after_fetch();
      }
      good_ = Group::any(good);
      if (good_ && !direct) {
        detail::copy_elements<T>(Group::member(), next, this->bytes() + (low - base), high - low);
        Group::sync();
      }
      low = high;
    }
    if (leader()) barrier.invalidate();
  }
#endif

  CUDA_134_INLINE bool is_valid(LocalSignal signal) { return signal.address_ != 0 || refuse(Failure::Bounds); }

  // How many signals have come beyond those that were waited for.
  static CUDA_134_INLINE u64 unseen(LocalSignal signal) {
    u64 waited;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];"
                 : "=l"(waited)
                 : "l"(signal.address_ + detail::WAITED_OFFSET)
                 : "memory");
    return max(detail::signal_count(signal.address_), waited) - waited;
  }

  // Gives every thread what the leader computes, through the scratch, which is free.
  template <class Compute>
  CUDA_134_INLINE u64 from_leader(Compute compute) const {
    u64* const shared = reinterpret_cast<u64*>(blocks_);
    if (leader()) *shared = compute();
    Group::sync();
    const u64 value = *shared;
    Group::sync();
    return value;
  }

  // Waits for each signal to reach `total(slot)`, which is called even after a failure.
  template <class SignalAt, class Total>
  CUDA_134_INLINE bool await_each(Awaited awaited, u32 signals, SignalAt signal_at, Total total) {
    const u32 rank = Group::member().rank, size = Group::member().size;
    bool good = flush();
#pragma unroll 1
    for (u32 i = rank; i < signals; i += size) {
      const LocalSignal signal = signal_at(i);
      if (signal.address_ == 0) {
        if (good) status_.fail_(Failure::Bounds);
        good = false;
        continue;
      }
      const u64 count = total(signal.address_);
      good = good && detail::await(status_, awaited, signal, count, [] {});
    }
    return good_ = !Group::any(!good);
  }
};

// Every thread of the block constructs it and makes each call, with the same arguments.
using Block = Issuer<detail::WholeBlock>;

// Every lane of the warp does.
using Warp = Issuer<detail::OneWarp>;

// One thread acts alone.
using Thread = Issuer<detail::OneThread>;

}  // namespace cuda_134
