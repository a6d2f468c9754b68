// The whole QR of small matrices of one exact shape. A lane holds whole columns, so nothing is
// summed across lanes; a team is one row of lanes (tile.h), and owns one matrix.
//
// Each update also moves the rows up by one, at no cost, so the pivot is always in slot 0: the
// finished row of R goes straight to memory, and zeros come in from below. Forming Q moves them
// down again. As in householder.h, a stage is a loop over pivots compiled for the live slots.
//
// Each pivot column passes through the team's `Stash` packs of scratch, where it stays until Q is
// formed; the SIMD-group barriers around that free and deliver it. `Staging` scalars a team serve
// staging.h, or are 0 where rows are long enough to be accessed directly.
#include "context.h"
#include "reflect.h"
#include "reflector.h"
#include "staging.h"
#include "tile_io.h"

template <typename T, int Rows, int Columns, int StageLength, int Form, bool Positive>
struct Small {
  static CONSTEXPR int kRows = Rows, kColumns = Columns, kLength = StageLength;
  static CONSTEXPR int kPivots = smaller(Rows, Columns);
  static CONSTEXPR int kInner = Form == kComplete ? Rows : kPivots;  // Q's columns and R's rows
  static CONSTEXPR bool kFormsQ = Form == kReduced || Form == kComplete, kIsRaw = Form == kRaw;
  static CONSTEXPR bool kPositive = Positive;
  static CONSTEXPR int kWidth = 16 / sizeof(T), kHeader = divide_up(3, kWidth);
};

// In scratch, a header comes before each column: its head, its gain and, if asked for, its sign.
template <typename T>
struct alignas(sizeof(T) > 4 ? 16 : 8) Header {
  T head, gain;
};

template <typename S>
INLINE constexpr int packs_of_column(int height) {
  return S::kHeader + divide_up(height, S::kWidth);
}

// The reflector of a column in scratch whose tail's `squares` may be tiny, which `owner` rescales
// in place if so. Sets `diagonal` to the unscaled beta.
template <typename T>
INLINE Reflector<T> rescue(SHARED T* column, int height, bool owner, Real<T> squares,
                           THREAD Real<T>& diagonal) {
  using R = Real<T>;
  const T alpha = column[0];
  const int exponent = rescue_exponent(is_tiny(squares), alpha);
  R rescued = 0;
  ROLLED for (int i = 1; i < height; ++i) {
    const T entry = column[i];
    rescued = add_square(entry * power_of_two<R>(Format<sizeof(R)>::kRescue), rescued);
  }
  gpu::simd_barrier();
  ROLLED for (int i = 1; owner && exponent != 0 && i < height; ++i) {
    const T entry = column[i];
    column[i] = entry * power_of_two<R>(exponent);
  }
  gpu::simd_barrier();
  const Reflector<T> h = reflector_for(alpha * power_of_two<R>(exponent),
                                       exponent != 0 ? rescued : squares, rescued != 0);
  diagonal = h.beta * power_of_two<R>(-exponent);
  return h;
}

// Hands column j round through `box` as v, and finds its reflector and w = tail^H tile. At a
// `plain_end`, the last row of a real matrix, there is nothing to reflect or to rescue.
template <int Height, int Left, int Right, typename Tile, typename T>
INLINE Reflector<T> take_pivot(const THREAD Tile& tile, int j, bool plain_end, SHARED Pack<T>* box,
                               THREAD T (&v)[Tile::kRowSlots], THREAD T (&w)[Tile::kColumnSlots],
                               THREAD Real<T>& diagonal) {
  const bool owner = column_of(tile, Left) == j;
  UNROLL for (int i = 0; i < Height; ++i) v[i] = tile.at[i][Left];
  if (owner) post<0, Height, 1>(box, v);
  gpu::simd_barrier();
  collect<0, Height, 1>(box, v);
  dot_products<1, Height, 0, Left, Right>(tile, v, w);
  const Real<T> squares = from_column(tile, j, real_part(w[Left]));
  Reflector<T> h = reflector_for(v[0], squares, !plain_end);
  diagonal = h.beta;
  if (!plain_end && gpu::any(is_tiny(squares))) {
    h = rescue(reinterpret_cast<SHARED T*>(box), Height, owner, squares, diagonal);
    collect<0, Height, 1>(box, v);
    dot_products<1, Height, 0, Left, Right>(tile, v, w);
  }
  return h;
}

