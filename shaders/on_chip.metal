// The whole QR of matrices that fit a team's registers: A is read once, Q and R are written once.
//
// A team (tile.h) owns one matrix and `TeamScratch` scalars of scratch. If `Staged`, a SIMD-group
// moves its teams' matrices, which are adjacent in memory, as one run through their scratch, so
// that tiny rows still make full transactions; the barriers there separate copying from use.
//
// Matrices are at most Rows x Columns, and exactly that if `Exact`, which `Staged` requires.
#include "context.h"
#include "householder.h"
#include "tile_io.h"

// Where a SIMD-group's matrices of `Size` scalars lie in its scratch.
template <typename Tile, int Size>
struct Run {
  using T = typename Tile::Scalar;
  static CONSTEXPR int kMatrices = 32 / Tile::kThreads;
  static CONSTEXPR int kWidth = Size * sizeof(T) % 16 == 0 ? 16 / sizeof(T) : 1;
  using Piece = Pack<T, kWidth>;
  static CONSTEXPR int kPieces = Size / kWidth;  // of a matrix
  static CONSTEXPR int kRounds = divide_up(kMatrices * kPieces, 32);
  // An odd multiple of what a team reads at once, so that teams use different banks.
  static CONSTEXPR int kUnit = larger(Tile::kColumnThreads, kWidth);
  static CONSTEXPR int kPitch = (divide_up(Size, kUnit) | 1) * kUnit;
};

template <typename R>
INLINE unsigned staged_piece(unsigned piece) {
  return piece + piece / R::kPieces * (R::kPitch / R::kWidth - R::kPieces);
}

// Which matrices a thread works on.
template <typename T>
struct Assignment {
  long matrix;   // its team's, perhaps past the batch
  bool real;     // whether that is in the batch
  int position;  // of its team in its SIMD-group
  int present;   // how many of the SIMD-group's matrices are in the batch
  SHARED T* stage;
};

template <int Size, int Slots, bool Staged, typename Tile, typename T>
INLINE void read_matrix(THREAD Tile& tile, Assignment<T> job, const DEVICE T* batch, int rows,
                        int columns) {
  if constexpr (Staged) {
    using R = Run<Tile, Size>;
    using Piece = typename R::Piece;
    const DEVICE Piece* run =
        reinterpret_cast<const DEVICE Piece*>(batch + (job.matrix - job.position) * Size);
    const int lane = tile.index & 31;
    Piece pieces[R::kRounds] = {};
    UNROLL for (int e = 0; e < R::kRounds; ++e) {
      if (e * 32 + lane < job.present * R::kPieces) pieces[e] = run[e * 32 + lane];
    }
    UNROLL for (int e = 0; e < R::kRounds; ++e) {
      if (e * 32 + lane < R::kMatrices * R::kPieces) {
        reinterpret_cast<SHARED Piece*>(job.stage)[staged_piece<R>(e * 32 + lane)] = pieces[e];
      }
    }
    gpu::simd_barrier();
    load<Slots>(
        tile, View<SHARED T*>{job.stage + job.position * R::kPitch, true, columns, rows, columns});
    gpu::simd_barrier();
  } else {
    const long matrix = job.real ? job.matrix : 0;
    load<Slots>(
        tile, View<const DEVICE T*>{batch + matrix * rows * columns, true, columns, rows, columns});
  }
}

// Writes the tile's leading `rows` x `columns`, at most Rows x Columns.
template <int Rows, int Columns, bool Upper, bool Transposed, bool Staged, typename Tile,
          typename T>
INLINE void write_matrix(const THREAD Tile& tile, Assignment<T> job, DEVICE T* batch, int rows,
                         int columns) {
  constexpr int kRowSlots = divide_up(Rows, Tile::kRowThreads);
  constexpr int kSlots = divide_up(Columns, Tile::kColumnThreads);
  const int pitch = Transposed ? rows : columns;
  if constexpr (Staged) {
    using R = Run<Tile, Rows * Columns>;
    using Piece = typename R::Piece;
    DEVICE Piece* run =
        reinterpret_cast<DEVICE Piece*>(batch + (job.matrix - job.position) * (Rows * Columns));
    gpu::simd_barrier();
    store<kRowSlots, kSlots, Upper>(tile, View<SHARED T*>{job.stage + job.position * R::kPitch,
                                                          !Transposed, pitch, rows, columns});
    gpu::simd_barrier();
    UNROLL for (int e = 0; e < R::kRounds; ++e) {
      const int piece = e * 32 + (tile.index & 31);
      if (piece < job.present * R::kPieces) {
        run[piece] = reinterpret_cast<SHARED Piece*>(job.stage)[staged_piece<R>(piece)];
      }
    }
  } else if (Tile::kThreads > 32 || job.real) {
    store<kRowSlots, kSlots, Upper>(tile, View<DEVICE T*>{batch + job.matrix * rows * columns,
                                                          !Transposed, pitch, rows, columns});
  }
}

template <typename Tile, int Threads, int TeamScratch, int Rows, int Columns, int StageLength,
          int Form, bool Positive, bool Exact, bool Staged, typename T>
INLINE void on_chip(CONSTANT Params& p, Context<T> c) {
  constexpr int kPivots = smaller(Rows, Columns), kInner = Form == kComplete ? Rows : kPivots;
  constexpr int kSlots = divide_up(Columns, Tile::kColumnThreads);
  constexpr int kTeams = Threads / Tile::kThreads, kNeighbours = larger(32 / Tile::kThreads, 1);
  const int m = Exact ? Rows : p.rows, n = Exact ? Columns : p.columns;
  const int k = smaller(m, n), inner = Form == kComplete ? m : k;

  const int team = kTeams == 1 ? 0 : unsigned(c.index) / Tile::kThreads;
  Assignment<T> job;
  job.matrix = c.group * kTeams + team;
  job.real = kTeams == 1 || job.matrix < p.batch;
  job.position = team & (kNeighbours - 1);
  const long remaining = p.batch - (job.matrix - job.position);
  job.present = remaining < kNeighbours ? static_cast<int>(remaining) : kNeighbours;
  job.stage = c.scratch + (team - job.position) * TeamScratch;

  Tile tile;
  join_team(tile, c.index, c.scratch + team * TeamScratch);
  read_matrix<Rows * Columns, kSlots, Staged>(tile, job, c.input0, m, n);
  Real<T> undo[Tile::kColumnSlots];
  scale_columns<kSlots>(tile, undo);
  Reflector<T> kept[Tile::kColumnSlots] = {};
  factor<0, StageLength, kPivots, kSlots, Positive>(tile, k, kept);
  UNROLL for (int i = 0; i < Tile::kRowSlots; ++i) {
    UNROLL for (int s = 0; s < kSlots; ++s) {
      if (is_upper(tile, i, s)) tile.at[i][s] = tile.at[i][s] * undo[s];
    }
  }

  if constexpr (Form == kRaw) {
    write_matrix<Rows, Columns, false, true, Staged>(tile, job, c.output0, m, n);
    if (job.real) store_taus(tile, c.output1 + job.matrix * k, k, kept);
  } else {
    write_matrix<kInner, Columns, true, false, Staged>(tile, job, c.output1, inner, n);
  }
  if constexpr (Form == kReduced || Form == kComplete) {
    constexpr int kInnerSlots = divide_up(kInner, Tile::kColumnThreads);
    clear_triangle<kInnerSlots>(tile);
    form_q<0, StageLength, kPivots, kInnerSlots, Positive>(tile, k, kept);
    write_matrix<Rows, kInner, false, false, Staged>(tile, job, c.output0, m, inner);
  }
}
