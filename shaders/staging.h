// Moves a SIMD-group's small matrices, which are adjacent in memory, as one run through scratch, so
// that tiny rows still make full transactions. The barriers separate copying from use.
#pragma once

#include "scalar.h"

// Matrices of `Size` scalars, one for each `Lanes` lanes.
template <typename T, int Lanes, int Size>
struct Run {
  static CONSTEXPR int kMatrices = 32 / Lanes;
  static CONSTEXPR int kWidth = Size * sizeof(T) % 16 == 0 ? 16 / sizeof(T) : 1;
  using Piece = Pack<T, kWidth>;
  static CONSTEXPR int kPieces = Size / kWidth;  // of a matrix
  static CONSTEXPR int kRounds = divide_up(kMatrices * kPieces, 32);
  // In scratch: an odd multiple of what a team reads at once, so that teams use different banks.
  static CONSTEXPR int kUnit = larger(Lanes, kWidth);
  static CONSTEXPR int kPitch = (divide_up(Size, kUnit) | 1) * kUnit;
};

template <typename R, typename T>
INLINE SHARED typename R::Piece* staged_piece(SHARED T* stage, unsigned piece) {
  const unsigned padding = piece / R::kPieces * (R::kPitch / R::kWidth - R::kPieces);
  return reinterpret_cast<SHARED typename R::Piece*>(stage) + (piece + padding);
}

// Copies `count` matrices in, and zeros in place of the rest.
template <typename R, typename T>
INLINE void stage_in(SHARED T* stage, const DEVICE T* first, int count, int lane) {
  using Piece = typename R::Piece;
  Piece pieces[R::kRounds] = {};
  UNROLL for (int e = 0; e < R::kRounds; ++e) {
    if (e * 32 < count * R::kPieces - lane) {
      pieces[e] = reinterpret_cast<const DEVICE Piece*>(first)[e * 32 + lane];
    }
  }
  UNROLL for (int e = 0; e < R::kRounds; ++e) {
    if (e * 32 + lane < R::kMatrices * R::kPieces)
      *staged_piece<R>(stage, e * 32 + lane) = pieces[e];
  }
  gpu::simd_barrier();
}

template <typename R, typename T>
INLINE void stage_out(SHARED T* stage, DEVICE T* first, int count, int lane) {
  gpu::simd_barrier();
  UNROLL for (int e = 0; e < R::kRounds; ++e) {
    if (e * 32 < count * R::kPieces - lane) {
      reinterpret_cast<DEVICE typename R::Piece*>(first)[e * 32 + lane] =
          *staged_piece<R>(stage, e * 32 + lane);
    }
  }
  gpu::simd_barrier();
}
