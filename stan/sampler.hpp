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
  mutable double gradients = 0;
  mutable Eigen::VectorXd point;

  int num_params_r() const { return model.size(); }
  const double* to_model(const Eigen::VectorXd& position) const {
    metric.to_model(position, point);
    return point.data();
  }
};

template <typename, typename>
struct Hamiltonian : stan::mcmc::unit_e_metric<Target, Rng> {
  using unit_e_metric::unit_e_metric;
  // A transition starts where the last one ended, and the gradient there is still in z.
  void init(Point&, stan::callbacks::logger&) {}
  void update_potential_gradient(Point& z, stan::callbacks::logger&) {
    z.V = -model_.model.log_density(model_.to_model(z.q), z.g.data());
    model_.metric.pull_back(z.g);
    z.g = -z.g;
    ++model_.gradients;
  }
};

// Leapfrog with its kicks and its drift rescaled. It is still reversible and keeps volume, and for any normal of
// unit variance it turns position and momentum through exactly this angle, so only the rest of the force errs.
template <typename Energy>
struct Rotation {
  void evolve(Point& z, Energy& energy, double angle, stan::callbacks::logger& logger) {
    const double kick = std::tan(angle / 2);
    z.p -= kick * z.g;
    z.q += std::sin(angle) * z.p;
    energy.update_potential_gradient(z, logger);
    z.p -= kick * z.g;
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

  Sampler(const Target& target, Rng& rng, int max_depth)
      : uniform(rng), energy_(target), nuts_(target, rng), fixed_(target, rng) {
    nuts_.set_max_depth(max_depth);
  }

  boost::uniform_01<Rng&> uniform;

  Point& z() { return fixed_.z(); }
  double energy() { return energy_.H(z()); }
  // Must follow any change of the position or the metric.
  void refresh() { energy_.update_potential_gradient(z(), logger_); }

  Move no_u_turn(double step) {
    stan::mcmc::sample from(z().q, 0, 0);
    nuts_.z() = z();
    nuts_.set_nominal_stepsize(step);
    const double acceptance = nuts_.transition(from, logger_).accept_stat();
    z() = nuts_.z();
    return {acceptance, double(nuts_.n_leapfrog_), double(nuts_.depth_), step, nuts_.divergent_};
  }

  // Its length varies at random, so that no direction comes back to its start each time.
  Move fixed_length(double step, int steps) {
    stan::mcmc::sample from(z().q, 0, 0);
    step *= 1 + JITTER * (2 * uniform() - 1);
    fixed_.set_nominal_stepsize_and_L(step, steps);
    const double acceptance = fixed_.transition(from, logger_).accept_stat();
    if (!is_hopeless(acceptance) || z().q != from.cont_params()) return {acceptance, double(steps), 0, step, false};
    return {acceptance, double(steps * (1 + REFINEMENT)), 0, step / REFINEMENT, !refine(step, steps, acceptance)};
  }

 private:
  static bool is_hopeless(double acceptance) { return acceptance < std::exp(-HOPELESS_ERROR); }

  // Follows a trajectory and turns about at its end, so that doing it twice comes back. Gives the rise in energy.
  double follow(Point& point, double step, int steps) {
    const double before = energy_.H(point);
    for (; steps; --steps) Rotation<decltype(energy_)>().evolve(point, energy_, step, logger_);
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
