// The equal rows of some columns and sparse matrices, for riskfit/model/matrices.py.
#include "distinct.hpp"

#include "batch.hpp"

namespace riskfit {
namespace {

struct Keys {
  std::int64_t rows, columns, matrices;
  const double* const* column;
  const Rows* matrix;
  std::int64_t *position, *first, *count;
};

}  // namespace
}  // namespace riskfit

// Returns false if it ran out of memory.
extern "C" __attribute__((visibility("default"))) bool equal_rows(const riskfit::Keys* given) try {
  using namespace riskfit;
  const Keys keys = *given;
  std::vector<std::uint64_t> hash(keys.rows);
  for (const Rows* matrix = keys.matrix; matrix < keys.matrix + keys.matrices; ++matrix)
    for (std::int64_t row = 0; row < keys.rows; ++row) {
      std::uint64_t total = hash[row];
      for (std::int64_t at = matrix->start[row]; at < matrix->start[row + 1]; ++at)
        total += cell_hash(matrix->column[at], matrix->value[at]);
      hash[row] = mixed(total);
    }
  for (std::int64_t k = 0; k < keys.columns; ++k)
    for (std::int64_t row = 0; row < keys.rows; ++row) hash[row] = hashed(hash[row], keys.column[k][row]);
  const auto first = distinct(hash.data(), keys.rows, keys.position);
  *keys.count = std::copy(first.begin(), first.end(), keys.first) - keys.first;
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
