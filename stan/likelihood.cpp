#include "likelihood.hpp"

#include <cmath>

#include "sparse.hpp"

namespace riskfit {
namespace {

// A Gaussian with one sigma. Its sum of squares is a quadratic in the distance from a point near the mode.
class OverProducts : public Likelihood {
 public:
  explicit OverProducts(const Bundle& data)
      : rows_(data.real("products.rows")),
        squares_(data.real("products.squares")),
        point_(data.reals.at("products.point")),
        score_(data.reals.at("products.score")),
        diagonal_(data.reals.at("products.diagonal")),
        distance_(point_),
        half_(data, "products.half.") {}

  double evaluate(const double* coefficients, double* gradient) override {
    const size_t size = point_.size();
    for (size_t at = 0; at < size; ++at) {
      distance_[at] = coefficients[at] - point_[at];
      gradient[at] = diagonal_[at] * distance_[at] - score_[at];
    }
    half_.add_symmetric_product(distance_.data(), gradient);
    const double log_sigma = coefficients[size], precision = std::exp(-2 * log_sigma);
    double squares = squares_;
#pragma omp simd reduction(+ : squares)
    for (size_t at = 0; at < size; ++at) {
      squares += distance_[at] * (gradient[at] - score_[at]);
      gradient[at] *= -precision;
    }
    gradient[size] = precision * squares - rows_;
    return -0.5 * precision * squares - rows_ * log_sigma;
  }

 private:
  double rows_, squares_;
  std::vector<double> point_, score_, diagonal_, distance_;
  Sparse half_;  // with its transpose, the cross-products off the diagonal
};

}  // namespace

std::unique_ptr<Likelihood> Likelihood::of(const Bundle& data) {
  if (data.has("products.rows")) return std::make_unique<OverProducts>(data);
  return over_cells<double>(data);
}

std::unique_ptr<Likelihood> Likelihood::rough(const Bundle& data) {
  return data.has("cells.may_be_rough") && data.integer("cells.may_be_rough") ? over_cells<float>(data) : nullptr;
}

}  // namespace riskfit
