// A threadgroup's tile of a matrix product A B, summed in registers.
//
// Slabs of A and B, `Depth` terms deep, pass through scratch. Each is fetched while the one before
// it is multiplied; two places alternate, so the one barrier both delivers and frees.
#pragma once

#include "context.h"

// Down x Across SIMD-groups, each with I x J blocks of 8 x 8.
template <typename T, int Down, int Across, int I, int J, int Depth, bool Units>
struct Sums {
  using Scalar = T;
  static CONSTEXPR int kThreads = 32 * Down * Across, kDown = Down, kI = I, kJ = J, kDepth = Depth;
  static CONSTEXPR int kRows = 8 * I * Down, kColumns = 8 * J * Across, kEntries = 2 * I * J;
  static CONSTEXPR bool kUnits = Units && gpu::kHasMatrixUnits;
  T at[I][J][2];
};

struct Position {
  int row, column;
};

// Where the SIMD-group's blocks start in the tile.
template <typename Sums>
INLINE Position group_position(int index) {
  return {index / 32 % Sums::kDown * (8 * Sums::kI), index / 32 / Sums::kDown * (8 * Sums::kJ)};
}

// Where a thread's entry number `e` lies in the tile.
template <typename Sums>
INLINE Position position_of(int index, int e = 0) {
  const Position group = group_position<Sums>(index);
  return {group.row + gpu::block_row(index & 31) + e / (2 * Sums::kJ) * 8,
          group.column + gpu::block_column(index & 31) + e / 2 % Sums::kJ * 8 + e % 2};
}

template <typename Sums>
INLINE THREAD typename Sums::Scalar& sum_at(THREAD Sums& sums, int e) {
  return sums.at[e / (2 * Sums::kJ)][e / 2 % Sums::kJ][e % 2];
}

// `Side` rows of A or columns of B, laid out in scratch as in memory: `Deep` if terms are adjacent.
// The padding spreads the entries that a SIMD-group reads at once over all banks.
template <typename T, int Side, int Depth, int Threads, bool Deep>
struct Slab {
  static CONSTEXPR bool kDeep = Deep;
  static CONSTEXPR int kRun = Deep ? Depth : Side, kPitch = kRun + (Deep ? 4 : 8);
  static CONSTEXPR int kSideStride = Deep ? kPitch : 1, kDepthStride = Deep ? 1 : kPitch;
  static CONSTEXPR int kShare = Side * Depth / Threads, kRunsAtOnce = Threads / kRun;
  static CONSTEXPR int kSize = Side * Depth / kRun * kPitch;
  static_assert(Threads % kRun == 0 && Side * Depth % Threads == 0, "threads must tile the slab");
  T share[kShare];
};

// `origin` is the slab's first entry, with `side` x `depth` of the operand from there on.
template <typename T, int Side, int Depth, int Threads, bool Deep>
INLINE void fetch(THREAD Slab<T, Side, Depth, Threads, Deep>& slab, unsigned index,
                  const DEVICE T* origin, long pitch, int side, int depth) {
  const int along = index % slab.kRun, run = index / slab.kRun;
  const int runs = along < (Deep ? depth : side) ? (Deep ? side : depth) - run : 0;
  const DEVICE T* entry = origin + (run * pitch + along);
  if (side >= Side && depth >= Depth) {
    UNROLL for (int e = 0; e < slab.kShare; ++e) slab.share[e] =
        entry[e * slab.kRunsAtOnce * pitch];
    return;
  }
  UNROLL for (int e = 0; e < slab.kShare; ++e) {
    slab.share[e] = scalar<T>(0);
    if (e * slab.kRunsAtOnce < runs) slab.share[e] = *entry;
    entry += slab.kRunsAtOnce * pitch;
  }
}

// How an operand is read: `filtered` takes an entry at (run, along) of the operand's own layout.
struct Conjugated {
  bool is_on;
};

template <typename T>
INLINE T filtered(Conjugated filter, T x, int, int) {
  return filter.is_on ? conjugate(x) : x;
}

// `done` terms come before the slab.
template <typename Slab, typename T, typename Filter>
INLINE void deliver(const THREAD Slab& slab, unsigned index, SHARED T* scratch, Filter filter,
                    int done) {
  const int run = index / Slab::kRun, along = index % Slab::kRun;
  scratch += run * Slab::kPitch + along;
  UNROLL for (int e = 0; e < Slab::kShare; ++e) {
    scratch[e * Slab::kRunsAtOnce * Slab::kPitch] =
        filtered(filter, slab.share[e], run + e * Slab::kRunsAtOnce + (Slab::kDeep ? 0 : done),
                 along + (Slab::kDeep ? done : 0));
  }
}

