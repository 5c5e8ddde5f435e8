// The stage of a smooth field over areas, whose precision matrix is too dear to factorise at every gradient.
//
// It is factorised once, at the mode, as U D U'. U then moves along its slope there, and the coordinates of U'x are
// treated as independent, each with a mean and an SD that follow the current variances. riskfit/engine/fields.py says
// how, and works out the data.
//
// Each connected part must sum to zero. Its sum is taken out along a fixed direction and kept as a spare variable,
// which has a normal density of its own and reaches nothing else. So the map is exact whatever the data in it.
#pragma once

#include <cmath>

#include "sparse.hpp"
#include "stage.hpp"

namespace riskfit {

// A lower triangle with ones on its diagonal, whose other entries are each a value plus `lean` times a slope.
class LeaningFactor {
 public:
  LeaningFactor(const Bundle& data, const std::string& prefix)
      : start_(data.ints.at(prefix + "start")), through_slopes_(start_.size() - 1) {
    const auto& rows = data.ints.at(prefix + "row");
    const auto &values = data.reals.at(prefix + "value"), &slopes = data.reals.at(prefix + "slope");
    for (size_t at = 0; at < rows.size(); ++at) entries_.push_back({rows[at], float(values[at]), float(slopes[at])});
  }

  // x = inv(U') x
  void solve_transposed(double lean, double* x) {
    for (int column = through_slopes_.size() - 1; column >= 0; --column) {
      double values = 0, slopes = 0;
      for (int at = start_[column + 1] - 1; at >= start_[column]; --at) {
        const Entry& entry = entries_[at];
        values += entry.value * x[entry.row], slopes += entry.slope * x[entry.row];
      }
      x[column] -= values + lean * (through_slopes_[column] = slopes);
    }
  }

  // Takes the adjoint back through the last `solve_transposed`, and gives that of `lean`.
  double reverse(double lean, double* adjoint) const {
    double of_lean = 0;
    for (size_t column = 0; column < through_slopes_.size(); ++column) {
      const double own = adjoint[column], leaning = lean * own;
      of_lean -= own * through_slopes_[column];
      for (int at = start_[column], end = start_[column + 1]; at < end; ++at) {
        const Entry& entry = entries_[at];
        adjoint[entry.row] -= entry.value * own + entry.slope * leaning;
      }
    }
    return of_lean;
  }

 private:
  // Any factor gives an exact map, so single precision loses nothing.
  struct Entry {
    int row;
    float value, slope;
  };
  std::vector<int> start_;
  std::vector<Entry> entries_;
  std::vector<double> through_slopes_;
};

class FieldStage : public Stage {
 public:
  FieldStage(const Bundle& data, const std::string& prefix)
      : position_(data.ints.at(prefix + "position")),
        part_start_(data.ints.at(prefix + "part_start")),
        size_(position_.size()),
        parts_(part_start_.size() - 1),
        precision_(data.integer(prefix + "field_precision")),
        at_mode_(data.reals.at(prefix + "precisions_at_mode")),
        mean_rough_share_(data.real(prefix + "mean_rough_share")),
        factor_(data, prefix + "factor."),
        prior_(data, prefix + "half_prior."),
        coupling_(data, prefix + "coupling."),
        direction_(data.reals.at(prefix + "direction")),
        x_(size_),
        pressure_(size_),
        sum_(parts_),
        sum_variance_(parts_) {
    const auto given = [&](const char* name) { return batched(data.reals.at(prefix + name)); };
    prior_share_ = given("prior_share"), rough_share_ = given("rough_share"), sum_weight_ = given("sum_weight");
    unit_ = given("unit"), centre_ = given("centre"), bend_ = given("bend"), tilt_ = given("tilt");
    is_area_ = batched(std::vector<double>(size_, 1));
    noise_ = sd_ = variance_ = shrinkage_ = inner_ = work_ = sum_pull_ = batched(x_);
  }

  double forward(const double* e, double* known, const double* hyper) override {
    const Ratios now = ratios(hyper);
    noise_.back() = 0.0;  // An overflow leaves NaN in the spare lanes, which would spoil every later gradient.
    for (int at = 0; at < size_; ++at) lanes(noise_)[at] = e[position_[at]];
    inner_ = centre_;
    coupling_.add_product(known, lanes(inner_));
    Vector log_sds{};
    for (size_t at = 0; at < work_.size(); ++at) {
      const Batch information = now.scale / (1.0 + rough_share_[at] * (now.rough - 1));
      const Batch precision = prior_share_[at] * now.prior + (1.0 - prior_share_[at]) * information;
      const Batch sd = sd_[at] = inverse_sqrt(precision), variance = variance_[at] = sd * sd;
      const Batch shrinkage = shrinkage_[at] = information * variance;
      inner_[at] += bend_[at] * log(shrinkage) + tilt_[at] * now.tilt;
      noise_[at] *= sd;
      work_[at] = unit_[at] * (shrinkage * inner_[at] + noise_[at]);
      log_sds += fold(is_area_[at] * log(sd));
    }
    std::copy_n(lanes(work_), size_, x_.data());
    factor_.solve_transposed(now.lean, x_.data());
    double result = sum(log_sds);
    for (int part = 0; part < parts_; ++part) {
      const int first = part_start_[part], end = part_start_[part + 1];
      const double *weights = lanes(sum_weight_), *variances = lanes(variance_);
      double total = 0, variance = 0;
#pragma omp simd reduction(+ : total, variance)
      for (int at = first; at < end; ++at) total += x_[at], variance += weights[at] * variances[at];
#pragma omp simd
      for (int at = first; at < end; ++at) x_[at] -= direction_[at] * total;
      sum_[part] = total, sum_variance_[part] = variance;
      result -= 0.5 * (total * total / variance + std::log(variance));
    }
    std::fill(pressure_.begin(), pressure_.end(), 0);
    prior_.add_symmetric_product(x_.data(), pressure_.data());
    squares_ = 0;
    for (int at = 0; at < size_; ++at) known[position_[at]] = x_[at], squares_ += x_[at] * pressure_[at];
    return result - 0.5 * hyper[precision_] * squares_;
  }

