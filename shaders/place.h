// Finds a thread's operands from the host's description of them.
#pragma once

#include "context.h"
#include "tile_io.h"

template <typename T>
INLINE DEVICE T* writable(Context<T> c, CONSTANT Place& place, long matrix) {
  DEVICE T* buffer = place.slot == kOutput0   ? c.output0
                     : place.slot == kOutput1 ? c.output1
                                              : c.workspace;
  return buffer + (matrix * place.matrix_stride + place.offset);
}

template <typename T>
INLINE const DEVICE T* readable(Context<T> c, CONSTANT Place& place, long matrix) {
  if (place.slot >= kOutput0) return writable(c, place, matrix);
  const DEVICE T* buffer = place.slot == kInput0   ? c.input0
                           : place.slot == kInput1 ? c.input1
                                                   : c.input2;
  return buffer + (matrix * place.matrix_stride + place.offset);
}

// The `rows` x `columns` of an operand that start at (row, column).
template <bool RowMajor, typename Pointer>
INLINE View<RowMajor, Pointer> window(Pointer matrix, CONSTANT Place& place, int row, int column,
                                      int rows, int columns) {
  const long pitch = RowMajor ? place.row_stride : place.column_stride;
  return {matrix + (RowMajor ? row * pitch + column : column * pitch + row), pitch, rows, columns};
}

// Writes the factors that undo the scaling of the tile's first `count` columns.
template <typename Tile, typename T>
INLINE void store_scales(const THREAD Tile& tile, DEVICE T* scales, int count,
                         const THREAD Real<T> (&undo)[Tile::kColumnSlots]) {
  UNROLL for (int s = 0; s < Tile::kColumnSlots; ++s) {
    const int column = column_of(tile, s);
    if (tile.row_thread == 0 && column < count) scales[column] = scalar<T>(undo[s]);
  }
}

// The rows that a threadgroup works on. With one leaf, they are all the rows. With more, the first
// leaf is the head, the top `columns` rows, which has no reflectors; the others have `leaf_size`.
struct Leaf {
  long matrix;
  int index, top, rows;
  bool is_head;
};

INLINE Leaf leaf_at(CONSTANT Params& p, long position) {
  if (p.leaves <= 1) return {position, 0, 0, p.rows, false};
  const long matrix = position / p.leaves;
  const int index = static_cast<int>(position - matrix * p.leaves);
  if (index == 0) return {matrix, 0, 0, p.columns, true};
  const int top = p.columns + (index - 1) * p.leaf_size;
  return {matrix, index, top, smaller(p.leaf_size, p.rows - top), false};
}

// The sign that row j of R and column j of Q take, given the factorization.
template <typename T>
INLINE Real<T> diagonal_sign(CONSTANT Params& p, const DEVICE T* factored, CONSTANT Place& place,
                             int j) {
  if (!p.positive || j >= p.count) return 1;
  const T beta = factored[j * (place.row_stride + place.column_stride)];
  return real_part(beta) < 0 ? -1 : 1;
}

// The matrix of a thread's team, where `Threads` worth of teams share a threadgroup. A team past
// the batch's end keeps its SIMD-group company on matrix 0, and writes nothing.
struct Turn {
  long matrix;
  bool writes;
};

template <typename Tile, int Threads, typename T>
INLINE Turn turn_of(CONSTANT Params& p, Context<T> c) {
  constexpr int kTeams = Threads / Tile::kThreads;
  if (kTeams == 1) return {c.group, true};
  const long matrix = c.group * kTeams + unsigned(c.index) / Tile::kThreads;
  return {matrix < p.batch ? matrix : 0, matrix < p.batch};
}
