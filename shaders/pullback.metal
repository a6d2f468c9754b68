// The backward pass of a small QR, by the formulas at the top of ffi/cpu/kernels/pullback.h:
// output0 from A, Q, R, Y and B in input0 to input4. Y is zero unless HasY.
//
// A threadgroup owns Matrices matrices, which lie in scratch, padded with zeros to M x N. A thread
// owns one row of each quantity of one matrix. Each barrier comes between writing rows and reading
// other threads' rows, or the reverse.
#include "context.h"
#include "rows.h"

template <typename T, int M, int N, int K>
struct Workspace {
  Block<T, M, N> y;  // then the result
  Block<T, M, K> q;
  Block<T, N, K> r;          // transposed
  Block<T, K, N> b;          // then W, then B + D(X)
  Pack<T, 4> pivots[K / 4];  // zero where dead
};

// An entry of a threadgroup's matrices. Neighbouring threads get neighbouring addresses.
struct Entry {
  int matrix, i, j;
  long offset;  // from the threadgroup's first matrix, or -1 in the padding
};

template <int Rows, int Columns>
INLINE Entry entry_number(int e, int matrices, int rows, int columns) {
  const int matrix = e / (Rows * Columns), i = e / Columns % Rows, j = e % Columns;
  const bool inside = matrix < matrices && i < rows && j < columns;
  return {matrix, i, j, inside ? (matrix * rows + i) * columns + j : -1};
}

template <typename T>
INLINE T fetch(const DEVICE T* from, Entry e) {
  return e.offset < 0 ? scalar<T>(0) : from[e.offset];
}

template <int Width, typename T>
INLINE void read_row(THREAD T* x, const SHARED Pack<T, 4>* row) {
  UNROLL for (int p = 0; p < Width / 4; ++p) {
    const Pack<T, 4> entries = row[p];
    UNROLL for (int j = 0; j < 4; ++j) x[4 * p + j] = entries.at[j];
  }
}

template <int Width, typename T>
INLINE void write_row(SHARED Pack<T, 4>* row, const THREAD T* x) {
  UNROLL for (int p = 0; p < Width / 4; ++p) {
    row[p] = Pack<T, 4>{{x[4 * p], x[4 * p + 1], x[4 * p + 2], x[4 * p + 3]}};
  }
}

// x = D(x)
template <typename T, int M, int N, int K>
INLINE void divide_by_r(THREAD T* x, const SHARED Workspace<T, M, N, K>* w) {
  UNROLL for (int j = K - 1; j >= 0; --j) {
    const Real<T> pivot = real_part(entry(w->pivots, j));
    x[j] = pivot == 0 ? scalar<T>(0) : quotient(x[j], pivot);
    add_row<K>(x, -x[j], w->r.at[j], 0, j);
  }
}

// Pivot j, or zero if it is no larger than its rounding error. `a` is the matrix's column j.
template <int Level, typename T, int M, int N, int K>
INLINE T live_pivot(CONSTANT Params& p, const DEVICE T* a, const SHARED Workspace<T, M, N, K>* w,
                    int j) {
  const Real<T> level = Real<T>(Level) / Real<T>(1L << (sizeof(Real<T>) == 4 ? 23 : 52));
  Real<T> error = 0;
  for (int first = 0; first < M; first += 4) {
    UNROLL for (int i = first; i < first + 4; ++i) {
      const Real<T> weight = level * magnitude(entry(w->q.at[i], j));
      if (i < p.rows) error += weight * magnitude(a[i * p.columns]);
      if (i < K) error += weight * magnitude(entry(w->r.at[j], i));
    }
  }
  const Real<T> pivot = real_part(entry(w->r.at[j], j));
  return scalar<T>(gpu::fabs(pivot) <= error ? 0 : pivot);
}

// Sets b to row i of B, less what R cannot move in a live column; x to that of X, or of X - G if
// `tall`, but for the share of W^H; and B's row in scratch to W's.
template <typename T, int M, int N, int K>
INLINE void start_x(THREAD T* x, THREAD T* b, SHARED Workspace<T, M, N, K>* w, int i, int rows_of_y,
                    bool tall) {
  T g[K];
  UNROLL for (int j = 0; j < K; ++j) x[j] = g[j] = scalar<T>(0);
  read_row<N>(b, w->b.at[i]);
  UNROLL for (int j = 0; j < N; ++j) {
    if (j < K && j <= i && real_part(entry(w->pivots, j)) != 0) {
      b[j] = scalar<T>(j == i ? real_part(b[j]) : 0);
    }
    add_row<K>(x, -b[j], w->r.at[j], 0, j + 1);
  }
  ROLLED for (int first = 0; first < rows_of_y; first += 4) {
    UNROLL for (int l = first; l < first + 4; ++l) add_row<K>(g, entry(w->q.at[l], i), w->y.at[l]);
  }
  UNROLL for (int j = 0; j < K; ++j) {
    const T whole = x[j] + g[j], removed = tall ? -g[j] : scalar<T>(0);
    const T below = tall ? x[j] : whole;
    x[j] = j < i ? below : j == i ? removed + scalar<T>(0, imaginary_part(whole)) : removed;
    g[j] = whole;
  }
  write_row<K>(w->b.at[i], g);
}

