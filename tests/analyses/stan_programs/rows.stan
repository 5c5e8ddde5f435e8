// Each `mode` reads the rows another way, and none in a way that its text gives away.
functions {
  real slice_total(array[] real part, int start, int end) {
    return rep_row_vector(1, end - start + 1) * to_vector(part);
  }
  vector read(int mode, vector x) {
    int N = rows(x);
    vector[N] ones = rep_vector(1, N);
    array[1] vector[N] Z = {x};
    int k = 1;
    if (mode == 1) return append_row(0, head(x, N - 1));
    if (mode == 2) return x - ones' * x / N;
    if (mode == 3) return x - reduce_sum(slice_total, to_array_1d(x), 1) / N;
    if (mode == 4) return x - mean(Z[k]);
    if (mode == 5) return linspaced_vector(N, 1, N) / 30;
    if (mode == 6) return x / max(Z[k]);
    return x;
  }
}
data {
  int mode;
  int N;
  int J;
  array[N] int<lower=1, upper=J> g;
  vector[N] x;
  vector[J] w;
  int group_mode;
  array[N] int y;
  int M;
  vector[M] x_new;
}
transformed data {
  vector[N] z = read(mode, x);
  vector[J] v = read(group_mode, w);
}
parameters {
  real a;
  real b;
  real c;
}
model {
  [a, b, c] ~ normal(0, 2);
  y ~ poisson_log(a + b * z + c * v[g]);
}
generated quantities {
  vector[N] mu = exp(a + b * z + c * v[g]);
  array[N] int y_rep = poisson_log_rng(a + b * z + c * v[g] + normal_rng(0, 0.1));
  array[2] vector[N] both = {z, mu};
  real total = sum(mu);
  real unseen = sum(exp(a + b * z));
  vector[M] ahead = a + b * read(1, x_new);
}
