// Turns the host's description of an operand into a view.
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
template <typename Pointer>
INLINE View<Pointer> window(Pointer matrix, CONSTANT Place& place, int row, int column, int rows,
                            int columns, int first_row = 0) {
  const bool row_major = place.column_stride == 1;
  return {matrix + (row * place.row_stride + column * place.column_stride),
          row_major,
          row_major ? place.row_stride : place.column_stride,
          rows,
          columns,
          first_row};
}

// Writes one value for each of the tile's first `count` columns.
template <typename Tile, typename T>
INLINE void store_for_column(const THREAD Tile& tile, int slot, DEVICE T* vector, int count,
                             T value) {
  if (tile.row_thread == 0 && column_of(tile, slot) < count) vector[column_of(tile, slot)] = value;
}