// Takes pivots from `First` on. `row` is the lane's first entry in that row of R, or of geqrf's
// result. In mode raw alone, `own` gets the reflectors of the lane's columns.
template <typename S, int First, typename Tile, typename T, typename Pointer>
INLINE void factor(THREAD Tile& tile, SHARED Pack<T>* stash, Pointer row, bool writes,
                   const THREAD Real<T> (&undo)[Tile::kColumnSlots],
                   THREAD Reflector<T> (&own)[Tile::kColumnSlots]) {
  constexpr int kHeight = S::kRows - First, kEnd = smaller(First + S::kLength, S::kPivots);
  constexpr int kLanes = Tile::kColumnThreads, kLeft = First / kLanes;
  constexpr int kSlots = divide_up(S::kColumns, kLanes);
  constexpr int kRowStride = S::kIsRaw ? 1 : S::kColumns, kColumnStride = S::kIsRaw ? S::kRows : 1;
  const int column = column_of(tile, kLeft);
  ROLLED for (int j = First; j < kEnd; ++j) {
    T v[Tile::kRowSlots], w[Tile::kColumnSlots];
    Real<T> diagonal;
    if (!S::kFormsQ) gpu::simd_barrier();
    const bool plain_end = sizeof(T) == sizeof(Real<T>) && kEnd == S::kRows && j == kEnd - 1;
    const Reflector<T> h =
        take_pivot<kHeight, kLeft, kSlots>(tile, j, plain_end, stash + S::kHeader, v, w, diagonal);
    if (S::kFormsQ && column == j) {
      *reinterpret_cast<SHARED Header<T>*>(stash) = Header<T>{h.head, h.gain};
      if (S::kPositive) reinterpret_cast<SHARED T*>(stash)[2] = scalar<T>(sign_of(h));
    }

    UNROLL for (int c = 0; c < kSlots; ++c) {
      T entry = scalar<T>(0);
      if (c >= kLeft) {
        w[c] = multiply_add(conjugate(h.head), tile.at[0][c], w[c]) * conjugate(h.gain);
        entry = multiply_add(h.head, -w[c], tile.at[0][c]);
        if (c == kLeft && column <= j) entry = scalar<T>(column == j ? diagonal : 0);
        entry = entry * (S::kPositive ? undo[c] * sign_of(h) : undo[c]);
      }
      const int index = column_of(tile, c);
      if (writes & (index < S::kColumns) & (!S::kIsRaw || index >= j))
        row[c * kLanes * kColumnStride] = entry;
    }
    UNROLL for (int i = 1; i <= kHeight; ++i) {
      UNROLL for (int c = kLeft; c < kSlots; ++c) {
        tile.at[i - 1][c] = i < kHeight ? multiply_add(v[i], -w[c], tile.at[i][c]) : scalar<T>(0);
      }
    }
    if constexpr (S::kIsRaw) {
      const T normalizer = normalizer_of(h);
      const Pointer pivot = row + (j - tile.column_thread) * kColumnStride;
      const SHARED T* tail = reinterpret_cast<const SHARED T*>(stash + S::kHeader);
      UNROLL for (int first = 1; first < kHeight; first += kLanes) {
        const int i = first + tile.column_thread;
        if (writes & (j + i < S::kRows)) {
          const T entry = tail[i];
          pivot[i] = entry * normalizer;
        }
      }
      if (column == j) own[kLeft] = h;
    }
    row += kRowStride;
    if (S::kFormsQ) stash += packs_of_column<S>(kHeight);
  }
  if constexpr (kEnd < S::kPivots) factor<S, kEnd>(tile, stash, row, writes, undo, own);
}

// Applies the reflectors from the last back to `First`, which is at `stash`.
template <typename S, int First, typename Tile, typename T>
INLINE void form_q(THREAD Tile& tile, const SHARED Pack<T>* stash) {
  constexpr int kHeight = S::kRows - First, kEnd = smaller(First + S::kLength, S::kPivots);
  constexpr int kLeft = First / Tile::kColumnThreads, kPacks = packs_of_column<S>(kHeight);
  constexpr int kSlots = divide_up(S::kInner, Tile::kColumnThreads);
  stash += (kEnd - First) * kPacks;
  if constexpr (kEnd < S::kPivots) form_q<S, kEnd>(tile, stash);
  ROLLED for (int j = kEnd - 1; j >= First; --j) {
    stash -= kPacks;
    const Header<T> h = *reinterpret_cast<const SHARED Header<T>*>(stash);
    T v[Tile::kRowSlots], w[Tile::kColumnSlots];
    collect<0, kHeight, 1>(stash + S::kHeader, v);
    dot_products<0, kHeight - 1, 1, kLeft, kSlots>(tile, v, w);
    // Row j comes in at the top as the identity's.
    T top = scalar<T>(1);
    if (S::kPositive) top = reinterpret_cast<const SHARED T*>(stash)[2];
    if (column_of(tile, kLeft) != j) top = scalar<T>(0);
    w[kLeft] = multiply_add(conjugate(h.head), top, w[kLeft]);
    UNROLL for (int c = kLeft; c < kSlots; ++c) w[c] = w[c] * h.gain;
    UNROLL for (int i = kHeight - 1; i > 0; --i) {
      UNROLL for (int c = kLeft; c < kSlots; ++c) {
        tile.at[i][c] = multiply_add(v[i], -w[c], tile.at[i - 1][c]);
      }
    }
    UNROLL for (int c = kLeft; c < kSlots; ++c) {
      tile.at[0][c] = c == kLeft ? multiply_add(h.head, -w[c], top) : h.head * -w[c];
    }
  }
}

