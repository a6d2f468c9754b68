// How a threadgroup passes over adjacent matrices of one exact shape: in turns, a piece to a
// thread, so that neighbouring threads touch neighbouring addresses. A turn takes `kTogether` whole
// matrices, or `kStep` rows of one, so that a thread's addresses differ by constants.
#pragma once

#include "scalar.h"

template <typename T, int Threads, int Matrices, int Rows, int Columns>
struct Pass {
  static CONSTEXPR int kRows = Rows, kColumns = Columns, kWidth = Columns % 4 == 0 ? 4 : 1;
  static CONSTEXPR int kAcross = Columns / kWidth, kStep = smaller(Threads / kAcross, Rows);
  static CONSTEXPR int kTogether = Threads / kAcross / kStep, kSteps = divide_up(Rows, kStep);
  static CONSTEXPR int kTurns = divide_up(Matrices, kTogether) * kSteps;
  using Piece = Pack<T, kWidth>;
};

struct Spot {
  int matrix, row, column;
  int line, lines_before;  // of all rows: the thread's in its turn, and those of earlier turns
  bool exists;
};

template <typename Pass>
INLINE Spot spot_of(unsigned index, int turn, int matrices) {
  const int line = index / Pass::kAcross;
  const int first = unsigned(line) / Pass::kStep, top = unsigned(line) % Pass::kStep;
  const int skipped = turn / Pass::kSteps * Pass::kTogether;
  const int down = turn % Pass::kSteps * Pass::kStep;
  const bool exists =
      (first < Pass::kTogether) & (first < matrices - skipped) & (top < Pass::kRows - down);
  const int column = index % Pass::kAcross * Pass::kWidth;
  return {first + skipped,
          top + down,
          column,
          line,
          skipped * Pass::kRows + down,
          exists && turn < Pass::kTurns};
}

// In a batch of matrices that are `Pitch` wide, from matrix `first` on.
template <typename Pass, int Pitch, typename Pointer>
INLINE Pointer address_of(Pointer batch, long first, Spot at) {
  return batch + first * (Pass::kRows * Pitch) + (at.line * Pitch + at.column) +
         at.lines_before * Pitch;
}

template <typename Pass, int Pitch = Pass::kColumns, typename T>
INLINE typename Pass::Piece fetch(const DEVICE T* batch, long first, Spot at) {
  typename Pass::Piece piece = {};
  const DEVICE T* from = address_of<Pass, Pitch>(batch, first, at);
  if (at.exists && Pitch % Pass::kWidth == 0) {
    piece = *reinterpret_cast<const DEVICE typename Pass::Piece*>(from);
  } else if (at.exists) {
    UNROLL for (int j = 0; j < Pass::kWidth; ++j) piece.at[j] = from[j];
  }
  return piece;
}

template <typename Pass, typename Block>
INLINE SHARED typename Pass::Piece* piece_of(SHARED Block* block, Spot at) {
  return reinterpret_cast<SHARED typename Pass::Piece*>(block->at[at.row]) +
         at.column / Pass::kWidth;
}
