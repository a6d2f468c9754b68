// Applies a Panel to strips, C -= V (T (V^H C)): nearly all the arithmetic of a large matrix.
#pragma once

#include "ffi/cpu/kernels/panel.h"

namespace metalqr::cpu::VARIANT {

// The strips that are updated together, so that they share each load of V.
inline constexpr int kGroupStrips = 3;

template <typename T>
class BlockUpdate {
 public:
  // C = H C, or H^H C if `adjoint`. `c` starts at the panel's first row, and holds only zeros from
  // row `nonzero_rows` down.
  static void apply(const Panel<T>& panel, bool adjoint, const Strips<T>& c, int64_t nonzero_rows,
                    Prefetcher& ahead) {
    for (int s = 0; s < c.count; s += kTileStrips) {
      apply_up_to<kTileStrips>(panel, adjoint, c.from(s), nonzero_rows, ahead);
    }
  }

  // How often `apply` steps its Prefetcher.
  static int64_t steps(int64_t rows, int64_t columns) {
    return ceil_div(rows, kTileRows) * ceil_div(columns, kW * kTileStrips);
  }

  // Fills T, given V.
  static void make_t(const Panel<T>& panel, const T* tau) {
    V gram[kW];
    project<1>(panel, panel.v, 0, panel.rows, gram);
    for (int j = 0; j < panel.count; ++j) extend_t<T>(panel.t, j, tau[j], gram[j]);
    set_to_zero<T>(panel.t + panel.count, kW - panel.count);
  }

 private:
  using V = Row<T>;
  static constexpr int kW = kWidth<T>;

  // A tile's sums take at most three quarters of the registers; the operands need the rest.
  static constexpr int kRowRegisters = kRowParts<T> * kReals<T>;
  static constexpr int kTileRows =
      std::min(kRowMultiple<T>, kRegisters / kRowRegisters / (kVectorBytes == 64 ? 4 : 2));
  static constexpr int kTileStrips = kRegisters * 3 / 4 / (kTileRows * kRowRegisters);

  template <int kStrips>
  struct Tile {
    V sum[kTileRows][kStrips];

    template <typename Visit>
    INLINE void for_each(Visit visit) {
      UNROLL for (int s = 0; s < kStrips; ++s) {
        UNROLL for (int r = 0; r < kTileRows; ++r) visit(sum[r][s], r, s);
      }
    }

    INLINE void clear() {
      for_each([](V& x, int, int) { x = V(0); });
    }

    // Row r gains the sum over k < depth of a(r, k) times row k of b, with a conjugated if `kConj`.
    template <bool kConj, typename Entry>
    INLINE void accumulate(int depth, Entry a, const V* b, int64_t stride) {
      int64_t k = 0;
      do {
        V row[kStrips];
        UNROLL for (int s = 0; s < kStrips; ++s) row[s] = b[s * stride + k];
        UNROLL for (int r = 0; r < kTileRows; ++r) {
          const V entry = splat<V>(a(r, k));
          UNROLL for (int s = 0; s < kStrips; ++s) {
            sum[r][s] = kConj ? add_conj_product(sum[r][s], entry, row[s])
                              : add_product(sum[r][s], entry, row[s]);
          }
        }
      } while (++k < depth);
    }
  };

  template <int kStrips>
  static INLINE void apply_up_to(const Panel<T>& panel, bool adjoint, const Strips<T>& c,
                                 int64_t nonzero_rows, Prefetcher& ahead) {
    if constexpr (kStrips > 1) {
      if (c.count < kStrips) {
        return apply_up_to<kStrips - 1>(panel, adjoint, c, nonzero_rows, ahead);
      }
    }
    V y[kStrips * kW], z[kStrips * kW];
    project<kStrips>(panel, c.data, c.stride, min(panel.rows, nonzero_rows), y);
    weigh<kStrips>(panel, adjoint, y, z);
    add_v_times<kStrips>(panel, z, c.data, c.stride, ahead);
  }

