// An affine map from the sampler's coordinates to the model's: dense for the leading ones and diagonal for the rest,
// then stretched along any ridges that the whitening is known to leave.
#pragma once

#include <stan/math/prim/fun/Eigen.hpp>

#include "model.hpp"

namespace riskfit {

struct Metric {
  Eigen::VectorXd centre, scale;
  Eigen::MatrixXd mixing;
  Eigen::MatrixXd ridges;  // coordinates × ridges

  void stretch(Eigen::VectorXd& vector) const {
    if (ridges.cols()) vector.noalias() += ridges * (ridges.transpose() * vector).eval();
  }

  void to_model(const Eigen::VectorXd& position, Eigen::VectorXd& point) const {
    const int dense = mixing.rows();
    point = position.cwiseProduct(scale);
    point.head(dense).noalias() = mixing * position.head(dense);
    point.head(dense).array() *= scale.head(dense).array();
    stretch(point);
    point += centre;
  }

  void pull_back(Eigen::VectorXd& gradient) const {
    stretch(gradient);
    gradient.array() *= scale.array();
    gradient.head(mixing.rows()) = mixing.transpose() * gradient.head(mixing.rows());
  }

  // Scales the first `count` coordinates by the curvature at the centre. The others are at unit scale already.
  void scale_by_curvature(const Model& model, int count) {
    constexpr double STEP = 1e-3;
    Eigen::VectorXd here(centre.size()), there(centre.size());
    model.log_density(centre.data(), here.data());
    for (int at = 0; at < count; ++at) {
      Eigen::VectorXd point = centre;
      point[at] += STEP;
      model.log_density(point.data(), there.data());
      scale[at] = 1 / std::sqrt(std::max(1.0, std::abs(here[at] - there[at]) / STEP));
    }
  }

  // Moves the centre to the last draw and makes the draws and the gradients equally spread, which minimises the
  // Fisher divergence from a standard normal. With gradients a few dozen draws are enough, since for a normal
  // posterior their sampling errors cancel. Both arguments are coordinates × draws.
  void learn(Eigen::MatrixXd draws, Eigen::MatrixXd gradients) {
    constexpr double PRIOR_DRAWS = 3;
    const int dense = mixing.rows(), rest = centre.size() - dense;
    Eigen::VectorXd last;
    to_model(draws.rightCols(1), last);
    centre = last;
    draws.colwise() -= draws.rowwise().mean().eval();
    gradients.colwise() -= gradients.rowwise().mean().eval();
    const auto spread = [&](const Eigen::MatrixXd& values) {
      return (values.bottomRows(rest).rowwise().squaredNorm().array() + PRIOR_DRAWS).eval();
    };
    scale.tail(rest).array() *= (spread(draws) / spread(gradients)).sqrt().sqrt();

    const auto scatter = [&](const Eigen::MatrixXd& values) -> Eigen::MatrixXd {
      return values.topRows(dense) * values.topRows(dense).transpose() +
             PRIOR_DRAWS * Eigen::MatrixXd::Identity(dense, dense);
    };
    // The geometric mean of the draws' covariance and the inverse of the gradients'.
    using Eigensolver = Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd>;
    const Eigensolver of_gradients(scatter(gradients));
    const Eigen::MatrixXd root = of_gradients.operatorSqrt();
    const Eigensolver between(root * scatter(draws) * root);
    const Eigen::MatrixXd factor = of_gradients.operatorInverseSqrt() * between.eigenvectors() *
                                   between.eigenvalues().cwiseSqrt().cwiseSqrt().asDiagonal();
    if (factor.allFinite()) mixing *= factor;
  }
};

}  // namespace riskfit
