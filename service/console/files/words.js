// What the controls are called. The service's messages name the API's fields, and are put in the same words.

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
  categorical: "Category",
  clusters: "One case is",
  latitude: "Latitude",
  longitude: "Longitude",
  draws: "Length of the run",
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

const anyOf = (names) => Object.keys(names).join("|");
const REWORDINGS = [
  [/`next_model`/g, () => "the suggested model"],
  [
    /(?:POST )?`?(?:\/v1\/datasets\/\{id\})?\/derive`?/g,
    () => "“Filter” or “Count by period” on the data's page",
  ],
  [/`\/effects`/g, () => "“Effects”"],
  [/`\/rates`/g, () => "“Rates”"],
  [/"missing": (?=")/g, () => `“${FIELDS.missing}” as `],
  [/\b([Ss]et) missing to/g, (_, set) => `${set} “${FIELDS.missing}” to`],
  [
    new RegExp(
      `(?<=“${FIELDS.missing}”[^.]*|\`missing\` to )["'](${anyOf(MISSING)})["'](?: \\([^)]*\\))?`,
      "g",
    ),
    (_, choice) => `“${MISSING[choice]}”`,
  ],
  [new RegExp(`\`(?:sampler\\.)?(${anyOf(FIELDS)})\``, "g"), (_, name) => `“${FIELDS[name]}”`],
  [
    new RegExp(`(?<=^|[ (])(${anyOf(READING_OPTIONS)})=([\\w:-]+)`, "g"),
    (_, name, value) => `“${READING_OPTIONS[name]}: ${value}”`,
  ],
  [/\b(header_rows?|date_order|swapped_dates)\b(?!['’])/g, (_, name) => `“${READING_OPTIONS[name]}”`],
  [/\bone with range\b/g, () => `one with “${READING_OPTIONS.range}”`],
  [
    new RegExp(`the option (${anyOf(READING_OPTIONS)})\\b`, "g"),
    (_, name) => `the reading option “${READING_OPTIONS[name]}”`,
  ],
  [
    /^.*`(priors|real_values|survey|missing_shift|parameter_formulas|censored|decision|split_by|cycle)`.*$/s,
    (text, name) => `${text} The form takes \`${name}\` under “More settings”, in “Other settings”.`,
  ],
];

export const plain = (text) =>
  REWORDINGS.reduce((sofar, [pattern, reword]) => sofar.replace(pattern, reword), text);
