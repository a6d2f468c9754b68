// `target` = A B, or `target` -= A B if `subtract`: `rows` x `columns`, a sum of `count` terms.
// A is `reflectors`, conjugated if `adjoint`; B is `source`. With `leaves` above one, each run of
// `leaf_size` terms has a target of its own, after the one before, for sum.metal to add up.
//
// A threadgroup owns one tile of one target: Down x Across SIMD-groups, each I x J blocks of 8 x 8.
// Slabs of A and B, `Depth` terms deep, pass through scratch. Each is fetched while the one before
// it is multiplied; two places alternate, so the one barrier both delivers and frees.
#include "place.h"

// `Side` rows of A or columns of B, laid out in scratch as in memory: `Deep` if terms are adjacent.
// The padding spreads the entries that a SIMD-group reads at once over all banks.
template <typename T, int Side, int Depth, int Threads, bool Deep>
struct Slab {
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

template <typename Slab, typename T>
INLINE void deliver(const THREAD Slab& slab, unsigned index, SHARED T* scratch, bool conjugated) {
  scratch += index / Slab::kRun * Slab::kPitch + index % Slab::kRun;
  UNROLL for (int e = 0; e < Slab::kShare; ++e) {
    scratch[e * Slab::kRunsAtOnce * Slab::kPitch] =
        conjugated ? conjugate(slab.share[e]) : slab.share[e];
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

// The lane's entries of the target: `origin` is its first, with `rows` x `columns` from there on.
template <typename T>
struct Entries {
  DEVICE T* origin;
  long row_stride, column_stride;
  int rows, columns;
};

// Reads or writes the entries, times `sign`.
template <bool Write, typename T, int I, int J>
INLINE void transfer(THREAD T (&sums)[I][J][2], Entries<T> target, Real<T> sign) {
  UNROLL for (int j = 0; j < 2 * J; ++j) {
    const int column = j / 2 * 8 + j % 2, rows = column < target.columns ? target.rows : 0;
    DEVICE T* entry = target.origin + column * target.column_stride;
    UNROLL for (int i = 0; i < I; ++i) {
      if (Write && 8 * i < rows) *entry = sums[i][j / 2][j % 2] * sign;
      if (!Write && 8 * i < rows) sums[i][j / 2][j % 2] = *entry;
      entry += 8 * target.row_stride;
    }
  }
  if (Write) return;
  UNROLL for (int e = 0; e < I * J * 2; ++e) {
    sums[e / (2 * J)][e / 2 % J][e % 2] = sums[e / (2 * J)][e / 2 % J][e % 2] * sign;
  }
}

template <typename T, int Down, int Across, int I, int J, int Depth, bool ADeep, bool BDeep,
          bool Units>
INLINE void product(CONSTANT Params& p, Context<T> c) {
  constexpr int kThreads = 32 * Down * Across, kRows = 8 * I * Down, kColumns = 8 * J * Across;
  using A = Slab<T, kRows, Depth, kThreads, ADeep>;
  using B = Slab<T, kColumns, Depth, kThreads, BDeep>;

  const int down = divide_up(p.rows, kRows), across = divide_up(p.columns, kColumns);
  const long tiles = long(down) * across, matrix = c.group / (tiles * p.leaves);
  const long leaf = c.group / tiles - matrix * p.leaves, tile = c.group % tiles;
  const int top = static_cast<int>(tile % down) * kRows;
  const int left = static_cast<int>(tile / down) * kColumns;
  const int first = static_cast<int>(leaf) * p.leaf_size;
  const int terms = smaller(p.leaf_size, p.count - first);

  const long a_pitch = ADeep ? p.reflectors.row_stride : p.reflectors.column_stride;
  const long b_pitch = BDeep ? p.source.column_stride : p.source.row_stride;
  const long a_step = ADeep ? 1 : a_pitch, b_step = BDeep ? 1 : b_pitch;
  const DEVICE T* a =
      readable(c, p.reflectors, matrix) + (top * p.reflectors.row_stride + first * a_step);
  const DEVICE T* b =
      readable(c, p.source, matrix) + (left * p.source.column_stride + first * b_step);

  const int lane = c.index & 31, group = c.index / 32;
  const int group_top = group % Down * (8 * I), group_left = group / Down * (8 * J);
  const int row = top + group_top + gpu::block_row(lane);
  const int column = left + group_left + gpu::block_column(lane);
  const long offset =
      leaf * p.rows * p.columns + row * p.target.row_stride + column * p.target.column_stride;
  const Entries<T> target = {writable(c, p.target, matrix) + offset, p.target.row_stride,
                             p.target.column_stride, p.rows - row, p.columns - column};
  const Real<T> sign = p.subtract ? -1 : 1;

  A a_slab;
  B b_slab;
  T sums[I][J][2] = {};
  fetch(a_slab, c.index, a, a_pitch, p.rows - top, terms);
  fetch(b_slab, c.index, b, b_pitch, p.columns - left, terms);
  if (p.subtract) transfer<false>(sums, target, sign);
  ROLLED for (int done = Depth; done < terms + Depth; done += Depth) {
    SHARED T* slabs = c.scratch + (done / Depth & 1) * (A::kSize + B::kSize);
    deliver(a_slab, c.index, slabs, p.adjoint != 0);
    deliver(b_slab, c.index, slabs + A::kSize, false);
    gpu::scratch_barrier();
    fetch(a_slab, c.index, a + done * a_step, a_pitch, p.rows - top, terms - done);
    fetch(b_slab, c.index, b + done * b_step, b_pitch, p.columns - left, terms - done);
    UNROLL for (int k = 0; k < Depth; k += 16) {
      const SHARED T* x = slabs + (group_top * A::kSideStride + k * A::kDepthStride);
      const SHARED T* y = slabs + (A::kSize + group_left * B::kSideStride + k * B::kDepthStride);
      if constexpr (Units && gpu::kHasMatrixUnits) {
        gpu::multiply_blocks<A::kSideStride, A::kDepthStride, B::kDepthStride, B::kSideStride>(
            sums, x, y, lane);
      } else {
        multiply_plainly<A::kSideStride, A::kDepthStride, B::kDepthStride, B::kSideStride>(sums, x,
                                                                                           y, lane);
      }
    }
  }
  transfer<true>(sums, target, sign);
}
