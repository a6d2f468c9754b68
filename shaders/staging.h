// Moves a SIMD-group's small matrices, which are adjacent in memory, as one run through scratch, so
// that tiny rows still make full transactions. The barriers separate copying from use.
#pragma once

#include "context.h"

// Matrices of `Size` scalars, one for each `Lanes` lanes.
template <typename T, int Lanes, int Size>
struct Run {
  static CONSTEXPR int kMatrices = 32 / Lanes, kSize = Size, kPack = 16 / sizeof(T);
  static CONSTEXPR int kWidth = kMatrices * Size % kPack == 0 ? kPack : 1;
  using Piece = Pack<T, kWidth>;
  static CONSTEXPR int kPieces = kMatrices * Size / kWidth, kRounds = divide_up(kPieces, 32);
  // In scratch: an odd multiple of what a team reads at once, so that teams use different banks.
  // But a piece may hold parts of two matrices, and then there can be no gap.
  static CONSTEXPR int kUnit = larger(Lanes, kPack);
  static CONSTEXPR int kPitch = Size % kPack == 0 ? (divide_up(Size, kUnit) | 1) * kUnit : Size;
};

// Which matrices a thread works on.
template <typename T>
struct Assignment {
  long first;    // of its SIMD-group
  int count;     // how many of the SIMD-group's are in the batch
  int position;  // of its team's among them
  SHARED T* stage;
};

// Each team has `Staging` scalars at the start of scratch.
template <int Lanes, int Threads, int Staging, typename T>
INLINE Assignment<T> assignment_of(CONSTANT Params& p, Context<T> c) {
  constexpr int kNeighbours = 32 / Lanes;
  const int team = unsigned(c.index) / Lanes, position = team & (kNeighbours - 1);
  const long first = c.group * (Threads / Lanes) + (team - position);
  const int count = p.batch - first < kNeighbours ? static_cast<int>(p.batch - first) : kNeighbours;
  return {first, count, position, c.scratch + (team - position) * Staging};
}

// Where a team reads or writes its matrix of `batch`. A team past the batch's end gets matrix 0.
template <typename R, bool Staged, typename T, typename Pointer>
INLINE auto own_matrix(Assignment<T> job, Pointer batch) {
  if constexpr (Staged) {
    return job.stage + job.position * R::kPitch;
  } else {
    return batch + (job.position < job.count ? job.first + job.position : 0) * R::kSize;
  }
}

template <typename R, typename T>
INLINE SHARED typename R::Piece* staged_piece(SHARED T* stage, unsigned piece) {
  if constexpr (R::kPitch > R::kSize) {
    piece += piece / (R::kSize / R::kWidth) * ((R::kPitch - R::kSize) / R::kWidth);
  }
  return reinterpret_cast<SHARED typename R::Piece*>(stage) + piece;
}

// Copies `count` matrices in, and zeros in place of the rest. They may end within a piece.
template <typename R, typename T>
INLINE void stage_in(SHARED T* stage, const DEVICE T* first, int count, int lane) {
  using Piece = typename R::Piece;
  const int size = larger(count, 0) * R::kSize, whole = unsigned(size) / R::kWidth;
  Piece pieces[R::kRounds] = {};
  UNROLL for (int e = 0; e < R::kRounds; ++e) {
    if (e * 32 < whole - lane)
      pieces[e] = reinterpret_cast<const DEVICE Piece*>(first)[e * 32 + lane];
  }
  UNROLL for (int e = 0; e < R::kRounds; ++e) {
    if (e * 32 + lane < R::kPieces) *staged_piece<R>(stage, e * 32 + lane) = pieces[e];
  }
  gpu::simd_barrier();
  if constexpr (R::kSize % R::kWidth != 0) {
    const int rest = whole * R::kWidth + lane;
    if (rest < size) stage[rest] = first[rest];
    gpu::simd_barrier();
  }
}

template <typename R, typename T>
INLINE void stage_out(SHARED T* stage, DEVICE T* first, int count, int lane) {
  const int size = larger(count, 0) * R::kSize, whole = unsigned(size) / R::kWidth;
  gpu::simd_barrier();
  UNROLL for (int e = 0; e < R::kRounds; ++e) {
    if (e * 32 < whole - lane) {
      reinterpret_cast<DEVICE typename R::Piece*>(first)[e * 32 + lane] =
          *staged_piece<R>(stage, e * 32 + lane);
    }
  }
  const int rest = whole * R::kWidth + lane;
  if (R::kSize % R::kWidth != 0 && rest < size) first[rest] = stage[rest];
  gpu::simd_barrier();
}