// What gpu::multiply_blocks does, for any scalar and without matrix units.
template <int ARow, int ADepth, int BDepth, int BColumn, typename T, int I, int J>
INLINE void multiply_plainly(THREAD T (&sums)[I][J][2], const SHARED T* a, const SHARED T* b,
                             int lane) {
  a += gpu::block_row(lane) * ARow;
  b += gpu::block_column(lane) * BColumn;
  constexpr int kWidth = 16 / sizeof(T);  // adjacent terms are loaded together
  T parts[I][2 * J] = {};
  UNROLL for (int first = 0; first < 16; first += kWidth) {
    UNROLL for (int j = 0; j < 2 * J; ++j) {
      UNROLL for (int k = first; k < first + kWidth; ++k) {
        const T y = b[k * BDepth + (j / 2 * 8 + j % 2) * BColumn];
        UNROLL for (int i = 0; i < I; ++i) {
          const T x = a[8 * i * ARow + k * ADepth];
          parts[i][j] = multiply_add(x, y, parts[i][j]);
        }
      }
    }
  }
  UNROLL for (int i = 0; i < I; ++i) {
    UNROLL for (int j = 0; j < 2 * J; ++j) sums[i][j / 2][j % 2] =
        sums[i][j / 2][j % 2] + parts[i][j];
  }
}

// `side` rows of A or columns of B, from the tile's first term on.
template <typename T>
struct Operand {
  const DEVICE T* origin;
  long pitch;
  int side;
};

// The `count` terms of a product, with the first slabs on their way.
template <typename Sums, bool ADeep, bool BDeep>
struct Terms {
  using T = typename Sums::Scalar;
  using A = Slab<T, Sums::kRows, Sums::kDepth, Sums::kThreads, ADeep>;
  using B = Slab<T, Sums::kColumns, Sums::kDepth, Sums::kThreads, BDeep>;
  Operand<T> a, b;
  int count;
  A a_slab;
  B b_slab;
};

template <typename Sums, bool ADeep, bool BDeep>
INLINE void fetch_from(THREAD Terms<Sums, ADeep, BDeep>& t, int index, int done) {
  fetch(t.a_slab, index, t.a.origin + done * (ADeep ? 1 : t.a.pitch), t.a.pitch, t.a.side,
        t.count - done);
  fetch(t.b_slab, index, t.b.origin + done * (BDeep ? 1 : t.b.pitch), t.b.pitch, t.b.side,
        t.count - done);
}

template <typename Sums, bool ADeep, bool BDeep, typename T>
INLINE Terms<Sums, ADeep, BDeep> terms_of(int index, Operand<T> a, Operand<T> b, int count) {
  Terms<Sums, ADeep, BDeep> terms = {a, b, count};
  fetch_from(terms, index, 0);
  return terms;
}

// No thread may still be reading scratch, and some may be when this returns.
template <typename Sums, typename Terms, typename T, typename AFilter, typename BFilter>
INLINE void add_terms(THREAD Sums& sums, THREAD Terms& t, Context<T> c, AFilter a_filter,
                      BFilter b_filter) {
  using A = typename Terms::A;
  using B = typename Terms::B;
  const Position group = group_position<Sums>(c.index);
  ROLLED for (int done = 0; done < t.count; done += Sums::kDepth) {
    SHARED T* slabs = c.scratch + (done / Sums::kDepth & 1) * (A::kSize + B::kSize);
    deliver(t.a_slab, c.index, slabs, a_filter, done);
    deliver(t.b_slab, c.index, slabs + A::kSize, b_filter, done);
    gpu::scratch_barrier();
    fetch_from(t, c.index, done + Sums::kDepth);
    if (group.row >= t.a.side || group.column >= t.b.side) continue;
    UNROLL for (int k = 0; k < Sums::kDepth; k += 16) {
      const SHARED T* x = slabs + (group.row * A::kSideStride + k * A::kDepthStride);
      const SHARED T* y = slabs + (A::kSize + group.column * B::kSideStride + k * B::kDepthStride);
      if constexpr (Sums::kUnits) {
        gpu::multiply_blocks<A::kSideStride, A::kDepthStride, B::kDepthStride, B::kSideStride>(
            sums.at, x, y, c.index & 31);
      } else {
        multiply_plainly<A::kSideStride, A::kDepthStride, B::kDepthStride, B::kSideStride>(
            sums.at, x, y, c.index & 31);
      }
    }
  }
}

// A tile in memory: `origin` is its first entry, with `rows` x `columns` from there on.
template <typename Pointer, typename Stride = int>
struct Entries {
  Pointer origin;
  Stride row_stride, column_stride;
  int rows, columns;
};

// Reads or writes the thread's entries, times `sign`.
template <bool Write, typename Sums, typename Pointer, typename Stride>
INLINE void transfer(THREAD Sums& sums, int index, Entries<Pointer, Stride> tile,
                     Real<typename Sums::Scalar> sign) {
  const Position first = position_of<Sums>(index);
  const Pointer origin =
      tile.origin + (first.row * tile.row_stride + first.column * tile.column_stride);
  UNROLL for (int j = 0; j < 2 * Sums::kJ; ++j) {
    const int column = j / 2 * 8 + j % 2;
    const int rows = column < tile.columns - first.column ? tile.rows - first.row : 0;
    Pointer entry = origin + column * tile.column_stride;
    UNROLL for (int i = 0; i < Sums::kI; ++i) {
      if constexpr (Write) {
        if (8 * i < rows) *entry = sums.at[i][j / 2][j % 2] * sign;
      } else {
        if (8 * i < rows) sums.at[i][j / 2][j % 2] = *entry;
      }
      entry += 8 * tile.row_stride;
    }
  }
  if (Write) return;
  UNROLL for (int e = 0; e < Sums::kEntries; ++e) sum_at(sums, e) = sum_at(sums, e) * sign;
}