  // The row one piece on, which may lie past the strip's end.
  static INLINE void prefetch_row(const V* row) {
    UNROLL for (size_t line = 0; line < sizeof(V); line += kCacheLine) {
      __builtin_prefetch(reinterpret_cast<const char*>(row + kSumPiece) + line);
    }
  }

  // Y = V^H C, over the first `rows` rows.
  template <int kStrips>
  static INLINE void project(const Panel<T>& panel, const V* c, int64_t stride, int64_t rows,
                             V* y) {
    constexpr int64_t kSection = 32 * kSumPiece;  // rows between compensated additions
    const bool far = kStrips == kTileStrips && rows * sizeof(V) >= tuning::kFarStripBytes;
    const auto section = far ? project_rows<kTileStrips, true> : project_rows<kStrips, false>;
    section(panel, c, stride, 0, min(rows, kSection), y);
    if (rows <= kSection) return;
    V term[kStrips * kW], excess[kStrips * kW];
    set_to_zero<T>(excess, kStrips * kW);
    for (int64_t from = kSection; from < rows; from += kSection) {
      section(panel, c, stride, from, min(rows, from + kSection), term);
      for (int i = 0; i < kStrips * kW; ++i) {
        if (i % kW < panel.count) add_compensated(y[i], excess[i], term[i]);
      }
    }
  }

  // The first tile of a piece reads new rows faster than the outer caches give them, so if they are
  // `kFar`, they are fetched during the piece before.
  template <int kStrips, bool kFar>
  static NOINLINE void project_rows(const Panel<T> panel, const V* c, int64_t stride, int64_t from,
                                    int64_t to, V* y) {
    for (int64_t i = from; i < to; i += kSumPiece) {
      for (int j = 0; j < panel.count; j += kTileRows) {
        const int64_t top = max<int64_t>(i, j);  // V is zero above its diagonal
        const V* const v = panel.v + top;
        const auto entry = [=](int r, int64_t k) INLINED {
          if (kFar && r == 0) {
            prefetch_row(v + k);
            UNROLL for (int s = 0; s < kStrips; ++s) prefetch_row(c + s * stride + top + k);
          }
          return v[k][j + r];
        };
        Tile<kStrips> tile;
        tile.clear();
        tile.template accumulate<true>(min(i + kSumPiece, to) - top, entry, c + top, stride);
        if (i > from) tile.for_each([=](V& x, int r, int s) { x = x + y[s * kW + j + r]; });
        tile.for_each([=](V& x, int r, int s) { y[s * kW + j + r] = x; });
      }
    }
  }

  // Z = -T Y, or -T^H Y.
  template <int kStrips>
  static NOINLINE void weigh(const Panel<T> panel, bool adjoint, const V* y, V* z) {
    for (int j = 0; j < panel.count; j += kTileRows) {
      const V* const t = panel.t + j;
      Tile<kStrips> tile;
      tile.clear();
      if (adjoint) {
        tile.template accumulate<true>(
            min(j + kTileRows, panel.count), [=](int r, int64_t k) { return t[r][k]; }, y, kW);
      } else {
        tile.template accumulate<false>(
            panel.count - j, [=](int r, int64_t k) { return t[k][j + r]; }, y + j, kW);
      }
      tile.for_each([=](V& x, int r, int s) { z[s * kW + j + r] = -x; });
    }
  }

  // C += V Z
  template <int kStrips>
  static NOINLINE void add_v_times(const Panel<T> panel, const V* z, V* c, int64_t stride,
                                   Prefetcher& ahead) {
    for (int64_t i = 0; i < panel.rows; i += kTileRows) {
      ahead.step();
      const V* const v = panel.v + i;
      V* const rows = c + i;
      Tile<kStrips> tile;
      tile.for_each([=](V& x, int r, int s) { x = rows[s * stride + r]; });
      tile.template accumulate<false>(
          min<int64_t>(panel.count, i + kTileRows), [=](int r, int64_t k) { return v[r][k]; }, z,
          kW);
      tile.for_each([=](V& x, int r, int s) { rows[s * stride + r] = x; });
    }
  }
};

}  // namespace metalqr::cpu::VARIANT
