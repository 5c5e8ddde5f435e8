// Does what users' programs do. `mode` chooses the trouble, so that one compile serves every test.
functions {
  real bottomless(real x) {
    return x < 0 ? 0 : sin(bottomless(x + 1)) + bottomless(x + 2);
  }
}
data {
  int<lower=0> mode;
  int<lower=0> N;
  vector[N] y;
  int<lower=0> width;
  tuple(real<lower=0>, array[2] int) settings;
  complex z;
  real limit;
}
transformed data {
  int hidden_width = width;
  print("Read ", N, " rows, é \");
  if (mode == 1) reject("No good: ", N);
  while (mode == 5) { if (std_normal_rng() > 100) break; }
  while (mode == 6) print("Error: ", y);
  if (mode == 7) print(bottomless(1));
}
parameters {
  real b_x;
  cholesky_factor_corr[2] L;
  simplex[3] u;
  tuple(real, array[2] real) pair;
  real log_scale;
  vector[mode == 8 || mode == 9 ? 8 : 0] funnel;
}
transformed parameters {
  real centre = y[1] + b_x;
}
model {
  y ~ normal(centre, settings.1);
  L ~ lkj_corr_cholesky(2);
  pair.1 ~ std_normal();
  pair.2 ~ normal(settings.2, 1);
  log_scale ~ normal(0, mode == 8 ? 3 : 0.3);
  funnel ~ normal(0, exp(log_scale));
  if (mode == 2) reject("Never");
  if (mode == 3) print("b_x is ", b_x);
  if (pair.1 > limit) reject("Too far");
  if (mode == 10 && pair.1 > 2.5) fatal_error("Gave up");
}
generated quantities {
  real constant = 0.1;
  real undefined = not_a_number();
  real endless = pair.1 > 0 ? positive_infinity() : negative_infinity();
  matrix[2, 3] grid = [[11, 12, 13], [21, 22, 23]];
  corr_matrix[2] R = multiply_lower_tri_self_transpose(L);
  complex_vector[2] turned = [z, z * 1i]';
  array[2] tuple(int, vector[2]) nested = {(1, [2, 3]'), (4, [5, 6]')};
  int draw = bernoulli_rng(0.001);
  vector[hidden_width] wide;
  vector[N] log_lik;
  for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | centre, settings.1);
  real noisy = normal_rng(centre, mode == 11 ? pair.1 : 1);
}
