// regression.stan, behind an interface that keeps Stan Math's templates out of the other files.
#pragma once

#include <memory>
#include <vector>

#include "bundle.hpp"

namespace riskfit {

class Model {
 public:
  // A process has one model, since Stan's external functions can reach their data only through globals.
  explicit Model(const Bundle& data);
  ~Model();

  int size() const;
  // Minus infinity, with a gradient of zero, at a point that the program rejects. Where it `is_rough`, only the
  // gradient means anything, and that may have few digits.
  double log_density(const double* point, double* gradient, bool is_rough = false) const;
  // The program's transformed parameters but for the first and the last, with the effects before the weights.
  void constrain(const double* point, std::vector<double>& outputs) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace riskfit
