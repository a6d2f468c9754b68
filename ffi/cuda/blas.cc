#include "ffi/cuda/blas.h"

#include <algorithm>
#include <climits>
#include <optional>
#include <utility>

namespace metalqr::cuda {
namespace {

enum Transposition : int { kPlain = 0, kTransposed = 1, kAdjoint = 2 };  // cublasOperation_t
constexpr int kDefaultAlgorithm = -1;
// Unlike CUBLAS_COMPUTE_32F, the pedantic type cannot be turned into TF32 by the environment.
constexpr int kCompute32Pedantic = 69, kCompute64 = 70;
constexpr int kDataTypes[] = {0, 1, 4, 5};  // the cudaDataType of each Dtype
constexpr int64_t kLargestBatch = 65535;    // of one call: the depth of a grid

// cuBLAS adds a sum's terms in one chain, whose error grows with its length. So it gets at most
// this many at a time, as a CPU's BLAS takes them.
constexpr int kLongestChain = 256;

// An operand as cuBLAS sees it: an operation on a column-major matrix.
struct Operand {
  Place place;
  Transposition operation;
  int pitch;
  int64_t term_stride, leaf_stride;
};

// c (-)= a b, where c is m x n.
struct Gemm {
  Operand a, b, c;
  int m, n;
};

// The operand, or its transpose if `flip`. A pitch must span a column even if there is only one.
std::optional<Operand> operand(const Place& place, int64_t rows, int64_t columns,
                               int64_t term_stride, int64_t leaf_stride, bool flip,
                               bool conjugated = false) {
  for (const bool by_rows : {false, true}) {
    const int64_t step = by_rows ? place.column_stride : place.row_stride;
    const int64_t pitch = by_rows ? place.row_stride : place.column_stride;
    if (step != 1 || pitch < (by_rows ? columns : rows) || pitch > INT_MAX) continue;
    if (by_rows == flip && conjugated) continue;  // cuBLAS conjugates only as it transposes
    const Transposition operation = by_rows == flip ? kPlain : conjugated ? kAdjoint : kTransposed;
    return Operand{place, operation, static_cast<int>(pitch), term_stride, leaf_stride};
  }
  return {};
}

std::optional<Gemm> as_gemm(const Params& p) {
  // A product with a vector is a reduction, for which cuBLAS may want a workspace.
  if (p.rows == 1 || p.columns == 1) return {};
  const bool flip = p.target.row_stride != 1;  // a row-major A B is a column-major B^T A^T
  const int64_t a_step = p.reflectors.column_stride, b_step = p.source.row_stride;
  const auto a =
      operand(p.reflectors, p.rows, p.count, a_step, p.leaf_size * a_step, flip, p.adjoint);
  const auto b = operand(p.source, p.count, p.columns, b_step, p.leaf_size * b_step, flip);
  const auto c = operand(p.target, p.rows, p.columns, 0, int64_t{p.rows} * p.columns, flip);
  if (!a || !b || !c || c->operation != kPlain) return {};
  return flip ? Gemm{*b, *a, *c, p.columns, p.rows} : Gemm{*a, *b, *c, p.rows, p.columns};
}

// Points to -1, 0 or 1, as a real number and as a complex one.
template <typename Real>
const void* constant(int value) {
  alignas(16) static constexpr Real kValues[][2] = {{-1, 0}, {0, 0}, {1, 0}};
  return kValues[value + 1];
}

}  // namespace

bool Blas::takes(const Params& product) { return as_gemm(product).has_value(); }

Blas::Blas(Library cublas) : cublas_(cublas) {
  check("cublasCreate", create_(&handle_));
  driver().create_stream(&recorder_, kNonBlockingStream);
}

void Blas::check(const char* function, int status) const {
  if (status == 0) return;
  throw std::runtime_error(std::string(function) + " failed with cuBLAS status " +
                           std::to_string(status) + ": " + status_text_(status));
}

void Blas::multiply(const Dispatch& product, int64_t batch,
                    const std::array<char*, kSlots>& buffers, Stream stream) {
  const Params& p = product.params;
  const Gemm g = as_gemm(p).value();
  const Dtype dtype = product.kernel.dtype;
  const int type = kDataTypes[static_cast<int>(dtype)];
  const bool single = dtype == Dtype::kFloat32 || dtype == Dtype::kComplex64;
  const auto number = single ? constant<float> : constant<double>;

  const RelaxedCapture relaxed;  // cuBLAS loads a kernel at its first use
  const std::lock_guard lock(handle_mutex_);
  check("cublasSetStream", set_stream_(handle_, stream));
  // With no workspace, cuBLAS allocates nothing, streams share nothing, and results repeat.
  // Setting the stream has just restored the default one.
  check("cublasSetWorkspace", set_workspace_(handle_, nullptr, 0));

  // So many `terms`, from `term` on, of leaves [first, last) of every matrix. A call takes leaves
  // or matrices, whichever are more.
  const auto run = [&](int64_t first, int64_t last, int term, int terms) {
    const bool by_leaves = last - first > batch;
    const int64_t calls = std::min(batch, last - first), length = std::max(batch, last - first);
    const auto stride = [&](const Operand& x) {
      return by_leaves ? x.leaf_stride : x.place.matrix_stride;
    };
    for (int64_t call = 0; call < calls; ++call) {
      for (int64_t done = 0; done < length; done += kLargestBatch) {
        const int64_t matrix = by_leaves ? call : done, leaf = first + (by_leaves ? done : call);
        const auto start = [&](const Operand& x) {
          const int64_t at = x.place.offset + matrix * x.place.matrix_stride +
                             leaf * x.leaf_stride + term * x.term_stride;
          return buffers[x.place.slot] + at * info(dtype).bytes;
        };
        check("cublasGemmStridedBatchedEx",
              gemm_(handle_, g.a.operation, g.b.operation, g.m, g.n, terms,
                    number(p.subtract ? -1 : 1), start(g.a), type, g.a.pitch, stride(g.a),
                    start(g.b), type, g.b.pitch, stride(g.b),
                    number(p.subtract || term > 0 ? 1 : 0), start(g.c), type, g.c.pitch,
                    stride(g.c), static_cast<int>(std::min(length - done, kLargestBatch)),
                    single ? kCompute32Pedantic : kCompute64, kDefaultAlgorithm));
      }
    }
  };
  const int whole = p.count / p.leaf_size, rest = p.count % p.leaf_size;
  for (int term = 0; term < p.leaf_size; term += kLongestChain) {
    const int terms = std::min(p.leaf_size - term, kLongestChain);
    // The last, shorter leaf joins the others while it has as many terms left.
    const int full = whole + (rest >= term + terms);
    run(0, full, term, terms);
    if (rest > term) run(full, p.leaves, term, rest - term);
  }
}

Graph Blas::record(const std::function<void(Stream)>& enqueue) {
  const std::lock_guard lock(recorder_mutex_);
  Graph graph = nullptr;
  driver().begin_capture(recorder_, kRelaxedCapture);
  try {
    enqueue(recorder_);
  } catch (...) {
    if (driver().end_capture.unchecked(recorder_, &graph) == 0) {
      driver().destroy_graph.unchecked(graph);
    }
    throw;
  }
  driver().end_capture(recorder_, &graph);
  return graph;
}

}  // namespace metalqr::cuda
