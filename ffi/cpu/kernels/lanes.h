// Batches of small matrices: one matrix in each SIMD lane.
//
// A set of kLanes matrices is transposed into one column-major matrix of vectors, which the
// unblocked algorithms then treat as numbers. No lane reads another.
#pragma once

#include "ffi/cpu/kernels/triangle.h"
#include "ffi/cpu/kernels/unblocked.h"

namespace metalqr::cpu::VARIANT {

template <typename T>
struct LaneLoops {
  using R = Real<T>;
  using V = Vector<T>;
  using X = Real<V>;

  static INLINE X largest(const V* x, int64_t size) { return largest_in_lanes(x, size); }

  template <typename Factor>
  static INLINE void multiply(V* x, int64_t size, const Factor factor) {
    for (int64_t i = 0; i < size; ++i) x[i] = x[i] * factor;
  }

  // An entry of v and u is a vector like those of c, or one number for all its lanes.
  template <bool kAdd, bool kSum, int kColumns, typename Y, typename Z>
  static INLINE void sweep(Y* c, int64_t stride, int64_t from, int64_t to, const Z* v,
                           const Y (&w)[kColumns], const Z* u, Y (&sums)[kColumns]) {
    const auto piece = [&](int64_t end, Y(&sum)[kColumns]) INLINED {
      UNROLL for (int k = 0; k < kColumns; ++k) sum[k] = Y(0);
      for (; from < end; ++from) {
        const Y v_entry = splat<Y>(v[from]), u_entry = splat<Y>(u[from]);
        UNROLL for (int k = 0; k < kColumns; ++k) {
          Y x = c[k * stride + from];
          if constexpr (kAdd) c[k * stride + from] = x = add_product(x, v_entry, w[k]);
          if constexpr (kSum) sum[k] = add_conj_product(sum[k], u_entry, x);
        }
      }
    };
    piece(min(to, from + kSumPiece), sums);
    while (from < to) {
      Y more[kColumns];
      piece(min(to, from + kSumPiece), more);
      UNROLL for (int k = 0; k < kColumns; ++k) sums[k] = sums[k] + more[k];
    }
  }
};

template <typename T>
class Lanes {
 public:
  static void factor(const Shape& s, const Batch& batch, const Threads& threads) {
    const int ld = s.m | 1;  // odd, so that a row is spread over the cache's sets
    const int tau_at = ld * max(s.n, s.q_columns), units_at = tau_at + s.k;
    const int signs_at = units_at + s.n, zero_at = signs_at + s.k;
    const auto place_of = [ld](int i, int j) { return j * ld + i; };
    const Layout a(s.m, s.n, place_of);
    const Layout q(s.m, s.q_columns, place_of);
    const Layout r(s.r_rows, s.n, [&](int i, int j) { return i <= j ? place_of(i, j) : zero_at; });
    const Layout h(s.raw ? s.n : 0, s.m, [&](int j, int i) { return place_of(i, j); });
    const Layout tau(s.raw, s.k, [&](int, int j) { return tau_at + j; });

    const auto work = [&](const Set& set, V* x, Prefetcher& ahead) {
      const Algorithms matrices{x, ld, s.m, ahead};
      x[zero_at] = V(0);
      a.load(set, kInput0, x);
      matrices.factor(s, x + tau_at, x + signs_at, x + units_at);
      if (s.raw) {
        h.store(set, kOutput0, x);
        tau.store(set, kOutput1, x);
        return;
      }
      r.store(set, kOutput1, x);
      if (s.q_columns == 0) return;
      matrices.form_q(s, x + tau_at, x + signs_at);
      q.store(set, kOutput0, x);
    };
    for_each_set(batch, threads, s.flops(), Algorithms::passes(s.k, s.n + s.q_columns) / 2 + 1,
                 zero_at + 1, work);
  }

