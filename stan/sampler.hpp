// Stan's two Hamiltonian samplers, on an integrator that is exact for a standard normal. See docs/methods/engine.md.
#pragma once

#include <stan/math/prim/fun/Eigen.hpp>
// Stan's Eigen settings must come before any other use of Eigen.
#include <boost/random/splitmix64.hpp>
#include <stan/mcmc/hmc/hamiltonians/unit_e_metric.hpp>
#include <stan/mcmc/hmc/nuts/base_nuts.hpp>
#include <stan/mcmc/hmc/static/base_static_hmc.hpp>

#include "metric.hpp"

namespace riskfit {

using Rng = boost::random::splitmix64;
using Point = stan::mcmc::unit_e_point;

struct Target {
  const Model& model;
  Metric metric;
  bool may_be_rough = false;
  mutable double gradients = 0;
  mutable int steps = 1;  // in each call of the integrator
  mutable Eigen::VectorXd point;

  int num_params_r() const { return model.size(); }
  const double* to_model(const Eigen::VectorXd& position) const {
    metric.to_model(position, point);
    return point.data();
  }
  void update(Point& z, bool is_rough = false) const {
    z.V = -model.log_density(to_model(z.q), z.g.data(), is_rough);
    if (is_rough && !std::isfinite(z.V)) return update(z);
    metric.pull_back(z.g);
    z.g = -z.g;
    ++gradients;
  }
};

template <typename, typename>
struct Hamiltonian : stan::mcmc::unit_e_metric<Target, Rng> {
  using unit_e_metric::unit_e_metric;
  // A transition starts where the last one ended, and the gradient there is still in z.
  void init(Point&, stan::callbacks::logger&) {}
  const Target& target() const { return model_; }
};

// Leapfrog with its kicks and its drift rescaled. It is still reversible and keeps volume, and for any normal of
// unit variance it turns position and momentum through exactly this angle, so only the rest of the force errs.
// Both properties hold for any force that depends on the position alone, so the inner steps take a rough one.
template <typename Energy>
struct Rotation {
  void evolve(Point& z, Energy& energy, double angle, stan::callbacks::logger&) {
    const Target& target = energy.target();
    const double kick = std::tan(angle / 2), drift = std::sin(angle);
    z.p -= kick * z.g;
    for (int left = target.steps - 1; left >= 0; --left) {
      z.q += drift * z.p;
      target.update(z, left && target.may_be_rough);
      z.p -= (left ? 2 * kick : kick) * z.g;
    }
  }
};

struct Move {
  double acceptance, steps, depth, step;
  bool diverged;
};

class Sampler {
 public:
  // A little over a quarter turn leaves a normal's draws unrelated, and serves its slower directions too.
  static constexpr double TURN = 2, JITTER = 0.15;
  // A posterior that needs shorter steps than this is far from normal, and NUTS serves it better.
  static constexpr double LEAST_FIXED_STEP = TURN / 24;
  // With longer steps NUTS overshoots its U-turn.
  static constexpr double MOST_STEP = 1.2;
  // A short trajectory has no time to blow up, so a far smaller error in energy than NUTS's marks a divergence.
  static constexpr double MOST_ENERGY_ERROR = 25;
  // A move that errs by more than this has met a sharp bend, and is tried again in this many times the steps.
  static constexpr double HOPELESS_ERROR = 8;
  static constexpr int REFINEMENT = 4;

  // The error in energy is about the length of the rough force's error, so this much costs no acceptance.
  static constexpr double MOST_ROUGHNESS = 0.02;

  Sampler(Target& target, Rng& rng, int max_depth)
      : uniform(rng), target_(target), energy_(target), nuts_(target, rng), fixed_(target, rng) {
    nuts_.set_max_depth(max_depth);
  }

  boost::uniform_01<Rng&> uniform;

  Point& z() { return fixed_.z(); }
  double energy() { return energy_.H(z()); }
  // Must follow any change of the position or the metric.
  void refresh() {
    Point rough = z();
    target_.update(rough, true), target_.update(z());
    target_.may_be_rough = (rough.g - z().g).norm() < MOST_ROUGHNESS;
  }

  Move no_u_turn(double step) {
    stan::mcmc::sample from(z().q, 0, 0);
    nuts_.z() = z();
    target_.steps = 1;
    nuts_.set_nominal_stepsize(step);
    const double acceptance = nuts_.transition(from, logger_).accept_stat();
    z() = nuts_.z();
    return {acceptance, double(nuts_.n_leapfrog_), double(nuts_.depth_), step, nuts_.divergent_};
  }

  // Its length varies at random, so that no direction comes back to its start each time.
  Move fixed_length(double step, int steps) {
    stan::mcmc::sample from(z().q, 0, 0);
    step *= 1 + JITTER * (2 * uniform() - 1);
    target_.steps = steps;
    fixed_.set_nominal_stepsize_and_L(step, 1);
    const double acceptance = fixed_.transition(from, logger_).accept_stat();
    if (!is_hopeless(acceptance) || z().q != from.cont_params()) return {acceptance, double(steps), 0, step, false};
    return {acceptance, double(steps * (1 + REFINEMENT)), 0, step / REFINEMENT, !refine(step, steps, acceptance)};
  }

 protected:
  Target& target_;

 private:
  static bool is_hopeless(double acceptance) { return acceptance < std::exp(-HOPELESS_ERROR); }

  // Follows a trajectory and turns about at its end, so that doing it twice comes back. Gives the rise in energy.
  double follow(Point& point, double step, int steps) {
    const double before = energy_.H(point);
    target_.steps = steps;
    Rotation<decltype(energy_)>().evolve(point, energy_, step, logger_);
    point.p = -point.p;
    const double error = energy_.H(point) - before;
    return std::isnan(error) ? INFINITY : error;
  }

  // Delayed rejection. After a rejection z still has its momentum, and the same path is followed in shorter steps.
  // The chain stays reversible because this move is weighed by the chance that the long steps would be hopeless
  // and rejected from its far end too. Gives false if it diverges.
  bool refine(double step, int steps, double acceptance) {
    Point end = z();
    const double error = follow(end, step / REFINEMENT, steps * REFINEMENT);
    if (std::abs(error) > MOST_ENERGY_ERROR) return false;
    Point ghost = end;
    const double back = std::exp(-follow(ghost, step, steps));
    if (is_hopeless(back) && uniform() * (1 - acceptance) < std::exp(-error) * (1 - back)) z() = end;
    return true;
  }

  Hamiltonian<Target, Rng> energy_;
  stan::mcmc::base_nuts<Target, Hamiltonian, Rotation, Rng> nuts_;
  stan::mcmc::base_static_hmc<Target, Hamiltonian, Rotation, Rng> fixed_;
  stan::callbacks::logger logger_;
};

}  // namespace riskfit
