// Scaling by powers of two, which keeps sums of squares in range and rounds nothing.
#pragma once

#include "tile.h"

// kColumn: a column's largest entry is brought to just under this exponent. The squares of 2^30
// such entries
//   still sum without overflow, and small entries stay as far from underflow as they can.
// kTiny: a sum of squares below this exponent may have lost terms that matter.
// kRescue: such a vector is scaled by this exponent, which makes every square normal and finite.
template <int Bytes>
struct Format;
template <>
struct Format<4> {
  using Bits = int;
  enum { kFraction = 23, kBias = 127, kColumn = 40, kTiny = -60, kRescue = 88 };
};
template <>
struct Format<8> {
  using Bits = long;
  enum { kFraction = 52, kBias = 1023, kColumn = 400, kTiny = -800, kRescue = 800 };
};

template <typename R>
INLINE R power_of_two(int exponent) {
  using F = Format<sizeof(R)>;
  return gpu::bit_cast<R>(static_cast<typename F::Bits>(exponent + F::kBias) << F::kFraction);
}

template <typename R>
INLINE int exponent_of(R x) {
  using F = Format<sizeof(R)>;
  return static_cast<int>(gpu::bit_cast<typename F::Bits>(gpu::fabs(x)) >> F::kFraction) - F::kBias;
}

// Scales each of the first `Slots` columns of each thread, and gives the factors that undo it.
template <int Slots, typename Tile, typename R>
INLINE void scale_columns(THREAD Tile& tile, THREAD R (&undo)[Tile::kColumnSlots]) {
  using T = typename Tile::Scalar;
  using F = Format<sizeof(R)>;
  T largest[Tile::kColumnSlots];
  UNROLL for (int c = 0; c < Slots; ++c) {
    R own = 0;  // a sum is quicker than a maximum, and as good: if it overflows, the scale is least
    UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) own += magnitude(tile.at[i][c]);
    largest[c] = scalar<T>(own);
  }
  reduce_over_rows<kMaximum, 0, Slots>(tile, largest);
  UNROLL for (int c = 0; c < Slots; ++c) {
    const int shift = smaller(F::kColumn - exponent_of(real_part(largest[c])), F::kBias - 1);
    UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
      tile.at[i][c] = tile.at[i][c] * power_of_two<R>(shift);
    }
    undo[c] = power_of_two<R>(-shift);
  }
}

template <typename Tile, typename R>
INLINE void unscale_columns(THREAD Tile& tile, const THREAD R (&undo)[Tile::kColumnSlots]) {
  UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
    UNROLL for (int c = 0; c < Tile::kColumnSlots; ++c) tile.at[i][c] = tile.at[i][c] * undo[c];
  }
}
