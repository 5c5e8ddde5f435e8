// Smooths the tail of each row's importance ratios by a generalised Pareto. riskfit/posterior/psis.py calls it.
#include <algorithm>
#include <cmath>

#include "batch.hpp"

namespace riskfit {
namespace {

// Log ratios closer than this differ by rounding alone.
constexpr double FLAT = 1e-9;
// One logarithm serves this many factors. They come from all parts of the sorted tail, so few can lie near zero.
constexpr int FACTORS = 8;

class Tail {
 public:
  explicit Tail(int length)
      : length_(length), points_(30 + int(std::sqrt(length))), logarithms_((length + FACTORS - 1) / FACTORS) {
    std::vector<double> steps(points_), log_survival(length);
    for (int at = 0; at < points_; ++at) steps[at] = 1 - std::sqrt(points_ / (at + 0.5));
    for (int at = 0; at < length; ++at) log_survival[at] = std::log1p(-(at + 0.5) / length);
    thetas_ = profile_ = steps_ = batched(steps);
    log_survival_ = batched(log_survival);
    work_ = batched(std::vector<double>(length + FACTORS));
  }

  // Takes the cutoff and then the tail's log ratios, rising to zero. Gives k, and leaves them where it is not finite.
  double smooth(const double* largest, double* smoothed) {
    std::copy_n(largest + 1, length_, smoothed);
    if (largest[0] > -FLAT) return NAN;
    if (length_ < 2) return INFINITY;
    const double cutoff = std::exp(largest[0]);
    std::copy_n(largest + 1, length_, lanes(work_));
    for (Batch& batch : work_) batch = if_less(batch, -708.0, 0.0, exp(batch)) - cutoff;
    std::fill(lanes(work_) + length_, lanes(work_) + work_.size() * LANES, 0);
    const double theta = best_theta();
    Vector total{};
    for (const Batch& excess : work_) total += fold(log_of_one_plus(-theta * excess));
    const double shape = sum(total) / length_, scale = -shape / theta;
    // The paper's weak prior: ten more observations with a shape of one half.
    const double k = (length_ * shape + 5) / (length_ + 10);
    if (!(std::isfinite(k) && scale > 0)) return INFINITY;
    for (size_t at = 0; at < log_survival_.size(); ++at)
      work_[at] = log(min(cutoff + scale / k * expm1(-k * log_survival_[at]), 1.0));
    std::copy_n(lanes(work_), length_, smoothed);
    return k;
  }

 private:
  int length_, points_, logarithms_;
  Batches steps_, thetas_, profile_, log_survival_, work_;

  static Batch log_of_one_plus(const Batch& x) { return if_less(x, -0.25, log(1.0 + x), log1p(x)); }

  // The posterior mean of Zhang and Stephens (2009), from the excesses in `work_`.
  double best_theta() {
    const double *excess = lanes(work_), quartile = excess[int(length_ / 4.0 + 0.5) - 1];
    for (size_t batch = 0; batch < steps_.size(); ++batch) {
      const Batch theta = thetas_[batch] = 1 / excess[length_ - 1] + steps_[batch] / (3 * quartile);
      Batch shape = 0.0;
      for (int first = 0; first < logarithms_; ++first) {
        Batch product = 1.0;
        for (int at = 0; at < FACTORS; ++at) product *= 1.0 - theta * excess[first + at * logarithms_];
        shape += log(product);
      }
      shape /= length_;
      profile_[batch] = length_ * (log(-theta / shape) - shape - 1.0);
    }
    const double top = *std::max_element(lanes(profile_), lanes(profile_) + points_);
    for (Batch& batch : profile_) batch = exp(batch - top);
    double total = 0, weight = 0;
    for (int at = 0; at < points_; ++at) weight += lanes(profile_)[at], total += lanes(profile_)[at] * lanes(thetas_)[at];
    return total / weight;
  }
};

}  // namespace
}  // namespace riskfit

// `largest` is rows × (length + 1), and `smoothed` rows × length. Returns false if it ran out of memory.
extern "C" __attribute__((visibility("default"))) bool smooth_tails(std::int64_t rows, std::int64_t length,
                                                                    const double* largest, double* smoothed,
                                                                    double* k) try {
  riskfit::Tail tail(length);
  for (std::int64_t row = 0; row < rows; ++row) k[row] = tail.smooth(largest + row * (length + 1), smoothed + row * length);
  return true;
} catch (const std::bad_alloc&) {
  return false;
}
