// What pullback.metal and tangents.metal share: their operands in scratch, and the dead pivots.
//
// A threadgroup owns several matrices of M x N, which lie in scratch. A thread owns one row of each
// quantity of one matrix. Each barrier comes between writing rows and reading other threads' rows,
// or the reverse.
#pragma once

#include "context.h"
#include "passes.h"
#include "pivots.h"

template <typename T, int M, int N, int K>
struct Workspace {
  Block<T, M, N> y;
  Block<T, M, K> q;
  Block<T, N, K> r;  // transposed, and without its zeros
  Block<T, K, N> b;
  Block<T, M, K> a;
  Divisors<T, K> pivots;
};

// They lie an odd multiple of 16 bytes apart, so that neighbouring matrices use different banks.
template <typename W, typename T>
INLINE SHARED W* workspace_at(Context<T> c, int matrix) {
  constexpr int kPitch = sizeof(W) / 16 | 1;
  return reinterpret_cast<SHARED W*>(reinterpret_cast<SHARED Pack<T>*>(c.scratch) +
                                     matrix * kPitch);
}

// A threadgroup's part of the batch, and a thread's row.
template <typename W>
struct Job {
  SHARED W* own;
  long first;
  int matrices, row;
  bool owns_row;
};

// Fills the workspaces from A, Q, R, Y and B in input0 to input4. Y is as wide as A or as Q, or
// absent.
template <int Threads, int Matrices, int YColumns, bool HasB, typename T, int M, int N, int K>
INLINE void stage(Context<T> c, Job<Workspace<T, M, N, K>> job) {
  using W = Workspace<T, M, N, K>;
  using Left = Pass<T, Threads, Matrices, M, K>;
  using Right = Pass<T, Threads, Matrices, K, N>;
  using Whole = Pass<T, Threads, Matrices, M, larger(YColumns, K)>;
  constexpr int kTurns = larger(larger(Left::kTurns, Right::kTurns), Whole::kTurns);
  // The loads of this many turns are in flight together, in up to 80 registers.
  constexpr int kMost = 64 / sizeof(T) / larger(Left::kWidth, Right::kWidth);
  constexpr int kInFlight = divide_up(kTurns, divide_up(kTurns, kMost));
  UNROLL for (int start = 0; start < kTurns; start += kInFlight) {
    typename Left::Piece a[kInFlight], q[kInFlight];
    typename Right::Piece r[kInFlight], b[kInFlight];
    typename Whole::Piece y[kInFlight];
    UNROLL for (int e = 0; e < kInFlight; ++e) {
      const Spot left = spot_of<Left>(c.index, start + e, job.matrices);
      const Spot whole = spot_of<Whole>(c.index, start + e, job.matrices);
      Spot right = spot_of<Right>(c.index, start + e, job.matrices);
      a[e] = fetch<Left, N>(c.input0, job.first, left);
      q[e] = fetch<Left>(c.input1, job.first, left);
      if (YColumns > 0) y[e] = fetch<Whole>(c.input3, job.first, whole);
      if (HasB) b[e] = fetch<Right>(c.input4, job.first, right);
      right.exists &= right.row < right.column + Right::kWidth;
      r[e] = fetch<Right>(c.input2, job.first, right);
    }
    gpu::simd_barrier();  // or else the compiler moves each load to its store
    UNROLL for (int e = 0; e < kInFlight; ++e) {
      const Spot left = spot_of<Left>(c.index, start + e, job.matrices);
      const Spot whole = spot_of<Whole>(c.index, start + e, job.matrices);
      const Spot right = spot_of<Right>(c.index, start + e, job.matrices);
      if (left.exists) *piece_of<Left>(&workspace_at<W>(c, left.matrix)->a, left) = a[e];
      if (left.exists) *piece_of<Left>(&workspace_at<W>(c, left.matrix)->q, left) = q[e];
      if (YColumns > 0 && whole.exists)
        *piece_of<Whole>(&workspace_at<W>(c, whole.matrix)->y, whole) = y[e];
      if (HasB && right.exists)
        *piece_of<Right>(&workspace_at<W>(c, right.matrix)->b, right) = b[e];
      UNROLL for (int j = 0; j < Right::kWidth; ++j) {
        if (right.exists && right.row <= right.column + j) {
          set_entry(workspace_at<W>(c, right.matrix)->r.at[right.column + j], right.row,
                    r[e].at[j]);
        }
      }
    }
  }
}

