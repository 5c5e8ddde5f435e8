// What the controls are called, by the API's field that each fills. Advice names them in the same words.

export const FIELDS = {
  outcome: "Outcome",
  trials: "Out of",
  exposure: "Exposure",
  group: "Group",
  time: "Time",
  predictors: "Factors",
  neighbours: "Boundaries",
  missing: "Missing values",
  event: "Event",
  levels: "Levels",
  formula: "Formula",
  family: "Family",
  count: "Count",
  every: "Period",
  until: "Last day covered",
  by: "Separately for",
  intervention: "Start of the measure",
  site: "Site",
  treated: "Measure in place",
  target: "Class to predict",
  features: "Known beforehand",
  clusters: "One case is",
  decision: "Labels lean to",
  algorithm: "Method",
  latitude: "Latitude",
  longitude: "Longitude",
  censored: "The event happened where",
  survey: "Survey weights",
  real_values: "Odd values are real",
  draws: "Length of the run",
  others: "Other settings",
};

export const READING_OPTIONS = {
  member: "File in the archive",
  sheet: "Sheet",
  range: "Cells",
  header_row: "Line of the names",
  header_rows: "Lines of names",
  encoding: "Encoding",
  separator: "Separator",
  decimal: "Decimal mark",
  date_order: "Order of dates",
  swapped_dates: "Swapped dates",
  dash: "A dash means",
  totals: "Rows of totals",
  ragged: "Short rows",
  duplicates: "Repeated names",
  missing: "Also means missing",
  types: "Types",
};

export const MISSING = {
  impute: "Estimate them, and carry that doubt",
  drop: "Leave those rows out",
  level: "Make a missing category a level",
};

export const ALGORITHMS = {
  auto: "The best of three",
  logistic: "Logistic regression",
  random_forest: "Random forest",
  mlp: "Neural network",
};
