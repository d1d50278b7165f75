// What a kernel is given by the host: its stream's status, and views of peers, signals and windows.
//
// Each has the layout of a `#[repr(C)]` struct of the host's. Their fields are not for kernels to
// use. A view that is asked for something out of its bounds gives an invalid view, and an operation
// on that fails the stream instead of touching memory.
#pragma once

#define CUDA_134_INLINE __device__ __forceinline__

namespace cuda_134 {

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

enum class Op : u8 { Sum, Min, Max, BitAnd, BitOr, BitXor };

namespace detail {

// Why a stream stopped. The host's `stream::status` has the same numbers.
enum class Failure : u32 {
  Put = 1, Get, Reduce, Signal, PullReduce, Timeout, Bounds, Route, Upstream
};

enum class Route : u8 { Invalid, Pointer, Unicast, Multicast };

// Bytes from one signal slot to the next.
constexpr u32 SIGNAL_SPACING = 256;

}  // namespace detail

// The status of the stream that runs the kernel, from `StreamStatus`.
//
// The word is in host memory: the epoch in its upper 48 bits, then the failure and the fabric's
// report, a byte each. The host starts a new epoch when it has reported a failure, so it never
// writes the word, and kernels queued before the report still see the failure.
struct Status {
  u64* word_;
  u64 epoch_;
  u64 deadline_;  // of a wait, in nanoseconds

  // Whether the stream has a failure that the host has yet to hear of.
  CUDA_134_INLINE bool failed() const { return read_() >> 16 >= epoch_; }

  CUDA_134_INLINE u64 read_() const {
    u64 value;
    asm volatile("ld.relaxed.sys.global.u64 %0, [%1];" : "=l"(value) : "l"(word_) : "memory");
    return value;
  }

  CUDA_134_INLINE void fail_(detail::Failure failure, u32 report = 0) const {
    const u64 value = epoch_ << 16 | static_cast<u32>(failure) << 8 | report;
    asm volatile("st.relaxed.sys.global.u64 [%0], %1;" ::"l"(word_), "l"(value) : "memory");
  }
};

// A signal to raise, from `Signal`.
struct Signal {
  u64 at_;  // an address, or an offset in endpoint `id_`
  u32 id_;
  detail::Route route_;
};

// A signal of this GPU's to wait for, from `LocalSignal`.
struct LocalSignal {
  u64 address_;  // 0 if invalid
};

// A range of an endpoint, from a `Peer`, a `Multicast` or a slice of one.
template <class T>
struct Peer {
  u64 at_;  // an address, or an offset in endpoint `id_`
  u64 size_;
  u64 signals_;  // where the slots start, likewise
  u32 id_;
  u32 signal_count_;
  detail::Route route_;
  bool at_end_;  // the library's padding comes after it
  bool atomics_;

  CUDA_134_INLINE u64 size() const { return size_; }

  CUDA_134_INLINE Peer slice(u64 first, u64 count) const {
    if (first > size_ || count > size_ - first) return {};
    Peer part = *this;
    part.at_ += first * sizeof(T);
    part.size_ = count;
    part.at_end_ = at_end_ && first + count == size_;
    return part;
  }

  // A signal of the endpoint that this is a range of.
  CUDA_134_INLINE Signal signal(u32 index) const {
    if (index >= signal_count_ || !atomics_) return {};
    return {signals_ + u64{index} * detail::SIGNAL_SPACING, id_, route_};
  }
};

// Every rank's endpoint, from a `Window`.
template <class T>
struct Window {
  const Peer<T>* peers_;
  T* local_;
  u64 size_;
  u64 signals_;
  u32 signal_count_;
  u32 rank_;
  u32 ranks_;

  CUDA_134_INLINE u32 rank() const { return rank_; }
  CUDA_134_INLINE u32 ranks() const { return ranks_; }

  // This rank's own `size()` elements.
  CUDA_134_INLINE T* local() const { return local_; }
  CUDA_134_INLINE u64 size() const { return size_; }

  // The endpoint of any rank, this one included.
  CUDA_134_INLINE Peer<T> peer(u32 rank) const { return rank < ranks_ ? peers_[rank] : Peer<T>{}; }

  // A signal of this rank's own.
  CUDA_134_INLINE LocalSignal signal(u32 index) const {
    return {index < signal_count_ ? signals_ + u64{index} * detail::SIGNAL_SPACING : 0};
  }
};

static_assert(sizeof(Status) == 24 && sizeof(Signal) == 16 && sizeof(Peer<u8>) == 40 &&
                  sizeof(Window<u8>) == 48,
              "the host's views must match");

}  // namespace cuda_134
