// The one measure of rounding that the derivative and lstsq judge a matrix's rank by.
#pragma once

#include <cstdint>

namespace metalqr {

// How many eps of its terms a quantity in a QR factorization may be and still be rounding alone:
// 8 + sqrt(rows) / 2, which stops growing at 4096 rows, as the backends' errors do.
static constexpr int rounding_level(int64_t rows) {
  int half_root = 0;
  while (half_root < 32 && 4 * half_root * half_root < rows) ++half_root;
  return 8 + half_root;
}

}  // namespace metalqr
