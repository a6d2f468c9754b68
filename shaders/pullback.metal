// The backward pass of a small QR, by the formulas at the top of ffi/cpu/kernels/pullback.h:
// output0 from A, Q, R, Y and B in input0 to input4. Y is zero unless HasY.
// derivative.h says who owns what. Then `a` comes to hold W, `b` B + D(X), and `y` the result.
#include "derivative.h"

// For row i: zeroes in B what R cannot move in a live column, writes W, and sets x to X, or to
// X - G if Q is tall, but for the share of W^H.
template <bool HasY, typename T, int M, int N, int K>
INLINE void start_x(THREAD T* x, SHARED Workspace<T, M, N, K>* w, int i) {
  T b[N], g[K];
  UNROLL for (int j = 0; j < K; ++j) x[j] = g[j] = scalar<T>(0);
  read_row<N>(b, w->b.at[i]);
  UNROLL for (int j = 0; j < N; ++j) {
    if (j < K) b[j] = movable(b[j], i - j, is_dead(&w->pivots, j));
    add_row<K>(x, -b[j], w->r.at[j], 0, smaller(j + 1, K));
  }
  write_row<N>(w->b.at[i], b);
  ROLLED for (int l = 0; HasY && l < M; ++l) add_row<K>(g, entry(w->q.at[l], i), w->y.at[l]);
  UNROLL for (int j = 0; j < K; ++j) {
    const T whole = x[j] + g[j], removed = M > K ? -g[j] : scalar<T>(0);
    const T below = M > K ? x[j] : whole;
    x[j] = j < i ? below : j == i ? removed + scalar<T>(0, imaginary_part(whole)) : removed;
    g[j] = whole;
  }
  write_row<K>(w->a.at[i], g);
}

template <typename T, int M, int N, int Threads, int Matrices, int Level, bool HasY>
INLINE void pullback(CONSTANT Params& p, Context<T> c) {
  constexpr int K = smaller(M, N);
  const auto job = start_job<M, N, Threads, Matrices, Level, HasY ? K : 0, true>(p, c);
  SHARED Workspace<T, M, N, K>* w = job.own;
  const int i = job.row;

  T x[N] = {};
  if (job.owns_row && i < K) start_x<HasY>(x, w, i);
  gpu::scratch_barrier();

  if (job.owns_row && i < K) {
    UNROLL for (int j = 0; j < K; ++j) {
      if (j < i) x[j] = x[j] + -conjugate(entry(w->a.at[j], i));
    }
    divide_by_transpose(x, &w->r, &w->pivots);
    add_row<N>(x, scalar<T>(1), w->b.at[i]);
    write_row<N>(w->b.at[i], x);
  }
  gpu::scratch_barrier();

  if (job.owns_row) {
    T row[N] = {};
    if (HasY && M > K) {
      read_row<K>(row, w->y.at[i]);
      divide_by_transpose(row, &w->r, &w->pivots);
    }
    add_q_times<N, true>(row, w, i, &w->b);
    write_row<N>(w->y.at[i], row);
  }
  gpu::scratch_barrier();
  drain<Threads, Matrices, false, N>(c, c.output0, job);
}