template <typename Tile, int Threads, int Staging, int Stash, int Rows, int Columns,
          int StageLength, int Form, bool Positive, typename T>
INLINE void small(CONSTANT Params& p, Context<T> c) {
  using S = Small<T, Rows, Columns, StageLength, Form, Positive>;
  constexpr int kLanes = Tile::kThreads, kTeams = Threads / kLanes, kNeighbours = 32 / kLanes;
  constexpr int kSlots = divide_up(Columns, kLanes), kInnerSlots = divide_up(S::kInner, kLanes);
  constexpr int kASize = Rows * Columns, kQSize = Rows * S::kInner;
  constexpr int kRSize = S::kIsRaw ? kASize : S::kInner * Columns;
  constexpr bool kStaged = Staging > 0;
  using ARun = Run<T, kLanes, kASize>;
  using RRun = Run<T, kLanes, kRSize>;
  using QRun = Run<T, kLanes, kQSize>;

  const int team = unsigned(c.index) / kLanes, lane = c.index & 31;
  const Assignment<T> job = assignment_of<kLanes, Threads, Staging>(p, c);
  const bool writes = kStaged || job.position < job.count;
  SHARED Pack<T>* stash =
      reinterpret_cast<SHARED Pack<T>*>(c.scratch + kTeams * Staging) + team * Stash;

  // A thread has few loads in flight, so it helps if they find the cache `count` matrices ahead.
  if (p.count > 0 && job.first + p.count + kNeighbours <= p.batch) {
    constexpr int kLine = 128 / sizeof(T);
    UNROLL for (int e = 0; e < kNeighbours * kASize; e += 32 * kLine) {
      if (e + lane * kLine < kNeighbours * kASize)
        gpu::prefetch(c.input0 + ((job.first + p.count) * kASize + e + lane * kLine));
    }
  }

  Tile tile;
  join_team(tile, c.index, c.scratch);
  if (kStaged) stage_in<ARun>(job.stage, c.input0 + job.first * kASize, job.count, lane);
  load<kSlots>(tile, dense<true>(own_matrix<ARun, kStaged>(job, c.input0), Rows, Columns));
  Real<T> undo[Tile::kColumnSlots];
  scale_columns<kSlots>(tile, undo);

  DEVICE T* results = S::kIsRaw ? c.output0 : c.output1;
  const auto r = own_matrix<RRun, kStaged>(job, results);
  Reflector<T> own[Tile::kColumnSlots] = {};
  gpu::simd_barrier();  // A has left the stage
  factor<S, 0>(tile, stash, r + tile.column_thread * (S::kIsRaw ? Rows : 1), writes, undo, own);
  if constexpr (!S::kIsRaw) {
    for (int e = S::kPivots * Columns + tile.column_thread; writes && e < kRSize; e += kLanes) {
      r[e] = scalar<T>(0);
    }
  }
  if (kStaged) stage_out<RRun>(job.stage, results + job.first * kRSize, job.count, lane);

  if constexpr (S::kIsRaw) {
    using TauRun = Run<T, kLanes, S::kPivots>;
    const auto taus = own_matrix<TauRun, kStaged>(job, c.output1);
    UNROLL for (int s = 0; s < divide_up(S::kPivots, kLanes); ++s) {
      if (writes & (column_of(tile, s) < S::kPivots)) taus[column_of(tile, s)] = tau_of(own[s]);
    }
    if (kStaged) stage_out<TauRun>(job.stage, c.output1 + job.first * S::kPivots, job.count, lane);
  }
  if constexpr (S::kFormsQ) {
    UNROLL for (int i = 0; i < Rows; ++i) {
      UNROLL for (int s = 0; s < kInnerSlots; ++s) {
        const bool on_diagonal = S::kPivots + i < S::kInner && (S::kPivots + i) / kLanes == s &&
                                 column_of(tile, s) == S::kPivots + i;
        tile.at[i][s] = scalar<T>(on_diagonal ? 1 : 0);
      }
    }
    gpu::simd_barrier();  // the last header is written
    form_q<S, 0>(tile, stash);
    if (writes) {
      store<Rows, kInnerSlots, false>(
          tile, dense<true>(own_matrix<QRun, kStaged>(job, c.output0), Rows, S::kInner));
    }
    if (kStaged) stage_out<QRun>(job.stage, c.output0 + job.first * kQSize, job.count, lane);
  }
}
