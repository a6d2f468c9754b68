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
  Block<T, K, N> b;          // then B + D(X)
  Block<T, M, K> a;          // then W
  Pack<T, 4> pivots[K / 4];  // zero where dead
};

// Four entries of a row of a threadgroup's matrices. Neighbouring threads get neighbouring ones.
struct Quad {
  int matrix, row, pack;
  bool exists;  // in the batch, and not only in the padding
};

template <int Rows, int Columns>
INLINE Quad quad_number(int number, int matrices, int rows) {
  const int matrix = number / (Rows * Columns / 4), row = number / (Columns / 4) % Rows;
  return {matrix, row, number % (Columns / 4), matrix < matrices && row < rows};
}

// `Aligned` says that `columns` is a multiple of four.
template <bool Aligned, typename T>
INLINE Pack<T, 4> fetch(const DEVICE T* matrices, int rows, int columns, Quad e) {
  Pack<T, 4> entries = {};
  if (!e.exists) return entries;
  const DEVICE T* from = matrices + ((e.matrix * rows + e.row) * columns + 4 * e.pack);
  if (Aligned) return *reinterpret_cast<const DEVICE Pack<T, 4>*>(from);
  UNROLL for (int j = 0; j < 4; ++j) {
    if (4 * e.pack + j < columns) entries.at[j] = from[j];
  }
  return entries;
}

// Fills the workspaces from the inputs, starting at matrix `first`.
template <int Threads, int Matrices, bool HasY, bool Aligned, typename T, int M, int N, int K>
INLINE void stage(CONSTANT Params& p, Context<T> c, long first, int matrices,
                  SHARED Workspace<T, M, N, K>* all) {
  const int m = p.rows, n = p.columns, k = smaller(m, n);
  constexpr int kQuads = Matrices * K * larger(M, N) / 4;
  // The loads of this many steps are in flight together, in up to 80 registers.
  constexpr int kSteps = smaller(divide_up(kQuads, Threads), 16 / sizeof(T));
  ROLLED for (int start = c.index; start < kQuads; start += kSteps * Threads) {
    Pack<T, 4> a[kSteps], q[kSteps], y[kSteps], r[kSteps], b[kSteps];
    UNROLL for (int step = 0; step < kSteps; ++step) {
      const Quad left = quad_number<M, K>(start + step * Threads, matrices, m);
      const Quad right = quad_number<K, N>(start + step * Threads, matrices, k);
      a[step] = fetch<Aligned>(c.input0 + first * m * n, m, n, left);
      q[step] = fetch<Aligned>(c.input1 + first * m * k, m, k, left);
      r[step] = fetch<Aligned>(c.input2 + first * k * n, k, n, right);
      if (HasY) y[step] = fetch<Aligned>(c.input3 + first * m * k, m, k, left);
      b[step] = fetch<Aligned>(c.input4 + first * k * n, k, n, right);
    }
    UNROLL for (int step = 0; step < kSteps; ++step) {
      const Quad left = quad_number<M, K>(start + step * Threads, matrices, m);
      const Quad right = quad_number<K, N>(start + step * Threads, matrices, k);
      if (left.matrix < matrices) {
        all[left.matrix].a.at[left.row][left.pack] = a[step];
        all[left.matrix].q.at[left.row][left.pack] = q[step];
        if (HasY) all[left.matrix].y.at[left.row][left.pack] = y[step];
      }
      if (right.matrix < matrices) {
        all[right.matrix].b.at[right.row][right.pack] = b[step];
        UNROLL for (int j = 0; j < 4; ++j) {
          set_entry(all[right.matrix].r.at[4 * right.pack + j], right.row, r[step].at[j]);
        }
      }
    }
  }
}

