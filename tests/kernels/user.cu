// Kernels as a user would write them, for the tests of `Stream::launch`.

struct Affine {
  float scale;
  float offset;
};

extern "C" __global__ void affine(float* out, const float* in, Affine f, size_t count) {
  const size_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = f.scale * in[i] + f.offset;
}

// Reverses `count` words through dynamic shared memory, in one block.
extern "C" __global__ __launch_bounds__(256) void reverse(unsigned* words, unsigned count) {
  extern __shared__ unsigned staged[];
  for (unsigned i = threadIdx.x; i < count; i += blockDim.x) staged[i] = words[i];
  __syncthreads();
  for (unsigned i = threadIdx.x; i < count; i += blockDim.x) words[i] = staged[count - 1 - i];
}

// Counts the threads of a grid of any shape.
extern "C" __global__ void count(unsigned* threads, unsigned char weight, bool enabled) {
  if (enabled) atomicAdd(threads, weight);
}

extern "C" __global__ void fault() { __trap(); }
