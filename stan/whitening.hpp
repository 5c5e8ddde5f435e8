// The change of variables from unit-scale `e` to the coefficients and group effects `x`.
//
// x is set stage by stage. Within one, with LL' = fixed + precision + scale * information,
//   x = inv(L') (inv(L) (pull + scale * (score + coupling * earlier)) + e),
// where `earlier` holds the earlier stages' x and the shifts. The map is block triangular, so its log Jacobian is
// -log det L whatever the data in it: they affect speed alone. See docs/methods/engine.md.
#pragma once

#include <memory>

#include "bundle.hpp"

namespace riskfit {

class Whitening {
 public:
  explicit Whitening(const Bundle& data);
  ~Whitening();

  // `hyper` holds the scale, the shifts and then the entries of each group term's precision matrix.
  // Gives the log Jacobian plus the group effects' -u' precision u / 2. Unless it `is_reversed`, it reuses the
  // last result where it can: a draw that is written out is as a rule the point of the last gradient.
  double forward(const double* e, const double* hyper, double* x, bool is_reversed);

  // The adjoints of the last `forward`'s inputs, from those of its outputs.
  void reverse(const double* x_adjoint, double result_adjoint, double* e_adjoint, double* hyper_adjoint);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace riskfit