// Writes the results to output0.
template <int Threads, bool Aligned, typename T, int M, int N, int K>
INLINE void drain(CONSTANT Params& p, Context<T> c, long first, int matrices,
                  const SHARED Workspace<T, M, N, K>* all) {
  DEVICE T* results = c.output0 + first * p.rows * p.columns;
  for (int number = c.index; number < matrices * M * N / 4; number += Threads) {
    const Quad e = quad_number<M, N>(number, matrices, p.rows);
    if (!e.exists) continue;
    const Pack<T, 4> entries = all[e.matrix].y.at[e.row][e.pack];
    DEVICE T* to = results + ((e.matrix * p.rows + e.row) * p.columns + 4 * e.pack);
    if (Aligned) *reinterpret_cast<DEVICE Pack<T, 4>*>(to) = entries;
    UNROLL for (int j = 0; j < 4; ++j) {
      if (!Aligned && 4 * e.pack + j < p.columns) to[j] = entries.at[j];
    }
  }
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

// The next two are the tests of _dead_pivots in jax_metalqr/_tangents.py. This is its e_jl.
template <int Level, typename T, int M, int N, int K>
INLINE Real<T> rounding_error(const SHARED Workspace<T, M, N, K>* w, int j, int l) {
  const Real<T> level = Real<T>(Level) / Real<T>(1L << (sizeof(Real<T>) == 4 ? 23 : 52));
  Real<T> error = 0;
  ROLLED for (int first = 0; first < M; first += 4) {
    UNROLL for (int i = first; i < first + 4; ++i) {
      const Real<T> weight = level * magnitude(entry(w->q.at[i], j));
      error += weight * magnitude(entry(w->a.at[i], l));
      if (i < K) error += weight * magnitude(entry(w->r.at[l], i));
    }
  }
  return error;
}

// Whether pivot j, whose own error is `own`, is lost in the errors that it inherits.
template <int Level, typename T, int M, int N, int K>
INLINE bool inherits_too_much(const SHARED Workspace<T, M, N, K>* w, int j, Real<T> own) {
  const Real<T> root_of_eps =
      sizeof(Real<T>) == 4 ? Real<T>(3.4526698e-4f) : Real<T>(1) / (1 << 26);
  const Real<T> pivot = magnitude(entry(w->pivots, j));
  if (pivot == 0 || !(pivot * root_of_eps <= own)) return false;
  T inverse[K];
  UNROLL for (int l = 0; l < K; ++l) inverse[l] = scalar<T>(l == j ? 1 : 0);
  divide_by_r(inverse, w);
  Real<T> sum = 0;
  ROLLED for (int l = 0; l <= j; ++l) {
    sum = add_square(rounding_error<Level>(w, j, l) * magnitude(inverse[0]), sum);
    UNROLL for (int i = 1; i < K; ++i) inverse[i - 1] = inverse[i];  // registers have no index
  }
  return sum >= 1;
}

// For row i: zeroes in B what R cannot move in a live column, writes W, and sets x to X, or to
// X - G if `tall`, but for the share of W^H.
template <typename T, int M, int N, int K>
INLINE void start_x(THREAD T* x, SHARED Workspace<T, M, N, K>* w, int i, int rows_of_y, bool tall) {
  T b[N], g[K];
  UNROLL for (int j = 0; j < K; ++j) x[j] = g[j] = scalar<T>(0);
  read_row<N>(b, w->b.at[i]);
  UNROLL for (int j = 0; j < N; ++j) {
    if (j < K && j <= i && real_part(entry(w->pivots, j)) != 0) {
      b[j] = scalar<T>(j == i ? real_part(b[j]) : 0);
    }
    add_row<K>(x, -b[j], w->r.at[j], 0, j + 1);
  }
  write_row<K>(w->b.at[i], b);
  ROLLED for (int l = 0; l < rows_of_y; ++l) add_row<K>(g, entry(w->q.at[l], i), w->y.at[l]);
  UNROLL for (int j = 0; j < K; ++j) {
    const T whole = x[j] + g[j], removed = tall ? -g[j] : scalar<T>(0);
    const T below = tall ? x[j] : whole;
    x[j] = j < i ? below : j == i ? removed + scalar<T>(0, imaginary_part(whole)) : removed;
    g[j] = whole;
  }
  write_row<K>(w->a.at[i], g);
}

template <typename T, int M, int N, int Threads, int Matrices, int Level, bool HasY, bool Aligned>
INLINE void pullback(CONSTANT Params& p, Context<T> c) {
  constexpr int K = smaller(M, N);
  const int m = p.rows, k = smaller(m, p.columns);
  const int rows_of_y = HasY ? m : 0;
  const long first = c.group * Matrices;
  const int matrices = p.batch - first < Matrices ? static_cast<int>(p.batch - first) : Matrices;
  SHARED Workspace<T, M, N, K>* all = reinterpret_cast<SHARED Workspace<T, M, N, K>*>(c.scratch);

  stage<Threads, Matrices, HasY, Aligned>(p, c, first, matrices, all);
  gpu::scratch_barrier();

  const int matrix = c.index / M, i = c.index % M;
  const bool owns_row = matrix < matrices, owns_small_row = owns_row && i < K;
  SHARED Workspace<T, M, N, K>* w = all + (owns_row ? matrix : 0);
  const bool owns_pivot = owns_row && i < k;
  const Real<T> own = owns_pivot ? rounding_error<Level>(w, i, i) : 0;
  if (owns_small_row) {
    const Real<T> pivot = real_part(entry(w->r.at[i], i));
    set_entry(w->pivots, i, scalar<T>(gpu::fabs(pivot) <= own ? 0 : pivot));
  }
  gpu::scratch_barrier();
  const bool lost = owns_pivot && inherits_too_much<Level>(w, i, own);
  gpu::scratch_barrier();
  if (lost) set_entry(w->pivots, i, scalar<T>(0));
  gpu::scratch_barrier();

  T x[K];
  if (owns_small_row) start_x(x, w, i, rows_of_y, m > k);
  gpu::scratch_barrier();

  if (owns_small_row) {
    UNROLL for (int j = 0; j < K; ++j) {
      if (j < i) x[j] = x[j] + -conjugate(entry(w->a.at[j], i));
    }
    divide_by_r(x, w);
    add_row<K>(x, scalar<T>(1), w->b.at[i]);
    write_row<K>(w->b.at[i], x);
  }
  gpu::scratch_barrier();

  if (owns_row) {
    T row[N];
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
  drain<Threads, Aligned>(p, c, first, matrices, all);
}
