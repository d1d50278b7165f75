// The vector kernels. Each has one thread for each of a rank's `n` points, in blocks of whole warps.

__device__ size_t point() { return size_t(blockIdx.x) * blockDim.x + threadIdx.x; }

// Adds every thread's `term` to `*sum`. The whole warp must call it.
__device__ void accumulate(double term, double* sum) {
  for (int step = 16; step > 0; step /= 2) term += __shfl_down_sync(~0u, term, step);
  if (threadIdx.x % 32 == 0) atomicAdd(sum, term);
}

// The residual can reach 0 while the host is not looking. Later iterations then change nothing.
__device__ double ratio(double a, double b) { return b == 0 ? 0 : a / b; }

// q = A p, and pq += p.q. `padded` is p with a halo row before and after it.
extern "C" __global__ void stencil(size_t n, unsigned width, const double* padded, double* q, double* pq) {
  const size_t i = point();
  double term = 0;
  if (i < n) {
    const double* p = padded + width + i;
    const unsigned column = i % width;
    const double left = column > 0 ? p[-1] : 0, right = column + 1 < width ? p[1] : 0;
    q[i] = 4 * *p - left - right - *(p - width) - *(p + width);
    term = *p * q[i];
  }
  accumulate(term, pq);
}

// x += alpha p, r -= alpha q, and next_rr += r.r, where alpha = rr / pq.
extern "C" __global__ void advance(size_t n, const double* rr, const double* pq, const double* p,
                                   const double* q, double* x, double* r, double* next_rr) {
  const size_t i = point();
  double term = 0;
  if (i < n) {
    const double alpha = ratio(*rr, *pq);
    x[i] += alpha * p[i];
    r[i] -= alpha * q[i];
    term = r[i] * r[i];
  }
  accumulate(term, next_rr);
}

// p = r + beta p, where beta = next_rr / rr.
extern "C" __global__ void redirect(size_t n, const double* rr, const double* next_rr, const double* r, double* p) {
  const size_t i = point();
  if (i < n) p[i] = r[i] + ratio(*next_rr, *rr) * p[i];
}