  void reverse(double weight, const double* hyper, double* known_adjoint, double* hyper_adjoint,
               double* e_adjoint) override {
    const Ratios now = ratios(hyper);
    work_.back() = 0.0;
    double* const adjoint = lanes(work_);
    for (int at = 0; at < size_; ++at)
      adjoint[at] = known_adjoint[position_[at]] - weight * hyper[precision_] * pressure_[at];
    for (int part = 0; part < parts_; ++part) {
      const int first = part_start_[part], end = part_start_[part + 1];
      const double standardised = sum_[part] / sum_variance_[part];
      double of_sum = -weight * standardised;
#pragma omp simd reduction(+ : of_sum)
      for (int at = first; at < end; ++at) of_sum -= direction_[at] * adjoint[at];
      const double of_variance = 0.5 * weight * (standardised * standardised - 1 / sum_variance_[part]);
      for (int at = first; at < end; ++at) adjoint[at] += of_sum, lanes(sum_pull_)[at] = of_variance;
    }
    const double of_balance = factor_.reverse(now.lean, adjoint) * (1 - now.lean * now.lean);
    for (int at = 0; at < size_; ++at) e_adjoint[position_[at]] = (adjoint[at] *= lanes(unit_)[at]) * lanes(sd_)[at];

    // Adjoints are of logs, but for the last.
    Vector of_prior{}, of_information{}, of_rough{}, of_tilt{};
    for (size_t at = 0; at < work_.size(); ++at) {
      const Batch of_inner = work_[at] * shrinkage_[at], of_shrinkage = of_inner * (inner_[at] + bend_[at]);
      const Batch of_precision = -of_shrinkage - 0.5 * (work_[at] * noise_[at] + weight * is_area_[at]) -
                                 sum_pull_[at] * sum_weight_[at] * variance_[at];
      const Batch own = of_shrinkage + of_precision * (1.0 - prior_share_[at]) * shrinkage_[at];
      of_prior += fold(of_precision * prior_share_[at] * variance_[at]);
      of_information += fold(own);
      of_rough -= fold(own * rough_share_[at] / (1.0 + rough_share_[at] * (now.rough - 1)));
      of_tilt += fold(of_inner * tilt_[at]);
      work_[at] = of_inner;
    }
    coupling_.add_transposed_product(adjoint, known_adjoint);
    const double of_log_rough =
        now.rough * (sum(of_rough) + now.bound * (sum(of_tilt) * now.bound - of_balance * mean_rough_share_));
    hyper_adjoint[0] += (sum(of_information) + of_log_rough + of_balance) / now.scale;
    hyper_adjoint[precision_] += (sum(of_prior) - of_balance / now.prior) / at_mode_[0] - 0.5 * weight * squares_;
    hyper_adjoint[precision_ + 1] -= of_log_rough / hyper[precision_ + 1];
  }

 private:
  // Against the mode: the data's information, the field's prior precision, and the rough effects' variance over the
  // data's. `tilt` is a bounded function of the last, and `lean` of the balance between the data and the prior.
  struct Ratios {
    double scale, prior, rough, bound, tilt, lean;
  };

  Ratios ratios(const double* hyper) const {
    const double scale = hyper[0], prior = hyper[precision_] / at_mode_[0];
    const double rough = scale * at_mode_[1] / hyper[precision_ + 1], bound = 1 / (1 + mean_rough_share_ * (rough - 1));
    return {scale, prior, rough, bound, (rough - 1) * bound, std::tanh(std::log(scale * bound / prior))};
  }

  std::vector<int> position_, part_start_;  // islands come after the last part
  int size_, parts_, precision_;            // the last is a position in `hyper`; the rough effects' follows it
  std::vector<double> at_mode_;
  double mean_rough_share_, squares_ = 0;
  LeaningFactor factor_;
  Sparse prior_, coupling_;
  std::vector<double> direction_, x_, pressure_, sum_, sum_variance_;
  Batches prior_share_, rough_share_, sum_weight_, unit_, centre_, bend_, tilt_, is_area_;
  Batches noise_, sd_, variance_, shrinkage_, inner_, work_, sum_pull_;
};

}  // namespace riskfit
