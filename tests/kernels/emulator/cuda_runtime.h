// Just enough of CUDA to run kernels/csrc on a CPU, unchanged.
//
// Each lane of a warp is a coroutine, which runs alone until it reaches a shuffle or a __syncwarp. So a missing
// __syncwarp reads the NaNs that shared memory starts with, and lanes that part ways fail the launch.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __shared__
#define __launch_bounds__(threads, blocks)

using std::min;
using cudaStream_t = void*;
using cudaError_t = const char*;
constexpr cudaError_t cudaSuccess = nullptr;

struct dim3 {
  unsigned x;
  dim3(unsigned x = 1) : x(x) {}
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
};

inline dim3 threadIdx, blockIdx;
float scratch[48 * 1024 / sizeof(float)];

namespace emulator {

constexpr int kFinished = -1;
inline ucontext_t scheduler, lanes[32];
inline char stacks[32][1 << 16];
inline int lane, waiting_at[32];  // a line of the source, or kFinished
inline int64_t offered[32], published[32];
inline std::function<void()> body;

inline void wait(int line) {
  waiting_at[lane] = line;
  swapcontext(&lanes[lane], &scheduler);
}

template <typename T>
T shuffle(T value, int from, int line) {
  std::memcpy(&offered[lane], &value, sizeof value);
  wait(line);
  std::memcpy(&value, &published[from % 32], sizeof value);
  return value;
}

inline bool run_warp(unsigned first_thread) {
  for (lane = 0; lane < 32; ++lane) {
    getcontext(&lanes[lane]);
    lanes[lane].uc_stack = {stacks[lane], 0, sizeof stacks[lane]};
    makecontext(&lanes[lane], +[] { body(), wait(kFinished); }, 0);
  }
  do {
    for (lane = 0; lane < 32; ++lane) {
      threadIdx.x = first_thread + lane;
      swapcontext(&scheduler, &lanes[lane]);
    }
    if (std::count(waiting_at, waiting_at + 32, waiting_at[0]) != 32) return false;
    std::copy(offered, offered + 32, published);
  } while (waiting_at[0] != kFinished);
  return true;
}

}  // namespace emulator

#define __syncwarp() emulator::wait(__LINE__)
#define __shfl_sync(mask, value, from) emulator::shuffle(value, from, __LINE__)
#define __shfl_xor_sync(mask, value, apart) emulator::shuffle(value, emulator::lane ^ (apart), __LINE__)

inline void atomicAdd(float* place, float value) { *place += value; }
struct cudaFuncAttributes {};
// Device 75 stands for a GPU of a generation that the library was not built for.
inline int current_device = 0;
inline cudaError_t cudaSetDevice(int device) { return current_device = device, cudaSuccess; }
template <typename Argument>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)(Argument)) {
  return current_device == 75 ? "no kernel image is available" : cudaSuccess;
}
inline const char* cudaGetErrorString(cudaError_t error) { return error; }

template <typename Argument>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* launch, void (*kernel)(Argument), Argument argument) {
  if (!launch->gridDim.x || launch->dynamicSmemBytes > sizeof scratch) return "invalid configuration";
  emulator::body = [&] { kernel(argument); };
  float* const past = scratch + launch->dynamicSmemBytes / sizeof(float);
  for (blockIdx.x = 0; blockIdx.x < launch->gridDim.x; ++blockIdx.x) {
    std::fill(scratch, std::end(scratch), NAN);
    for (unsigned thread = 0; thread < launch->blockDim.x; thread += 32) {
      if (!emulator::run_warp(thread)) return "the lanes of a warp wait at different places";
    }
    if (!std::all_of(past, std::end(scratch), [](float value) { return std::isnan(value); })) {
      return "a write past the block's shared memory";
    }
  }
  return cudaSuccess;
}
