// The fused aggregate_distance, forward and backward: a warp a row.
//
// A warp leaves its row's [aggregate | own row] in shared memory, projects it from there, and reduces
// ‖z - c‖² by shuffles. Warps share nothing, so there is no block-wide barrier and any warp may leave early.
// The interface is C, on raw pointers and a stream, so the library is tied to no version of torch.

#include <cmath>

#include "problem.cuh"

extern __shared__ float scratch[];  // F + G + D values for each warp

namespace {

constexpr int kLanes = 32;
constexpr int kWarps = 4;     // in a block
constexpr int kThreads = kWarps * kLanes;
constexpr int kBlocks = 6;    // to fit on a multiprocessor; left to aim higher, the compiler spills registers
constexpr int kInFlight = 4;  // loads that a lane issues before it uses the first
constexpr unsigned kAll = 0xffffffffu;
constexpr int kMostValues = 48 * 1024 / sizeof(float) / kWarps;  // every device gives a block 48 KiB

// V values that are read by one instruction.
template <typename T, int V>
struct alignas(sizeof(T) * V) Pack {
  T values[V];
};

// Unlike fmaxf, this hands a NaN on.
__device__ inline float larger(float a, float b) { return b > a || b != b ? b : a; }

template <typename T, int V>
__device__ void accumulate(float (&total)[V], const Pack<T, V>& pack, float factor, bool maximum) {
  if (maximum) {
#pragma unroll
    for (int v = 0; v < V; ++v) total[v] = larger(total[v], widen(pack.values[v]));
  } else {
#pragma unroll
    for (int v = 0; v < V; ++v) total[v] += factor * widen(pack.values[v]);
  }
}

// out[0..F) = the row's aggregate. Where a row of x is too narrow to occupy 32 lanes, the warp splits into
// groups that read different neighbours. Every lane runs every turn of the loops, as the shuffles require.
template <typename T, int V>
__device__ void gather(const Problem& p, const Row& row, int lane, float* out) {
  const T* x = static_cast<const T*>(p.x);
  const bool maximum = p.reduce == kMax;
  int group_lanes = 1;
  while (group_lanes < kLanes && group_lanes * V < p.F) group_lanes *= 2;
  const int groups = kLanes / group_lanes, group = lane / group_lanes;

  for (int first_column = 0; first_column < p.F; first_column += group_lanes * V) {
    const int column = first_column + lane % group_lanes * V;
    float total[V];
#pragma unroll
    for (int v = 0; v < V; ++v) total[v] = maximum ? -INFINITY : 0.f;

    for (int first = 0; first < row.count; first += kLanes) {  // a lane reads one entry, for all to use
      const int entries = min(kLanes, row.count - first);
      const Entry mine = lane < entries ? read_entry(p, row.start + first + lane) : Entry{0, 0.f};
      for (int done = 0; done < entries; done += groups * kInFlight) {
        Pack<T, V> packs[kInFlight] = {};
        float factors[kInFlight];
        bool present[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          const int holder = done + i * groups + group;
          const int64_t node = __shfl_sync(kAll, mine.node, holder % kLanes);
          factors[i] = __shfl_sync(kAll, mine.factor, holder % kLanes);
          present[i] = holder < entries && column < p.F;
          if (present[i]) packs[i] = *reinterpret_cast<const Pack<T, V>*>(x + node * p.F + column);
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          if (present[i]) accumulate(total, packs[i], factors[i], maximum);
        }
      }
    }

#pragma unroll
    for (int v = 0; v < V; ++v) {
      for (int apart = group_lanes; apart < kLanes; apart *= 2) {
        const float other = __shfl_xor_sync(kAll, total[v], apart);
        total[v] = maximum ? larger(total[v], other) : total[v] + other;
      }
      if (group == 0 && column < p.F) {
        const float itself = p.loop && row.own >= 0 ? widen(x[row.own * p.F + column + v]) : 0.f;
        out[column + v] = (row.count ? total[v] * row.scale : 0.f) + row.loop * itself;
      }
    }
  }
}

// joined[0..F + G) = [aggregate | own row], visible to the whole warp.
template <typename T, int V>
__device__ void join(const Problem& p, const Row& row, int lane, float* joined) {
  gather<T, V>(p, row, lane, joined);
  for (int g = lane; g < p.G; g += kLanes) {
    joined[p.F + g] = row.own >= 0 ? read_value(p.own_x, p.own_type, row.own * p.G + g) : 0.f;
  }
  __syncwarp();
}

// (vector @ matrix)[column], for a matrix of [height, width]. Neighbouring lanes take neighbouring columns.
__device__ inline float product(const float* vector, const float* matrix, int height, int width, int column) {
  float total = 0.f;
#pragma unroll 8
  for (int k = 0; k < height; ++k) total += vector[k] * matrix[k * width + column];
  return total;
}

// (z - c)[d]
__device__ inline float residual(const Problem& p, const float* joined, int d) {
  const float aggregate = p.projected ? product(joined, p.projection, p.F, p.D, d) : joined[d];
  return aggregate + product(joined + p.F, p.own_projection, p.G, p.D, d) - p.center[d];
}

// Add to column f of of_x, given the gradient and the value of that column of the row's aggregate.
template <typename T>
__device__ void scatter_add(const Problem& p, const Row& row, int f, float grad, float aggregate) {
  if (p.reduce == kMax) {  // the entries that reach the maximum share its gradient
    const T* x = static_cast<const T*>(p.x);
    int ties = 0;
    for (int e = 0; e < row.count; ++e) {
      ties += widen(x[read_entry(p, row.start + e).node * p.F + f]) == aggregate;
    }
    for (int e = 0; e < row.count; ++e) {
      const int64_t place = read_entry(p, row.start + e).node * p.F + f;
      if (widen(x[place]) == aggregate) atomicAdd(p.of_x + place, grad / ties);
    }
    return;
  }
  for (int e = 0; e < row.count; ++e) {
    const Entry entry = read_entry(p, row.start + e);
    atomicAdd(p.of_x + entry.node * p.F + f, grad * row.scale * entry.factor);
  }
  if (p.loop && row.own >= 0) atomicAdd(p.of_x + row.own * p.F + f, grad * row.loop);
}

template <typename T, int V>
__global__ void __launch_bounds__(kThreads, kBlocks) forward(const Problem p) {
  const int lane = threadIdx.x % kLanes, warp = threadIdx.x / kLanes;
  const int64_t index = int64_t{blockIdx.x} * kWarps + warp;
  if (index >= p.rows) return;
  float* joined = scratch + warp * (p.F + p.G + p.D);
  join<T, V>(p, read_row(p, index), lane, joined);

  float distance = 0.f;
  for (int d = lane; d < p.D; d += kLanes) {
    const float gap = residual(p, joined, d);
    distance += gap * gap;
  }
  for (int apart = 1; apart < kLanes; apart *= 2) distance += __shfl_xor_sync(kAll, distance, apart);
  if (lane == 0) p.out[index] = distance;
}

// Forms z again and scatters its gradient. The weights' gradient, joinedᵀ @ out, is left to cuBLAS.
template <typename T, int V>
__global__ void __launch_bounds__(kThreads, kBlocks) backward(const Problem p) {
  const int lane = threadIdx.x % kLanes, warp = threadIdx.x / kLanes;
  const int64_t index = int64_t{blockIdx.x} * kWarps + warp;
  if (index >= p.rows) return;
  const int width = p.F + p.G;
  const float grad = p.grad[index];
  if (grad == 0.f) {  // inside the sphere
    for (int k = lane; k < width; k += kLanes) p.joined[index * width + k] = 0.f;
    for (int d = lane; d < p.D; d += kLanes) p.out[index * p.D + d] = 0.f;
    return;
  }

  const Row row = read_row(p, index);
  float* joined = scratch + warp * (width + p.D);
  float* of_z = joined + width;
  join<T, V>(p, row, lane, joined);
  for (int k = lane; k < width; k += kLanes) p.joined[index * width + k] = joined[k];
  for (int d = lane; d < p.D; d += kLanes) {
    p.out[index * p.D + d] = of_z[d] = 2.f * grad * residual(p, joined, d);
  }
  __syncwarp();

  for (int f = lane; p.of_x && f < p.F; f += kLanes) {
    scatter_add<T>(p, row, f, p.projected ? product(of_z, p.projection_t, p.D, p.F, f) : of_z[f], joined[f]);
  }
  for (int g = lane; p.of_own && row.own >= 0 && g < p.G; g += kLanes) {
    atomicAdd(p.of_own + row.own * p.G + g, product(of_z, p.own_projection_t, p.D, p.G, g));
  }
}

using Kernel = void (*)(Problem);

template <typename T>
Kernel kernel_for(const Problem& p) {
  if (p.F % 4 == 0 && reinterpret_cast<uintptr_t>(p.x) % sizeof(Pack<T, 4>) == 0) {
    return p.grad ? backward<T, 4> : forward<T, 4>;
  }
  return p.grad ? backward<T, 1> : forward<T, 1>;
}

}  // namespace

