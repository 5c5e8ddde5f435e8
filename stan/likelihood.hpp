// The log-likelihood of all the cells and its gradient, in one pass.
#pragma once

#include <memory>

#include "bundle.hpp"

namespace riskfit {

class Likelihood {
 public:
  static std::unique_ptr<Likelihood> of(const Bundle& data);
  // Its gradient has about five digits, and it gives no value. Null where there is none.
  static std::unique_ptr<Likelihood> rough(const Bundle& data);
  virtual ~Likelihood() = default;

  // `coefficients` holds the latent vector, then the constants on their link scales.
  virtual double evaluate(const double* coefficients, double* gradient) = 0;
};

template <typename Real>
std::unique_ptr<Likelihood> over_cells(const Bundle& data);

}  // namespace riskfit
