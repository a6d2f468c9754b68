// The forward pass of a small QR, by the formulas at the top of ffi/cpu/kernels/tangents.h: the
// tangents of Q, if HasQ, and of R, from A, Q, R and Y in input0 to input3.
// derivative.h says who owns what. Then `a` comes to hold X and what Q is multiplied by, `b` the
// tangent of R, and `y` that of Q.
#include "derivative.h"

// x_j - the sum of v_l R_lj for l < `end`, which must be a constant once loops are unrolled.
template <typename T, int M, int N, int K>
INLINE T less_column(T x, const THREAD T* v, const SHARED Workspace<T, M, N, K>* w, int j,
                     int end) {
  UNROLL for (int pack = 0; 4 * pack < K; ++pack) {
    if (4 * pack >= end) break;
    const Pack<T, 4> r = pack_of(w->r.at[j], pack, end);
    UNROLL for (int l = 4 * pack; l < 4 * pack + 4; ++l) {
      if (l < end) x = multiply_add(-v[l], r.at[l % 4], x);
    }
  }
  return x;
}

// x = D(x)
template <typename T, int M, int N, int K>
INLINE void divide_by_r(THREAD T* x, const SHARED Workspace<T, M, N, K>* w) {
  UNROLL for (int j = 0; j < K; ++j) {
    x[j] = over_live_pivot(less_column(x[j], x, w, j, j), &w->pivots, j);
  }
}

// For row i: turns M into the tangent of R, and sets x to W, or to W - X if Q is tall.
template <typename T, int M, int N, int K>
INLINE void finish_r(THREAD T* x, SHARED Workspace<T, M, N, K>* w, int i) {
  read_row<K>(x, w->a.at[i]);
  UNROLL for (int j = 0; j < K; ++j) {
    const T mirrored = -conjugate(entry(w->a.at[j], i));
    x[j] = j < i ? x[j] : j == i ? scalar<T>(0, imaginary_part(x[j])) : mirrored;
  }
  UNROLL for (int pack = 0; 4 * pack < N; ++pack) {
    Pack<T, 4> entries = w->b.at[i][pack];
    UNROLL for (int j = 4 * pack; j < smaller(4 * pack + 4, N); ++j) {
      const T whole = less_column(entries.at[j % 4], x, w, j, smaller(j + 1, K));
      entries.at[j % 4] = j < K ? movable(whole, i - j, is_dead(&w->pivots, j)) : whole;
    }
    w->b.at[i][pack] = entries;
  }
  UNROLL for (int j = 0; M > K && j < K; ++j) x[j] = x[j] + -entry(w->a.at[i], j);
}

template <typename T, int M, int N, int Threads, int Matrices, int Level, bool HasQ>
INLINE void tangents(CONSTANT Params& p, Context<T> c) {
  constexpr int K = smaller(M, N);
  const auto job = start_job<M, N, Threads, Matrices, Level, N, false>(p, c);
  SHARED Workspace<T, M, N, K>* w = job.own;
  const int i = job.row;
  const bool owns_small_row = job.owns_row && i < K;

  if (owns_small_row) {
    T row[N] = {};
    ROLLED for (int l = 0; l < M; ++l) add_row<N>(row, conjugate(entry(w->q.at[l], i)), w->y.at[l]);
    write_row<N>(w->b.at[i], row);
    divide_by_r(row, w);
    write_row<K>(w->a.at[i], row);
  }
  gpu::scratch_barrier();
  T x[K];
  if (owns_small_row) finish_r(x, w, i);
  gpu::scratch_barrier();
  drain<Threads, Matrices, true, N>(c, c.output1, job);
  if (!HasQ) return;

  if (owns_small_row) write_row<K>(w->a.at[i], x);
  gpu::scratch_barrier();
  if (job.owns_row) {
    T row[K] = {};
    if (M > K) {
      read_row<K>(row, w->y.at[i]);
      divide_by_r(row, w);
    }
    add_q_times<K, false>(row, w, i, &w->a);
    write_row<K>(w->y.at[i], row);
  }
  gpu::scratch_barrier();
  drain<Threads, Matrices, false, K>(c, c.output0, job);
}
