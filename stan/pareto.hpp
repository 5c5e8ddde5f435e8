// Pareto smoothed importance sampling, one row at a time. riskfit/posterior/psis.py gives the source.
#pragma once

#include <algorithm>
#include <cmath>
#ifdef __AVX512F__
#include <immintrin.h>
#endif

#include "batch.hpp"

namespace riskfit {

// Log ratios closer than this differ by rounding alone.
constexpr double FLAT = 1e-9;
// A product is rescaled after this many factors. They come from all parts of the sorted tail, so few lie near zero.
constexpr int FACTORS = 8;

class Tail {
 public:
  explicit Tail(int length)
      : length_(length), points_(30 + int(std::sqrt(length))), products_((length + FACTORS - 1) / FACTORS) {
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
  int length_, points_, products_;
  Batches steps_, thetas_, profile_, log_survival_, work_;

  static RISKFIT_INLINE Batch log_of_one_plus(const Batch& x) {
    Batch k, mantissa;
    detail::split_log(1.0 + x, k, mantissa);
    return detail::join_log(k, if_less(k * k, 0.5, x, mantissa - 1.0)) + detail::poison(1.0 + x);
  }

  // The posterior mean of Zhang and Stephens (2009), from the excesses in `work_`.
  double best_theta() {
    const double *excess = lanes(work_), quartile = excess[int(length_ / 4.0 + 0.5) - 1];
    for (size_t batch = 0; batch < steps_.size(); ++batch) {
      const Batch theta = thetas_[batch] = 1 / excess[length_ - 1] + steps_[batch] / (3 * quartile);
      Batch mantissa = 1.0, exponent = 0.0, power;
      for (int first = 0; first < products_; ++first) {
        Batch product = mantissa;
        for (int at = 0; at < FACTORS; ++at) product *= 1.0 - theta * excess[first + at * products_];
        detail::split_log(product, power, mantissa);
        exponent += power + detail::poison(product);
      }
      const Batch shape = detail::join_log(exponent, mantissa - 1.0) / length_;
      profile_[batch] = length_ * (log(-theta / shape) - shape - 1.0);
    }
    const double top = *std::max_element(lanes(profile_), lanes(profile_) + points_);
    for (Batch& batch : profile_) batch = exp(batch - top);
    double total = 0, weight = 0;
    for (int at = 0; at < points_; ++at) weight += lanes(profile_)[at], total += lanes(profile_)[at] * lanes(thetas_)[at];
    return total / weight;
  }
};

// Scores a row from its likelihood under every draw, or the logarithm of that. Outside the tail a weight times its
// likelihood is the same for every draw, so no weights are formed.
class LeaveOneOut {
 public:
  LeaveOneOut(int draws, int length) : draws_(draws), length_(length), tail_(length) {
    while (room_ < 1.25 * (length + 1)) room_ *= 2;
    lowest_.resize(room_ / LANES + 1);
    raw_ = smoothed_ = batched(std::vector<double>(length + 1));
  }