extern "C" {

int ocgnn_problem_bytes() { return sizeof(Problem); }

// The most that F + G + D may be.
int ocgnn_most_values() { return kMostValues; }

// Returns null, or why the kernels cannot run on the device: most often, none was built for its generation.
const char* ocgnn_device_obstacle(int device) {
  cudaFuncAttributes attributes;
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaFuncGetAttributes(&attributes, forward<float, 1>);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

// Queues the forward pass, or with `grad` the backward pass. Returns null, or why the launch failed.
const char* ocgnn_aggregate_distance(const Problem* problem, int device, cudaStream_t stream) {
  const Problem& p = *problem;
  if (p.rows == 0) return nullptr;
  const Kernel kernel = p.x_type == kFloat32   ? kernel_for<float>(p)
                        : p.x_type == kFloat16 ? kernel_for<__half>(p)
                                               : kernel_for<__nv_bfloat16>(p);
  cudaLaunchConfig_t launch = {};
  launch.gridDim = dim3(static_cast<unsigned>((p.rows + kWarps - 1) / kWarps));
  launch.blockDim = dim3(kThreads);
  launch.dynamicSmemBytes = sizeof(float) * kWarps * (p.F + p.G + p.D);
  launch.stream = stream;

  // This library has a copy of the CUDA runtime to itself, which has not seen torch choose a device.
  cudaError_t status = cudaSetDevice(device);
  if (status == cudaSuccess) status = cudaLaunchKernelEx(&launch, kernel, p);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // extern "C"
