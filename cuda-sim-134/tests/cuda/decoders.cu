// The device runtime's decoders of a fabric operation's status.

#include <cstdint>

extern "C" __global__ void decode(uint32_t* out, uint64_t report, uint64_t index) {
    uint8_t status = report;
    cudaFabricOpStatusInfo info;
    out[0] = cudaFabricOpErrorStatusCount(&status, cudaFabricOpStatusSourceMbarrierV1, &out[1]);
    out[2] = cudaFabricOpErrorStatusGet(&status, cudaFabricOpStatusSourceMbarrierV1, index, &info);
}
