// The product X' W X of a sparse design and its cells' curvatures. riskfit/engine/curvature.py calls it.
#include "batch.hpp"

// `design` has a row for each channel of each cell, channel after channel, and `transposed` is its transpose. `weights`
// is channels × channels × cells. The last three get the product by rows, without its zeros. Returns false if it ran out
// of memory.
extern "C" __attribute__((visibility("default"))) bool weighted_products(
    std::int64_t size, std::int64_t channels, std::int64_t cells, const riskfit::Rows* design,
    const riskfit::Rows* transposed, const double* weights, std::int64_t* start, std::int64_t* column,
    double* value) try {
  // Keeps the product positive definite after rounding.
  constexpr double RIDGE = 1e-12;
  std::vector<double> totals(size);
  std::vector<std::int64_t> last_met(size, -1);
  start[0] = 0;
  for (std::int64_t row = 0; row < size; ++row) {
    std::int64_t met = start[row], own = 0;
    for (std::int64_t entry = transposed->start[row]; entry < transposed->start[row + 1]; ++entry) {
      while (transposed->column[entry] >= (own + 1) * cells) ++own;
      for (std::int64_t other = 0, cell = transposed->column[entry] - own * cells; other < channels; ++other) {
        const std::int64_t partner = other * cells + cell;
        const double factor = transposed->value[entry] * weights[own * channels * cells + partner];
        if (factor == 0) continue;
        for (std::int64_t at = design->start[partner], end = design->start[partner + 1]; at < end; ++at) {
          const std::int64_t place = design->column[at];
          if (last_met[place] != row) last_met[place] = row, column[met++] = place;
          totals[place] += factor * design->value[at];
        }
      }
    }
    totals[row] *= 1 + RIDGE;
    std::sort(column + start[row], column + met);
    std::int64_t& end = start[row + 1] = start[row];
    for (std::int64_t at = start[row]; at < met; ++at)
      if (double& total = totals[column[at]]; total != 0) column[end] = column[at], value[end++] = total, total = 0;
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
