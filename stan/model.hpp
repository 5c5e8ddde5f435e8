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
  // Minus infinity, with a gradient of zero, at a point that the program rejects.
  double log_density(const double* point, double* gradient) const;
  // The program's transformed parameters, with the effects before the weights and without `log_adjustment`.
  void constrain(const double* point, std::vector<double>& outputs) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace riskfit
