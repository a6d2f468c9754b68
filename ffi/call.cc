#include "ffi/call.h"

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <string>

namespace metalqr {
namespace {

namespace ffi = xla::ffi;

[[noreturn, gnu::noinline]] void refuse(const char* what) {
  throw std::invalid_argument(std::string("jax_metalqr: ") + what);
}

void require(bool holds, const char* what) {
  if (!holds) refuse(what);
}

template <typename T>
T attribute(const ffi::Dictionary& attributes, const char* name) {
  const auto value = attributes.get<T>(name);
  if (value.has_error()) {
    throw std::invalid_argument(std::string("jax_metalqr: attribute '") + name +
                                "' is missing or has the wrong type");
  }
  return *value;
}

Dtype dtype_of(const ffi::AnyBuffer& buffer) {
  constexpr std::array kTypes = {ffi::F32, ffi::F64, ffi::C64, ffi::C128};
  const auto found = std::find(kTypes.begin(), kTypes.end(), buffer.element_type());
  require(found != kTypes.end(), "the dtype must be float32, float64, complex64 or complex128");
  return static_cast<Dtype>(found - kTypes.begin());
}

// Checks buffers against the batch axes of the first operand, and enters them in a Batch.
class Binder {
 public:
  Binder(const ffi::AnyBuffer& first, Call& call) : first_(first), call_(call) {
    require(first.dimensions().size() >= 2, "the first operand needs at least two dimensions");
    axes_ = first.dimensions().size() - 2;
    call.problem.dtype = dtype_of(first);
    call.batch.count = 1;
    for (size_t i = 0; i < axes_; ++i) call.batch.count *= first.dimensions()[i];
  }

  // The size of the axis that is `axis` after the batch axes.
  int64_t size(const ffi::AnyBuffer& buffer, size_t axis) const {
    require(buffer.dimensions().size() > axes_ + axis, "a buffer has too few dimensions");
    return buffer.dimensions()[axes_ + axis];
  }

  // The problem must be complete by now.
  void bind(Slot slot, const ffi::AnyBuffer& buffer) const {
    const bool workspace = slot == kWorkspace;
    const auto type = workspace ? ffi::U8 : first_.element_type();
    require(buffer.element_type() == type, "a buffer has the wrong dtype");
    const BufferShape shape = workspace ? BufferShape(size(buffer, 0)) : call_.problem.shape(slot);
    const std::equal_to<> equal;  // without it, each comparison is a call of memcmp
    const auto actual = buffer.dimensions();
    const auto sizes = shape.sizes.begin();
    require(actual.size() == axes_ + shape.rank &&
                std::equal(actual.begin(), actual.begin() + axes_, first_.dimensions().begin(),
                           equal) &&
                std::equal(sizes, sizes + shape.rank, actual.begin() + axes_, equal),
            "a buffer's shape does not fit the first operand and the attributes");
    const int64_t bytes = ffi::ByteWidth(type) * shape.elements();
    call_.batch.buffers[slot] = {static_cast<char*>(buffer.untyped_data()), bytes};
  }

 private:
  ffi::AnyBuffer first_;
  Call& call_;
  size_t axes_;
};

}  // namespace

// Flattened, because this is a quarter of the time of a small QR inside a loop.
[[gnu::flatten]] Call read_call(Operation operation, const ffi::RemainingArgs& operands,
                                const ffi::RemainingRets& results,
                                const ffi::Dictionary& attributes) {
  const bool factor = operation == Operation::kFactor, tangents = operation == Operation::kTangents;
  const bool pullback = operation == Operation::kPullback;
  const bool reflects = operation == Operation::kApply || operation == Operation::kPseudoInverse;
  const size_t inputs = factor ? 1 : tangents ? 4 : reflects || pullback ? 3 : 2;
  const size_t cotangents = !pullback ? 0 : operands.size() > inputs + 1 ? 2 : 1;
  const size_t outputs = factor || tangents ? 2 : 1;
  require(operands.size() == inputs + cotangents && results.size() == outputs + 1,
          "wrong number of operands or results");
  const auto operand = [&](size_t i) { return operands.get<ffi::AnyBuffer>(i).value(); };
  const auto result = [&](size_t i) { return *results.get<ffi::AnyBuffer>(i).value(); };

  Call call;
  call.plan = attribute<std::string_view>(attributes, "plan");
  Problem& p = call.problem;
  const Binder binder(operand(0), call);
  const ffi::AnyBuffer matrix = operand(pullback ? 0 : inputs - 1);
  const int64_t m = p.rows = reflects ? binder.size(operand(0), 1) : binder.size(matrix, 0);
  const int64_t n = p.columns = binder.size(matrix, 1);
  require(std::min(m, n) > 0 && std::max(m, n) <= kLongestSide,
          "a matrix needs from 1 to 2^30 rows and columns");
  p.operation = operation;
  if (factor) {
    p.mode = mode_named(attribute<std::string_view>(attributes, "mode"));
    p.positive = attribute<bool>(attributes, "positive");
    require(!(p.positive && p.mode == kRaw), "positive does not go with mode raw");
  } else if (pullback) {
    p.mode = cotangents == 2 ? kReduced : kTriangle;
  } else if (tangents) {
    p.mode = binder.size(result(0), 0) > 0 ? kReduced : kTriangle;
  } else {
    p.adjoint = attribute<bool>(attributes, "adjoint");
  }
  if (reflects) {
    p.reflectors = binder.size(operand(0), 0);
    require(0 < p.reflectors && p.reflectors <= m, "there must be from 1 to `rows` reflectors");
  }

  for (size_t i = 0; i < inputs; ++i) binder.bind(static_cast<Slot>(kInput0 + i), operand(i));
  if (cotangents == 2) binder.bind(kInput3, operand(inputs));
  if (pullback) binder.bind(kInput4, operand(operands.size() - 1));
  binder.bind(kOutput0, result(0));
  if (outputs == 2) binder.bind(kOutput1, result(1));
  binder.bind(kWorkspace, result(results.size() - 1));
  return call;
}

ffi::Error current_error() {
  const auto error = [](ffi::ErrorCode code, const std::string& text) {
    const std::string prefix = "jax_metalqr: ";
    return ffi::Error(code, text.rfind(prefix, 0) == 0 ? text : prefix + text);
  };
  try {
    throw;
  } catch (const std::invalid_argument& cause) {
    return error(ffi::ErrorCode::kInvalidArgument, cause.what());
  } catch (const std::bad_alloc&) {
    return error(ffi::ErrorCode::kResourceExhausted, "out of memory");
  } catch (const std::exception& cause) {
    return error(ffi::ErrorCode::kInternal, cause.what());
  }
}

}  // namespace metalqr