  // Operation::kApply or kPseudoInverse.
  static void apply(const Problem& p, const Batch& batch, const Threads& threads) {
    using Solver = Triangle<V, LaneLoops<T>>;
    const bool inverts = p.operation == Operation::kPseudoInverse;
    const int m = p.rows, n = p.columns, k = p.reflectors, ld = m | 1;
    const int h_at = ld * n, tau_at = h_at + ld * k, units_at = tau_at + k, spare_at = units_at + n;
    const auto place_of = [ld](int i, int j) { return j * ld + i; };
    const Layout c(rows_of(p, kInput2), n, place_of), product(rows_of(p, kOutput0), n, place_of);
    const Layout h(k, m, [&](int j, int i) { return h_at + place_of(i, j); });
    const Layout tau(1, k, [&](int, int j) { return tau_at + j; });

    const auto work = [&](const Set& set, V* x, Prefetcher& ahead) {
      const Algorithms matrices{x, ld, m, ahead};
      h.load(set, kInput0, x);
      tau.load(set, kInput1, x);
      c.load(set, kInput2, x);
      if (inverts) {
        const Solver r{x + h_at, ld, k, x + spare_at, ahead};
        r.prepare(m);
        r.pseudo_inverse(matrices, p, x + h_at, ld, x + tau_at, x + units_at);
      } else {
        matrices.apply(p, x + h_at, ld, x + tau_at, x + units_at);
      }
      product.store(set, kOutput0, x);
    };
    for_each_set(batch, threads, 4.0 * m * n * k,
                 (inverts ? Solver::passes : Algorithms::passes)(k, n),
                 spare_at + inverts * Solver::kSpareColumns * k, work);
  }

 private:
  using R = Real<T>;
  using V = Vector<T>;
  using X = Real<V>;
  using Algorithms = Unblocked<V, LaneLoops<T>>;

  struct Set {
    const Batch& batch;
    int64_t first;
    int count;
  };

  // Where each real of one of the caller's matrices lies in the workspace.
  class Layout {
   public:
    template <typename Position>
    Layout(int rows, int columns, Position position)
        : size_(rows * columns * kReals<T>), offsets_(1, size_) {
      int32_t* offset = offsets_[0];
      for (int i = 0; i < rows; ++i) {
        for (int j = 0; j < columns; ++j) {
          for (int part = 0; part < kReals<T>; ++part) {
            *offset++ = position(i, j) * sizeof(V) + part * sizeof(X);
          }
        }
      }
    }

    NOINLINE void load(const Set& set, Slot slot, V* x) const {
      load_across(matrix_at<R>(set.batch, slot, set.first), size_, set.count, size_, places(x));
    }

    NOINLINE void store(const Set& set, Slot slot, V* x) const {
      store_across(matrix_at<R>(set.batch, slot, set.first), size_, set.count, size_, places(x));
    }

   private:
    auto places(V* x) const {
      return [bytes = reinterpret_cast<char*>(x), offsets = offsets_[0]](int64_t e) -> auto& {
        return reinterpret_cast<X*>(bytes + offsets[e])->part[0];
      };
    }

    int64_t size_;
    Arrays<int32_t> offsets_;
  };

  // Calls work(set, workspace of `vectors`, prefetcher) for each set of a batch.
  template <typename Work>
  static void for_each_set(const Batch& batch, const Threads& available, double flops,
                           int64_t passes, int vectors, Work work) {
    const int64_t sets = ceil_div(batch.count, kLanes<T>);
    const double set_flops = cost<T>(kLanes<T> * flops, kLanes<T> * vectors);
    const Threads threads = available.worth(sets * set_flops, sets);
    const Arrays<V> workspaces(threads.size(), vectors);
    for_each_item(threads, sets, set_flops, [&](int64_t set, int worker) {
      const int64_t first = set * kLanes<T>;
      Prefetcher ahead(passes, batch, first + kLanes<T>, kLanes<T>);
      work(Set{batch, first, static_cast<int>(min<int64_t>(kLanes<T>, batch.count - first))},
           workspaces[worker], ahead);
    });
  }
};

}  // namespace metalqr::cpu::VARIANT
