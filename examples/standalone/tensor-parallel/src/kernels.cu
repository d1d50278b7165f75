// One thread computes one element of the output. Matrices have a row for each hidden unit.

// hidden = relu(up * x), for this rank's `units` hidden units.
extern "C" __global__ void project_up(float* hidden, const float* up, const float* x, int units, int width) {
  const int unit = blockIdx.x * blockDim.x + threadIdx.x;
  if (unit >= units) return;
  float sum = 0;
  for (int i = 0; i < width; i++) sum += up[unit * width + i] * x[i];
  hidden[unit] = fmaxf(sum, 0);
}

// partial = transpose(down) * hidden: what this rank's hidden units add to the layer's output.
extern "C" __global__ void project_down(float* partial, const float* down, const float* hidden, int units, int width) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= width) return;
  float sum = 0;
  for (int unit = 0; unit < units; unit++) sum += down[unit * width + i] * hidden[unit];
  partial[i] = sum;
}

// x += output.
extern "C" __global__ void add_residual(float* x, const float* output, int width) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < width) x[i] += output[i];
}
