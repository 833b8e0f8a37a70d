// What a launch is given, and how a kernel reads it.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <cstdint>

enum Type : int32_t { kFloat32, kFloat16, kBfloat16 };
enum Reduce : int32_t { kSum, kMean, kMax };

// Mirrored field for field by `_Problem` in cuda.py. Matrices are contiguous, and what is absent is null.
struct Problem {
  const void* x;                // [sources, F]
  const int64_t* start;         // [rows]; this and the next seven are the fields of `Neighbors`
  const int32_t* count;         // [rows]
  const void* indices;          // int32 or int64
  const void* own;              // [rows] int32 or int64; -1 is padding
  const float* weight;          // like indices
  const float* row_scale;       // [rows]
  const float* column_scale;    // [sources]
  const float* loop;            // [rows]
  const float* projection;      // [F, D]
  const void* own_x;            // [sources, G]
  const float* own_projection;  // [G, D]
  const float* center;          // [D]
  float* out;                   // forward: [rows] distances; backward: [rows, D], the gradient of z

  // The backward pass alone has these.
  const float* grad;              // [rows]
  const float* projection_t;      // [D, F], so that its reads too are coalesced
  const float* own_projection_t;  // [D, G]
  float* joined;                  // [rows, F + G], what was projected
  float* of_x;                    // [sources, F], added to
  float* of_own;                  // [sources, G], added to; may be of_x

  int64_t rows;
  int32_t F, G, D;  // G is 0 where there is no own term
  int32_t projected;
  Type x_type, own_type;
  int32_t wide_indices, wide_own;  // whether they are int64
  Reduce reduce;
};

__device__ inline float widen(float value) { return value; }
__device__ inline float widen(__half value) { return __half2float(value); }
__device__ inline float widen(__nv_bfloat16 value) { return __bfloat162float(value); }

__device__ inline float read_value(const void* values, Type type, int64_t place) {
  if (type == kFloat16) return widen(static_cast<const __half*>(values)[place]);
  if (type == kBfloat16) return widen(static_cast<const __nv_bfloat16*>(values)[place]);
  return static_cast<const float*>(values)[place];
}

__device__ inline int64_t read_index(const void* indices, bool wide, int64_t place) {
  return wide ? static_cast<const int64_t*>(indices)[place] : static_cast<const int32_t*>(indices)[place];
}

struct Entry {
  int64_t node;
  float factor;  // its weight times its source's scale
};

__device__ inline Entry read_entry(const Problem& p, int64_t place) {
  const int64_t node = read_index(p.indices, p.wide_indices, place);
  return {node, (p.weight ? p.weight[place] : 1.f) * (p.column_scale ? p.column_scale[node] : 1.f)};
}

struct Row {
  int64_t start, own;
  int32_t count;
  float scale;  // of the sum over its entries
  float loop;
};

__device__ inline Row read_row(const Problem& p, int64_t row) {
  const int32_t count = p.count[row];
  const float scale = p.row_scale ? p.row_scale[row] : 1.f;
  return {p.start[row], read_index(p.own, p.wide_own, row), count,
          p.reduce == kMean && count ? scale / count : scale, p.loop ? p.loop[row] : 0.f};
}
