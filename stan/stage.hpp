// One stage of the whitening: it sets some of x from its part of e, given the stages before it.
#pragma once

#include "batch.hpp"

namespace riskfit {

struct Stage {
  virtual ~Stage() = default;
  // `known` is x, then hyper. Gives the log Jacobian, plus the quadratic part of its effects' normal density.
  virtual double forward(const double* e, double* known, const double* hyper) = 0;
  virtual void reverse(double weight, const double* hyper, double* known_adjoint, double* hyper_adjoint,
                       double* e_adjoint) = 0;
};

}  // namespace riskfit
