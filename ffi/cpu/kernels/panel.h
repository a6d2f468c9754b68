// The Householder QR of one strip.
#pragma once

#include "ffi/cpu/kernels/prefetcher.h"
#include "ffi/cpu/kernels/strips.h"

namespace metalqr::cpu::VARIANT {

// The product of up to kWidth reflectors, I - V T V^H.
template <typename T>
struct Panel {
  Row<T>* t;     // kWidth Rows: the columns of T, whose diagonal is tau
  Row<T>* v;     // the rows of V, padded, with its ones and zeros written out
  int64_t rows;  // without the padding
  int count;     // of reflectors; V and T are zero beyond them
};

// Sets column j of T, given those before it and the products v_j^H v_c in the lanes c < j.
template <typename T>
INLINE void extend_t(Row<T>* t, int j, const T& tau, const Row<T>& products) {
  Row<T> sum(0);
  for (int c = 0; c < j; ++c) sum = add_conj_product(sum, products.spread(c), t[c]);
  t[j] = ending_in(j, -sum, Row<T>(1)) * splat<Row<T>>(tau);
}

// Makes V of a strip that holds its tails, each to be multiplied by its lane of `scales`.
template <typename T>
void write_v(const Row<T>* x, const Row<T> scales, const Panel<T> panel) {
  const Row<T> zero(0);
  for (int i = 0; i < panel.count; ++i) panel.v[i] = ending_in(i, x[i] * scales, Row<T>(1));
  for (int64_t i = panel.count; i < round_up(panel.rows, kRowMultiple<T>); ++i) {
    panel.v[i] = first_lanes_from(panel.count, x[i] * scales, zero);
  }
}

// One pass over the strip for each column j. It applies reflector j - 1, and sums the products of
// column j's tail with every column. Lane j of that sum is the tail's squared norm, the lanes after
// it give reflector j's update, and those before it give column j of T.
template <typename T>
class PanelFactorizer {
 public:
  // Leaves R in the upper triangle of `x`, which starts at the diagonal, and fills `panel`.
  static NOINLINE void factor(Row<T>* x, const Panel<T> panel, Prefetcher& ahead) {
    V scales(0);  // tails stay unscaled until write_v
    V sums = sweep<false>(x + 1, panel.rows - 1, 0, V(0));
    for (int j = 0; j < panel.count; ++j) {
      ahead.step();
      const int64_t size = panel.rows - j;
      const R tail_square = real(sums).spread(j)[0];
      Reflector<T> h = Reflector<T>::of(x[j][j], tail_square);
      if (tail_square < Range<R>::kSafeSquare) {
        const Rescued rescued = reflect_tiny_tail(x + j, size, j);
        h = rescued.h;
        sums = rescued.sums;
      }
      const V scale = splat<V>(h.scale);
      const V products = add_conj_product(x[j], scale, sums);  // v_j^H x
      const V update = first_lanes_from(j + 1, V(0), splat<V>(-conj(h.tau)) * products);
      x[j] = first_lanes_from(j + 1, first_lanes_from(j, x[j], V(h.beta)), x[j] + update);
      if (size > 1 && j + 1 < kWidth<T>) {
        const V step = scale * update;
        x[j + 1] = add_product(x[j + 1], x[j + 1].spread(j), step);
        sums = sweep<true>(x + j + 2, size - 2, j + 1, step);
      }
      extend_t<T>(panel.t, j, h.tau, products * scales);
      scales = ending_in(j, scales, scale);
    }
    if (panel.count < kWidth<T>) set_to_zero<T>(panel.t + panel.count, kWidth<T> - panel.count);
    write_v(x, scales, panel);
  }

 private:
  using R = Real<T>;
  using V = Row<T>;
  using X = Real<V>;
  static constexpr int kSums = std::max(1, 4 / (kRowParts<T> * kReals<T>));

  template <bool kUpdate>
  static INLINE V visit(V& row, int j, const V& step, const V& sum) {
    V x = row;
    if constexpr (kUpdate) row = x = add_product(x, row.spread(j - 1), step);
    return add_conj_product(sum, row.spread(j), x);
  }

  // Adds column j - 1 times `step` to the rows if `kUpdate`, and returns column j^H times them.
  template <bool kUpdate>
  static INLINE V sweep(V* x, int64_t rows, int j, const V step) {
    V total(0);
    for (int64_t i = 0; i < rows;) {
      V a(0), b(0), c(0), d(0);  // enough sums to cover an addition's latency
      const int64_t end = min<int64_t>(rows, i + kSums * kSumPiece);
      for (; i + kSums <= end; i += kSums) {
        a = visit<kUpdate>(x[i], j, step, a);
        if constexpr (kSums >= 2) b = visit<kUpdate>(x[i + 1], j, step, b);
        if constexpr (kSums == 4) c = visit<kUpdate>(x[i + 2], j, step, c);
        if constexpr (kSums == 4) d = visit<kUpdate>(x[i + 3], j, step, d);
      }
      if (kSums >= 2 && i < end) a = visit<kUpdate>(x[i++], j, step, a);
      if (kSums == 4 && i < end) b = visit<kUpdate>(x[i++], j, step, b);
      if (kSums == 4 && i < end) c = visit<kUpdate>(x[i++], j, step, c);
      total = (total + d + c) + (a + b);
    }
    return total;
  }

  struct Rescued {
    Reflector<T> h;
    V sums;
  };

  // For a column whose squares may have underflowed: rescales it, and takes the sums again.
  static NOINLINE Rescued reflect_tiny_tail(V* x, int64_t size, int j) {
    R nontrivial = abs(imag(x[0][j]));
    for (int64_t i = 1; i < size; ++i) nontrivial = max(nontrivial, magnitude(x[i][j]));
    if (nontrivial == 0) return {Reflector<T>::identity(x[0][j]), V(0)};
    const X unit = unit_for(X(max(nontrivial, magnitude(x[0][j]))));
    multiply_columns<T>(x, size,
                        first_lanes_from(j + 1, first_lanes_from(j, X(1), 1 / unit), X(1)));
    const V sums = sweep<false>(x + 1, size - 1, j, V(0));
    Reflector<T> h = Reflector<T>::of(x[0][j], real(sums)[j]);
    h.beta *= unit[0];
    return {h, sums};
  }
};

}  // namespace metalqr::cpu::VARIANT