// Writes `Columns` columns of each `y`, or of each `b`.
template <int Threads, int Matrices, bool FromB, int Columns, typename T, int M, int N, int K>
INLINE void drain(Context<T> c, DEVICE T* batch, Job<Workspace<T, M, N, K>> job) {
  using Out = Pass<T, Threads, Matrices, FromB ? K : M, Columns>;
  UNROLL for (int turn = 0; turn < Out::kTurns; ++turn) {
    const Spot at = spot_of<Out>(c.index, turn, job.matrices);
    if (!at.exists) continue;
    SHARED Workspace<T, M, N, K>* w = workspace_at<Workspace<T, M, N, K>>(c, at.matrix);
    *reinterpret_cast<DEVICE typename Out::Piece*>(address_of<Out, Columns>(batch, job.first, at)) =
        *(FromB ? piece_of<Out>(&w->b, at) : piece_of<Out>(&w->y, at));
  }
}

// The e_jl of pivots.h.
template <int Level, typename T, int M, int N, int K>
INLINE Real<T> rounding_error(const SHARED Workspace<T, M, N, K>* w, int j, int l) {
  Real<T> error = 0;
  ROLLED for (int first = 0; first < M; first += 4) {
    UNROLL for (int e = 0; e < 4; ++e) {
      const int i = first + e;
      if (e > (M - 1) % 4 && i >= M) break;
      const Real<T> weight = in_eps<T>(Level) * magnitude(entry(w->q.at[i], j));
      error += weight * magnitude(entry(w->a.at[i], l));
      if (i <= l) error += weight * magnitude(entry(w->r.at[l], i));
    }
  }
  return error;
}

// Whether pivot j is lost in the errors that it inherits.
template <int Level, typename T, int M, int N, int K>
INLINE bool inherits_too_much(const SHARED Workspace<T, M, N, K>* w, int j) {
  T inverse[K];
  UNROLL for (int l = 0; l < K; ++l) inverse[l] = scalar<T>(l == j ? 1 : 0);
  divide_by_transpose(inverse, &w->r, &w->pivots);
  Real<T> sum = 0;
  ROLLED for (int l = 0; l <= j; ++l) {
    sum = add_square(rounding_error<Level>(w, j, l) * magnitude(inverse[0]), sum);
    UNROLL for (int i = 1; i < K; ++i) inverse[i - 1] = inverse[i];  // registers have no index
  }
  return sum >= 1;
}

// Stages the threadgroup's matrices and finds their pivots. It ends with a barrier.
template <int M, int N, int Threads, int Matrices, int Level, int YColumns, bool HasB, typename T>
INLINE auto start_job(CONSTANT Params& p, Context<T> c) {
  using W = Workspace<T, M, N, smaller(M, N)>;
  const long first = c.group * Matrices;
  const int matrices = p.batch - first < Matrices ? static_cast<int>(p.batch - first) : Matrices;
  const int matrix = unsigned(c.index) / M, i = unsigned(c.index) % M;
  SHARED W* w = workspace_at<W>(c, matrix < matrices ? matrix : 0);
  const Job<W> job = {w, first, matrices, i, matrix < matrices};
  stage<Threads, Matrices, YColumns, HasB>(c, job);
  gpu::scratch_barrier();

  const bool owns_pivot = job.owns_row && i < N;
  const Real<T> own = owns_pivot ? rounding_error<Level>(w, i, i) : 0;
  const Real<T> pivot = owns_pivot ? unless_within(own, real_part(entry(w->r.at[i], i))) : 0;
  if (owns_pivot) set_pivot(&w->pivots, i, pivot);
  gpu::scratch_barrier();
  const bool lost = may_inherit(pivot, own) && inherits_too_much<Level>(w, i);
  gpu::scratch_barrier();
  if (lost) set_pivot(&w->pivots, i, 0);
  gpu::scratch_barrier();
  return job;
}

// x += row i of Q, or of conj(Q), times the first K rows of `rows`.
template <int Width, bool Conjugated, typename Block, typename T, int M, int N, int K>
INLINE void add_q_times(THREAD T* x, const SHARED Workspace<T, M, N, K>* w, int i,
                        const SHARED Block* rows) {
  ROLLED for (int pack = 0; pack < K / 4; ++pack) {
    const Pack<T, 4> q = w->q.at[i][pack];
    UNROLL for (int l = 0; l < 4; ++l) {
      add_row<Width>(x, Conjugated ? conjugate(q.at[l]) : q.at[l], rows->at[4 * pack + l]);
    }
  }
  UNROLL for (int l = K / 4 * 4; l < K; ++l) {
    const T q = entry(w->q.at[i], l);
    add_row<Width>(x, Conjugated ? conjugate(q) : q, rows->at[l]);
  }
}
