// The smoothing of ratios and log-likelihoods that riskfit/posterior/psis.py holds in arrays.
// Each function returns false if it ran out of memory.
#include "pareto.hpp"

// `largest` is rows × (length + 1), and `smoothed` rows × length.
extern "C" __attribute__((visibility("default"))) bool smooth_tails(std::int64_t rows, std::int64_t length,
                                                                    const double* largest, double* smoothed,
                                                                    double* k) try {
  riskfit::Tail tail(length);
  for (std::int64_t row = 0; row < rows; ++row) k[row] = tail.smooth(largest + row * (length + 1), smoothed + row * length);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}

// `log_likelihoods` is rows × draws, and `figures` rows × 3.
extern "C" __attribute__((visibility("default"))) bool leave_one_out(std::int64_t rows, std::int64_t draws,
                                                                     std::int64_t length, const double* log_likelihoods,
                                                                     double* figures) try {
  using namespace riskfit;
  LeaveOneOut scorer(draws, length);
  Batches values((draws + LANES - 1) / LANES);
  for (std::int64_t row = 0; row < rows; ++row, log_likelihoods += draws) {
    values.back() = log_likelihoods[0];
    std::copy_n(log_likelihoods, draws, lanes(values));
    scorer.score<true>(values, figures + 3 * row);
  }
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
