// Every regression: the family, design, groups and priors are data. riskfit/engine/program.py writes them.
functions {
  // The two fused nodes, in model.cpp. The whitened coordinates and the group effects, of which there may be
  // very many, pass from one to the other there, and are never put on the autodiff tape.
  // Gives the coefficients' part of x, then x's log Jacobian plus the quadratic part of the effects' normal density.
  vector whiten(vector hyper);
  real fused_log_likelihood(vector coefficients, vector constants);

  // Up to a constant, so truncation needs no term. Codes are in the order of PRIORS in riskfit/engine/bundle.py.
  real log_prior(real x, int code, data real a, data real b, data real c) {
    if (code == 1) return -0.5 * square((x - a) / b);                                  // normal
    if (code == 2) return -0.5 * (a + 1) * log1p(square((x - b) / c) / a);             // student_t
    if (code == 3) return -log1p(square((x - a) / b));                                 // cauchy
    if (code == 4) return -(x - a) / b - 2 * log1p_exp(-(x - a) / b);                  // logistic
    if (code == 5) return -a * x;                                                      // exponential
    if (code == 6) return (a - 1) * log(x) - b * x;                                    // gamma
    if (code == 7) return -(a + 1) * log(x) - b / x;                                   // inv_gamma
    if (code == 8) return -log(x) - 0.5 * square((log(x) - a) / b);                    // lognormal
    if (code == 9) return (a - 1) * log(x) + (b == 1 ? 0 : (b - 1) * log1m(x));        // beta
    if (code == 10) return -abs(x - a) / b;                                            // double_exponential
    return 0;                                                                          // uniform
  }

  // What keeps x within its bounds when it is added, and the log of that map's slope. See riskfit/engine/bounds.py.
  real bend(real below, real above) { return log1p_exp(below) - log1p_exp(above); }
  real log_bent_slope(real below, real above) { return -log1p_exp(below) - log1p_exp(above); }

  // Gives the values within their bounds, then the log Jacobian. Equal bounds leave a standard normal unread.
  // Those with no bounds may have a knee, past which they move four times as fast.
  vector confine(vector unbounded, data array[] int at, data matrix bounds, data array[] int knee_at, data matrix knees) {
    int last = rows(unbounded) + 1;
    vector[last] found;
    for (j in 1 : last - 1) found[j] = unbounded[j];
    found[last] = 0;
    for (j in 1 : size(knee_at)) {
      real past = 3 * knees[j, 1] * (unbounded[knee_at[j]] - knees[j, 2]);
      found[knee_at[j]] += knees[j, 1] * (log1p_exp(past) - knees[j, 3]);
      found[last] += log1p(3 * inv_logit(past));
    }
    for (j in 1 : size(at)) {
      real x = unbounded[at[j]];
      if (bounds[j, 1] == bounds[j, 2]) {
        found[at[j]] = bounds[j, 1];
        found[last] -= 0.5 * square(x);
      } else {
        found[at[j]] += bend(bounds[j, 1] - x, x - bounds[j, 2]);
        found[last] += log_bent_slope(bounds[j, 1] - x, x - bounds[j, 2]);
      }
    }
    return found;
  }
}
data {
  int n_coefficients; // the thresholds, the intercepts, then the slopes
  int n_thresholds;
  int n_intercepts;   // thresholds included
  int n_terms;
  int n_sds;
  int n_correlations;
  int n_constants;
  int n_dfs;          // one for each Student group term
  int n_weights;      // one for each level of those terms, then those of the horseshoes
  int n_structured;   // the terms whose levels are not independent
  int n_rhos;
  int n_hyper;        // what `whiten` takes: a scale, a shift for each constant, the terms' precision matrices

  array[n_terms] int term_size;
  array[n_terms] int term_levels;
  vector[n_terms] term_lkj;
  array[n_terms] int term_weights; // how many weights come before a Student term's own; -1 for a normal term
  array[n_dfs] int df_levels;
  matrix[n_terms, 3] term_horseshoe; // the local scales' df, and the slab's scale and df; zeros for other terms

  // A structured term's precision is a sum of fixed sparse parts over its variance. Each part, and the determinant,
  // is multiplied by powers of rho, 1 - rho and 1 + rho.
  array[n_terms] int term_parts; // 0 where the levels are independent
  array[n_structured] int structure_rank;
  array[n_structured] int structure_has_rho;
  matrix[n_structured, 3] determinant_powers;
  matrix[n_structured, 3] sd_powers; // of the factor between the SD that is sampled and the term's own
  matrix[sum(term_parts), 3] part_powers;
  vector[n_rhos] rho_least;

  // For the coefficients, the SDs, the constants, the degrees of freedom, then the rhos.
  array[n_coefficients + n_sds + n_constants + n_dfs + n_rhos] int prior_code;
  matrix[size(prior_code), 3] prior_arguments;
  // An intercept's prior is on its value with the columns at their means: itself plus this times the coefficients.
  matrix[n_intercepts, n_coefficients] to_means;

  vector[n_coefficients] centre; // x holds the coefficients' distances from this
  vector[max(n_thresholds - 1, 0)] gap_scale;
  vector[n_sds] sd_scale;
  array[n_constants] int constant_is_share;
  vector[n_constants] constant_least;

  // A constant's shift is softplus(slope * constant + knee) - base. The dispersion's sets the information's scale.
  vector[n_constants] shift_slope;
  vector[n_constants] shift_knee;
  vector[n_constants] shift_base;
  int dispersion; // a position among the constants, or 0

  // Priors with bounds: on the leading parameters, on coefficients, and constant on coefficients.
  int n_confined;
  array[n_confined] int confined_at;
  matrix[n_confined, 2] confined_bounds;
  int n_knees;
  array[n_knees] int knee_at;
  matrix[n_knees, 3] knees; // the side, the place, and what keeps the start where it is
  int n_bent;
  array[n_bent] int bent_at;
  matrix[n_bent, 2] bent_bounds;
  vector[n_bent] bent_scale;
  matrix[n_coefficients, n_bent] bent_follow; // how far each coefficient moves with each bend
  int n_pinned;
  array[n_pinned] int pinned_at;
  vector[n_pinned] pinned_value;
  real pinned_scale;
}
transformed data {
  int n_leading = n_sds + n_correlations + n_constants + n_dfs + n_rhos;
  int before_constants = n_sds + n_correlations;
  int before_dfs = before_constants + n_constants;
  int before_rhos = before_dfs + n_dfs;
}
parameters {
  vector[n_leading] unbounded; // for the SDs, correlations, constants, degrees of freedom, then the rhos
  vector[n_weights] free_weight;
}
transformed parameters {
  vector[n_constants] free_constants;
  vector[n_coefficients] coefficients;
  vector[n_sds] sds;
  vector[n_correlations] correlations;
  vector[n_constants] constants;
  vector[n_dfs] dfs;
  vector[n_rhos] rhos;
  vector[n_weights] log_weights;
  real log_adjustment = 0; // the Jacobians, the group effects' density and the LKJ priors
  {
    vector[n_leading + 1] leading = confine(unbounded, confined_at, confined_bounds, knee_at, knees);
    log_adjustment += leading[n_leading + 1];

    vector[n_hyper] hyper;
    for (k in 1 : n_constants) {
      real free = leading[before_constants + k];
      free_constants[k] = free;
      if (constant_is_share[k]) {
        constants[k] = inv_logit(free);
        log_adjustment += free - 2 * log1p_exp(free);
      } else {
        constants[k] = exp(free) + constant_least[k];
        log_adjustment += free;
      }
      hyper[1 + k] = log1p_exp(shift_slope[k] * free + shift_knee[k]) - shift_base[k];
    }
    hyper[1] = dispersion ? exp(-hyper[1 + dispersion]) : 1;

    // Like exp near zero and like a line above sd_scale, where exp would make the prior a wall.
    for (k in 1 : n_sds) {
      real unit = log1p_exp(leading[k]);
      sds[k] = sd_scale[k] * unit;
      log_adjustment += leading[k] - unit;
    }

    // A Student effect is a normal one whose precision is multiplied by a gamma(df / 2, df / 2) weight. This map
    // makes the weight's free parameter nearly standard normal at any df. Its slope is exp(-bent) / sqrt(df / 2).
    int w = 0;
    for (k in 1 : n_dfs) {
      dfs[k] = 1 + exp(leading[before_dfs + k]);
      real half = dfs[k] / 2;
      vector[df_levels[k]] bent = asinh(segment(free_weight, w + 1, df_levels[k]) / (3 * sqrt(half)));
      vector[df_levels[k]] own = 1.5 * bent - 0.75 * expm1(-2 * bent);
      // Stirling's series takes over before the plain form cancels.
      real normaliser = half < 1e4 ? (half - 0.5) * log(half) - half - lgamma(half) : -0.5 * log(2 * pi()) - inv(12 * half);
      log_adjustment += leading[before_dfs + k] + df_levels[k] * normaliser + half * sum(own - expm1(own)) - sum(bent);
      log_weights[w + 1 : w + df_levels[k]] = own;
      w += df_levels[k];
    }

    int s = 0;
    int c = 0;
    int h = 1 + n_constants;
    int structure = 0;
    int part = 0;
    int r = 0;
    for (t in 1 : n_terms) {
      int size = term_size[t];
      if (term_parts[t]) {
        vector[3] bases = rep_vector(1, 3);
        structure += 1;
        if (structure_has_rho[structure]) {
          r += 1;
          real below_one = (1 - rho_least[r]) * inv_logit(-leading[before_rhos + r]);
          real above_least = (1 - rho_least[r]) * inv_logit(leading[before_rhos + r]);
          rhos[r] = rho_least[r] + above_least;
          bases = [rhos[r], below_one, 1 + rho_least[r] + above_least]';
          log_adjustment += log(below_one) + log(above_least);
        }
        for (j in 1 : 3) {
          real power = 0.5 * determinant_powers[structure, j] + sd_powers[structure, j];
          if (power != 0) log_adjustment += power * log(bases[j]);
          if (sd_powers[structure, j] != 0) sds[s + 1] *= pow(bases[j], sd_powers[structure, j]);
        }
        log_adjustment -= structure_rank[structure] * log(sds[s + 1]);
        for (k in 1 : term_parts[t]) {
          h += 1;
          part += 1;
          hyper[h] = inv_square(sds[s + 1]);
          for (j in 1 : 3) if (part_powers[part, j] != 0) hyper[h] *= pow(bases[j], part_powers[part, j]);
        }
      } else if (term_horseshoe[t, 1] > 0) {
        // Its weights are the logs of the local scales, then that of the slab's precision at unit spread.
        int count = term_levels[t];
        real half = term_horseshoe[t, 3] / 2;
        vector[count] own = segment(free_weight, w + 1, count);
        real slab = free_weight[w + count + 1] / sqrt(half);
        vector[count] precision = exp(-2 * (own + log(sds[s + 1]))) + exp(slab) / square(term_horseshoe[t, 2]);
        log_adjustment += sum(own) + half * (slab - expm1(slab)) + 0.5 * sum(log(precision))
                          - 0.5 * (term_horseshoe[t, 1] + 1) * sum(log1p_exp(2 * own - log(term_horseshoe[t, 1])));
        hyper[h + 1 : h + count] = precision;
        log_weights[w + 1 : w + count + 1] = append_row(own, slab);
        h += count;
        w += count + 1;
      } else if (size == 1) {
        h += 1;
        hyper[h] = inv_square(sds[s + 1]);
        log_adjustment -= term_levels[t] * log(sds[s + 1]);
      } else {
        // The correlation's Cholesky factor from partial correlations, which under LKJ are independent betas
        // (Lewandowski, Kurowicka and Joe 2009), and the inverse of the covariance's factor.
        matrix[size, size] factor;
        matrix[size, size] inverse_factor;
        for (i in 1 : size) {
          real rest = 1;
          for (j in 1 : i - 1) {
            c += 1;
            real stretch = cosh(leading[n_sds + c]);
            factor[i, j] = rest * tanh(leading[n_sds + c]);
            rest /= stretch;
            log_adjustment -= (2 * term_lkj[t] + size - 1 - j) * log(stretch);
            correlations[c] = 0;
            for (k in 1 : j) correlations[c] += factor[i, k] * factor[j, k];
          }
          factor[i, i] = rest;
          inverse_factor[i, i] = inv(rest * sds[s + i]);
          log_adjustment += term_levels[t] * log(inverse_factor[i, i]);
          for (j in 1 : i - 1) {
            real total = 0;
            for (k in j : i - 1) total += factor[i, k] * inverse_factor[k, j];
            inverse_factor[i, j] = -total / rest;
          }
        }
        for (i in 1 : size) {
          for (j in 1 : i) {
            h += 1;
            hyper[h] = 0;
            for (k in i : size) hyper[h] += inverse_factor[k, i] * inverse_factor[k, j];
          }
        }
      }
      if (term_weights[t] >= 0) {
        // Each entry of the precision matrix becomes one for each level.
        int entries = (size * (size + 1)) %/% 2;
        vector[entries] shared = segment(hyper, h - entries + 1, entries);
        vector[term_levels[t]] own = segment(log_weights, term_weights[t] + 1, term_levels[t]);
        hyper[h - entries + 1 : h + entries * (term_levels[t] - 1)] = to_vector(exp(own) * shared');
        h += entries * (term_levels[t] - 1);
        log_adjustment += 0.5 * size * sum(own);
      }
      s += size;
    }

    vector[n_coefficients + 1] x = whiten(hyper);
    log_adjustment += x[n_coefficients + 1];
    for (k in 1 : n_coefficients) coefficients[k] = centre[k] + x[k];

    if (n_bent) {
      vector[n_bent] bends = rep_vector(0, n_bent);
      for (j in 1 : n_bent) {
        int k = bent_at[j];
        real free = coefficients[k] + bent_follow[k] * bends + (k <= n_intercepts ? to_means[k] * coefficients : 0);
        real below = (bent_bounds[j, 1] - free) / bent_scale[j];
        real above = (free - bent_bounds[j, 2]) / bent_scale[j];
        bends[j] = bent_scale[j] * bend(below, above);
        log_adjustment += log_bent_slope(below, above);
      }
      vector[n_coefficients] moves = bent_follow * bends;
      coefficients += moves;
      coefficients[1 : n_intercepts] -= to_means * moves;
    }
    for (j in 1 : n_pinned) {
      coefficients[pinned_at[j]] = pinned_value[j];
      log_adjustment -= 0.5 * square(x[pinned_at[j]] / pinned_scale);
    }

    // Keeps the thresholds in order, and leaves them as they are where the data already do.
    for (k in 1 : n_thresholds - 1) {
      real free = (centre[k + 1] - centre[k] + x[k + 1] - x[k]) / gap_scale[k];
      coefficients[k + 1] = coefficients[k] + gap_scale[k] * log1p_exp(free);
      log_adjustment += log_inv_logit(free);
    }
  }
}
model {
  target += log_adjustment + fused_log_likelihood(coefficients, free_constants);
  for (k in 1 : size(prior_code)) {
    real value;
    if (k <= n_intercepts) value = coefficients[k] + dot_product(to_means[k], coefficients);
    else if (k <= n_coefficients) value = coefficients[k];
    else if (k <= n_coefficients + n_sds) value = sds[k - n_coefficients];
    else if (k <= n_coefficients + n_sds + n_constants) value = constants[k - n_coefficients - n_sds];
    else value = append_row(dfs, rhos)[k - n_coefficients - n_sds - n_constants];
    target += log_prior(value, prior_code[k], prior_arguments[k, 1], prior_arguments[k, 2], prior_arguments[k, 3]);
  }
}
