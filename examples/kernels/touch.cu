// Adds 1 to every `step`th of `count` words, which is enough to touch each page.
extern "C" __global__ void touch(unsigned* words, size_t count, size_t step) {
  const size_t i = (blockIdx.x * static_cast<size_t>(blockDim.x) + threadIdx.x) * step;
  if (i < count) words[i] += 1;
}
