// One Jacobi sweep over cells first..last of a grid. The border keeps its values.
extern "C" __global__ void jacobi(const double* in, double* out, unsigned width, unsigned height,
                                  unsigned first, unsigned last) {
  for (unsigned i = first + blockIdx.x * blockDim.x + threadIdx.x; i < last;
       i += gridDim.x * blockDim.x) {
    const unsigned x = i % width, y = i / width;
    const bool inside = x > 0 && x < width - 1 && y > 0 && y < height - 1;
    out[i] = inside ? 0.25 * (in[i - 1] + in[i + 1] + in[i - width] + in[i + width]) : in[i];
  }
}
