// One stage of the whitening: it sets some of x from its part of e, given the stages before it.
#pragma once

#include <algorithm>
#include <vector>

#include "batch.hpp"

namespace riskfit {

struct Stage {
  virtual ~Stage() = default;
  // `known` is x, then hyper. Gives the log Jacobian, plus the quadratic part of its effects' normal density.
  virtual double forward(const double* e, double* known, const double* hyper) = 0;
  virtual void reverse(double weight, const double* hyper, double* known_adjoint, double* hyper_adjoint,
                       double* e_adjoint) = 0;
};

using Batches = std::vector<Batch>;

inline double* lanes(Batches& batches) { return &batches[0][0]; }

// The last batch is filled up with zeros.
inline Batches batched(const std::vector<double>& values) {
  Batches batches((values.size() + LANES - 1) / LANES, 0.0);
  std::copy(values.begin(), values.end(), lanes(batches));
  return batches;
}

}  // namespace riskfit