template <typename T, int M, int N, int Threads, int Matrices, int Level, bool HasY>
INLINE void pullback(CONSTANT Params& p, Context<T> c) {
  constexpr int K = smaller(M, N);
  const int m = p.rows, n = p.columns, k = smaller(m, n);
  const int rows_of_y = HasY ? m : 0;
  const long first = c.group * Matrices;
  const int matrices = p.batch - first < Matrices ? static_cast<int>(p.batch - first) : Matrices;
  SHARED Workspace<T, M, N, K>* all = reinterpret_cast<SHARED Workspace<T, M, N, K>*>(c.scratch);

  constexpr int kAtOnce = 4;  // steps whose loads are in flight together
  constexpr int kLastOfQ = Matrices * M * K - 1, kLastOfR = Matrices * K * N - 1;
  for (int start = c.index; start <= larger(kLastOfQ, kLastOfR); start += kAtOnce * Threads) {
    T q[kAtOnce], y[kAtOnce], r[kAtOnce], b[kAtOnce];
    UNROLL for (int step = 0; step < kAtOnce; ++step) {
      const Entry left = entry_number<M, K>(start + step * Threads, matrices, m, k);
      const Entry right = entry_number<K, N>(start + step * Threads, matrices, k, n);
      q[step] = fetch(c.input1 + first * m * k, left);
      y[step] = HasY ? fetch(c.input3 + first * m * k, left) : scalar<T>(0);
      r[step] = fetch(c.input2 + first * k * n, right);
      b[step] = fetch(c.input4 + first * k * n, right);
    }
    UNROLL for (int step = 0; step < kAtOnce; ++step) {
      const Entry left = entry_number<M, K>(start + step * Threads, matrices, m, k);
      const Entry right = entry_number<K, N>(start + step * Threads, matrices, k, n);
      if (left.matrix < Matrices) {
        set_entry(all[left.matrix].q.at[left.i], left.j, q[step]);
        set_entry(all[left.matrix].y.at[left.i], left.j, y[step]);
      }
      if (right.matrix < Matrices) {
        set_entry(all[right.matrix].r.at[right.j], right.i, r[step]);
        set_entry(all[right.matrix].b.at[right.i], right.j, b[step]);
      }
    }
  }
  gpu::scratch_barrier();

  const int matrix = c.index / M, i = c.index % M;
  const bool owns_row = matrix < matrices, owns_small_row = owns_row && i < K;
  SHARED Workspace<T, M, N, K>* w = all + (owns_row ? matrix : 0);
  if (owns_small_row) {
    const DEVICE T* a = c.input0 + (first + matrix) * m * n;
    set_entry(w->pivots, i, i < k ? live_pivot<Level>(p, a + i, w, i) : scalar<T>(0));
  }
  gpu::scratch_barrier();

  T x[K], row[N];
  if (owns_small_row) start_x(x, row, w, i, rows_of_y, m > k);
  gpu::scratch_barrier();

  if (owns_small_row) {
    UNROLL for (int j = 0; j < K; ++j) {
      if (j < i) x[j] = x[j] + -conjugate(entry(w->b.at[j], i));
    }
    divide_by_r(x, w);
    UNROLL for (int j = 0; j < K; ++j) row[j] = row[j] + x[j];
  }
  gpu::scratch_barrier();
  if (owns_small_row) write_row<N>(w->b.at[i], row);
  gpu::scratch_barrier();

  if (owns_row) {
    UNROLL for (int j = 0; j < N; ++j) row[j] = scalar<T>(0);
    if (M >= N && rows_of_y > k) {
      read_row<K>(row, w->y.at[i]);
      divide_by_r(row, w);
    }
    ROLLED for (int pack = 0; pack < K / 4; ++pack) {
      const Pack<T, 4> q = w->q.at[i][pack];
      UNROLL for (int l = 0; l < 4; ++l) add_row<N>(row, conjugate(q.at[l]), w->b.at[4 * pack + l]);
    }
    write_row<N>(w->y.at[i], row);
  }
  gpu::scratch_barrier();

  for (int number = c.index; number < matrices * M * N; number += Threads) {
    const Entry e = entry_number<M, N>(number, matrices, m, n);
    if (e.offset >= 0) c.output0[first * m * n + e.offset] = entry(all[e.matrix].y.at[e.i], e.j);
  }
}