  // Writes elpd, p_loo and k, and tells whether the values were in range. Lanes past the last draw must copy a draw.
  template <bool is_log>
  bool score(Batches& row, double* figures) {
    Batch lower = row[0], upper = row[0], unusable = 0.0;
    for (const Batch& batch : row) lower = min(lower, batch), upper = max(upper, batch), unusable += 0.0 * batch;
    double least = *std::min_element(&lower[0], &lower[0] + LANES);
    double top = *std::max_element(&upper[0], &upper[0] + LANES);
    figures[0] = figures[1] = NAN, figures[2] = INFINITY;
    if (!std::isfinite(sum(fold(unusable)) + (top - least)) || !(is_log || least > 1e-290)) return false;
    const int spare = row.size() * LANES - draws_;
    std::fill_n(lanes(row) + draws_, spare, top);

    gather_lowest(row, least, top);
    sort_lowest();
    const double unit = 1 / top;
    if constexpr (!is_log) {
      for (size_t at = 0; at < raw_.size(); ++at) lowest_[at] = log(lowest_[at]);
      least = lowest_[0][0], top = std::log(top);
    }
    double *raw = lanes(raw_), *smoothed = lanes(smoothed_);
    for (int at = 0; at <= length_; ++at) raw[at] = least - lanes(lowest_)[length_ - at];
    // The cutoff is not smoothed, and stands for all the draws outside the tail.
    figures[2] = tail_.smooth(raw, smoothed + 1);
    smoothed[0] = raw[0];
    double gain = 0;
#pragma omp simd reduction(max : gain) simdlen(WIDTH)
    for (int at = 0; at <= length_; ++at) gain = std::max(gain, smoothed[at] - raw[at]);
    std::fill(smoothed + length_ + 1, smoothed + smoothed_.size() * LANES, -INFINITY);
    Vector weights{}, weighted{}, likelihoods{}, ratios{};
    for (size_t at = 0; at < raw_.size(); ++at)
      weights += fold(exp(smoothed_[at])), weighted += fold(exp(smoothed_[at] - raw_[at] - gain));

    // Ratios are in units of the cutoff's, and those of the tail count as one each.
    const double cutoff = lanes(lowest_)[length_], at_cutoff = std::exp(cutoff - top);
    for (const Batch& batch : row) {
      const Batch likelihood = is_log ? exp(batch - top) : batch * unit;
      likelihoods += fold(likelihood);
      ratios += fold(min(!is_log || at_cutoff > 1e-300 ? at_cutoff / likelihood : exp(cutoff - batch), 1.0));
    }
    const double body = (sum(ratios) - spare * at_cutoff - (length_ + 1)) * std::exp(raw[0]);
    const double numerator = sum(weighted) + (draws_ - length_ - 1) * std::exp(-gain);
    figures[0] = least + gain + std::log(numerator / (body + sum(weights)));
    figures[1] = top + std::log((sum(likelihoods) - spare) / draws_) - figures[0];
    return true;
  }

 private:
  int draws_, length_, room_ = LANES;
  Tail tail_;
  Batches lowest_, raw_, smoothed_;

  // Bisects for a bar with the tail, the cutoff and few others under it. Counting is far quicker than partitioning.
  void gather_lowest(Batches& row, double low, double high) {
    for (double bar; bar = low + (high - low) / 2, low < bar && bar < high;) {
      Batch under = 0.0;
      for (const Batch& batch : row) under = if_less(batch, bar, under + 1.0, under);
      const double count = sum(fold(under));
      (count <= room_ ? low : high) = bar;
      if (length_ < count && count <= room_) break;
    }
    double* end = lanes(lowest_);
#ifdef __AVX512F__
    for (const Batch& batch : row) EACH_VECTOR {
        const __mmask8 is_under = _mm512_cmp_pd_mask(batch.part[v], low - Vector{}, _CMP_LT_OQ);
        _mm512_storeu_pd(end, _mm512_maskz_compress_pd(is_under, batch.part[v]));
        end += __builtin_popcount(is_under);
      }
#else
    for (const double* value = lanes(row); value < lanes(row) + draws_; ++value) *end = *value, end += *value < low;
#endif
    // Where too few are under the bar, the next ones are tied at it.
    std::fill(end, lanes(lowest_) + room_, low);
  }

  // Batcher's bitonic sort, which has no branches to mispredict.
  void sort_lowest() {
    Vector* values = lowest_[0].part;
    const int count = room_ / WIDTH;
    UnsignedBits lane;
    for (int at = 0; at < WIDTH; ++at) lane[at] = at;
    for (int run = 2; run <= room_; run *= 2)
      for (int gap = run / 2; gap; gap /= 2) {
        // A run's first step pairs its halves as mirror images.
        const int flip = gap == run / 2 ? run - 1 : gap, step = gap / WIDTH, across = flip / WIDTH;
        const UnsignedBits partner = lane ^ (flip % WIDTH);
        const auto is_upper = (lane & gap) != 0;
        if (!step)
          for (int at = 0; at < count; ++at) {
            const Vector a = values[at], b = __builtin_shuffle(a, partner);
            values[at] = is_upper ? (a < b ? b : a) : (a < b ? a : b);
          }
        else
          for (int pair = 0; pair < count / 2; ++pair) {
            const int at = pair + (pair & -step);
            const Vector a = values[at], b = __builtin_shuffle(values[at ^ across], partner);
            values[at] = a < b ? a : b;
            values[at ^ across] = __builtin_shuffle(a < b ? b : a, partner);
          }
      }
  }
};

}  // namespace riskfit
