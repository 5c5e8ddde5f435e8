// The log-likelihood of all the cells and its gradient, in one pass.
#pragma once

#include <memory>

#include "bundle.hpp"

namespace riskfit {

class Likelihood {
 public:
  static std::unique_ptr<Likelihood> of(const Bundle& data);
  virtual ~Likelihood() = default;

  // `coefficients` holds the latent vector, then the constants on their link scales.
  virtual double evaluate(const double* coefficients, double* gradient) = 0;
};

}  // namespace riskfit
