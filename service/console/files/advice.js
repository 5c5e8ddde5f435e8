// The service's advice, put in the words of the controls. It speaks of fields and routes, which a person at the
// console cannot use, so such a sentence gives way to what is listed here under the finding's or problem's code.

import { withQuery } from "./api.js";
import { FIELDS, READING_OPTIONS } from "./words.js";

const LONGER = "Choose a longer “Length of the run”, under “More settings”.";
const FEWER = "Untick some “Factors”, or shorten a typed formula.";
const GAPS = "Choose what to do under “Missing values”, or fill them in.";
const SOUNDER = "“Cross-validate” gives a sounder score.";
const OWN_FIGURES = "“Rates” gives the data's own figures.";
const MISFIT = [
  "The suggested model allows for this.",
  "Look for a missing factor or group under “Change this model”, or leave out faulty rows with “Filter”.",
];
const each = (codes, advice) => Object.fromEntries(codes.split(/\s+/).map((code) => [code, advice]));

/** These replace a finding's advice whole. A list goes on with what to add if it suggests a model, and if not. */
export const FOR_FINDINGS = {
  ...each(
    `autocorrelation cumulative_residuals excess_at_upper_bound excess_zeros group_confounding group_differences
    hazard_shape heavy_tails heterogeneity interaction miscalibration non_proportional_hazards
    non_proportional_odds nonlinearity outlying_group overdispersion passing_variation poor_predictive_fit
    prior_excludes_data rate_depends_on_size seasonality shared_periods skewness spatial_pattern too_few_zeros
    underdispersion unequal_spread uneven_zeros`,
    ["", ...MISFIT],
  ),
  ...each("means_are_off total_is_off", [OWN_FIGURES, ...MISFIT]),
  ...each("high_pareto_k uncertain_choice", `Do not choose between models by this score. ${SOUNDER}`),
  ...each("collinear_predictors divergences duplicate_groups", FEWER),
  ...each("prior_data_conflict weak_likelihood", [
    "Treat those figures as rough.",
    "The suggested model assumes less, so see what changes.",
  ]),
  accuracy_below_baseline: "If only accuracy matters, choose the likeliest class under “Labels lean to”.",
  already_falling:
    "Keep only untreated sites that were moving alike with “Filter”, or tick the cause in “Factors”.",
  ambiguous_cap: ["", "If each limit means that many or more, fit the suggested model."],
  beyond_follow_up:
    "Ratios are less affected. For figures that the data bear out, ask about an earlier time.",
  check_censoring: ["", "If that column marks the events that did happen, fit the suggested model."],
  clustered_rows:
    "If another column says which rows are one case, choose it under “One case is”. " +
    "If new rows will come from these same cases, choose “Each row”.",
  duplicate_rows: "Remove the copies from the file, or say which rows go together under “One case is”.",
  empty_periods: "If the record has a hole there, leave those dates out with “Filter”.",
  high_rhat: `${LONGER} If that does not help: ${FEWER}`,
  imputed: "That takes a missing value to be like the known ones in similar rows, which no data can confirm.",
  lognormal_sites: "In the sites' term of the “Formula”, write || for |.",
  lone_period: "Check the count. Unless it starts a new rate, leave it out with “Filter” before you predict.",
  low_ess: LONGER,
  missing_code:
    "If the values are real, tick the column in “Odd values are real”, under “More about the data”.",
  missing_flags: "If empty means not investigated, leave those rows out with “Filter”.",
  models_left_out: "“How it was worked out” lists those that were tried.",
  models_failed: "“How it was worked out” leads to all the study's jobs, and each that failed says why.",
  more_changes_possible: [
    "Take a part of the series with “Filter”.",
    "Or fit the suggested model, which looks for more.",
  ],
  near_perfect: "Check that everything ticked in “Known beforehand” really is.",
  no_effect_by_design: "To learn its effect, add it to the “Formula” as a term of its own.",
  no_evidence_of_change: [
    "The times say where a change would be if there were one.",
    "The suggested model asks if there is.",
  ],
  no_outlier_test: "Go by the adjusted figures and their intervals, which allow for the survey.",
  no_overdispersion: "Remove the family from “Other settings”.",
  offset_not_a_rate: "Let “Family” be suggested, so that the outcome grows in step with the exposure.",
  offset_not_logged: "If it is an exposure, choose it under “Exposure” and leave it out of a typed formula.",
  one_row_per_group: "Choose a coarser “Group”, or none. For counts, let “Family” be suggested.",
  owed_to_gaps: "Finding the missing values would narrow the intervals.",
  piled_at_zero: "Ask first whether it is above zero, and then, after “Filter”, how large it is where it is.",
  predicted_from_prior: "To predict for new values of a column, choose it as the “Group”.",
  prior_only: "These figures show only what the model assumes. Remove prior_only from “Other settings”.",
  sampling_weights: ["If it is a survey, choose its “Survey weights”.", "The suggested model does that."],
  separation: "The size of these effects is assumed. Untick in “Factors” any that restates the outcome.",
  steady_trend: [
    "Do not read any one period as a turning point.",
    "The suggested model describes the trend.",
  ],
  step_on_trend: "To measure the step, ask “Did the measure work?” with that date as its start.",
  steps_held_fixed:
    "That is right for a separate cause, such as a law. Otherwise keep just one in “Factors”.",
  uneven_missingness: "The rows that are left may mislead. Try another choice under “Missing values”.",
  these_fits_only: "So do not take a small lead to hold for other data.",
  transformed_total: "For a total, choose the amount itself as the “Outcome”.",
  unmatched_sites: "Untick it in “Factors”, or add untreated sites that have it to the file.",
  unrepaired_rows: "Many such rows often mean that the data vary more than the model allows.",
};

/** These replace the sentences of a refusal that speak the API's language. Its first says what is wrong. */
export const FOR_PROBLEMS = {
  ...each("cannot_impute missing_keys missing_values", GAPS),
  ...each("duplicate_periods duplicate_times", "Add up each period's rows with “Count by period”."),
  ...each(
    "no_boundaries no_neighbours",
    "Upload the areas as GeoJSON, and choose that file under “Boundaries”.",
  ),
  ...each("splits_clusters too_many_folds", "Choose otherwise under “What should it predict?”."),
  ...each("constant_response too_few_periods", OWN_FIGURES),
  answer_too_large: "Choose a column with fewer values.",
  bad_option: "Choose otherwise here, or look in “Other settings”.",
  class_too_rare: "Merge it with another class under “New column”, or leave it out with “Filter”.",
  different_observations: "Only jobs that were tested on the same rows can be compared.",
  empty_periods: FOR_FINDINGS.empty_periods,
  event_required: "Choose the one that counts under “Event”. If they are counts, choose a “Family”.",
  imputed_group: "Choose otherwise under “Missing values”.",
  invalid_model: "Choose otherwise here, or use “Count by period” first.",
  levels_required: "Put them in order under “Levels”.",
  merged_codes: "Upload the neighbours again with a reading option such as “Types: code:text”.",
  new_group: "Check its spelling. To predict for a new one, use “For a new group” under “Predict”.",
  no_rate: "Choose otherwise under “What to predict”.",
  not_counts: "“League table” compares them.",
  outside_support: "Correct those rows, or leave them out with “Filter”.",
  stray_text: "Correct such cells in the file, or empty them by renaming values under “New column”.",
  unknown_level: "Check its spelling.",
  unusable_name: "Rename it in the file.",
};

// Routes, fields, JSON and calls. What is in single quotation marks is the user's own.
const API_LANGUAGE = /`|(^|[ (])\/[a-z]|"|[a-z]_[a-z]|[a-z]\(|” to '|\bderive\b|\b[Ss]et (event|levels) to/;
const speaksApi = (sentence) => API_LANGUAGE.test(sentence.replace(/(?<!\w)'.*?'(?!\w)/g, "''"));
const sentencesOf = (text) => text.split(/(?<=[.?]) (?=[A-Z`/])/);
const anyOf = (names) => Object.keys(names).join("|");
const FIELD = new RegExp(`\`(?:sampler\\.)?(${anyOf(FIELDS)})\``, "g");
const OPTION = new RegExp(`(?<=^|[ (])(${anyOf(READING_OPTIONS)})=([\\w:-]+)`, "g");
const BARE_OPTION = new RegExp(`(?:the option |(?<= )(?=\\w+_))(${anyOf(READING_OPTIONS)})\\b`, "g");

/** The service writes a field in backticks, a reading option as name=value or by its name, and a step as a verb. */
const inControlsWords = (text) =>
  text
    .replace(
      /\b(f|F)ilter (?:out such rows|such rows out|them out)/g,
      (_, first) => `${first === "F" ? "L" : "l"}eave such rows out with “Filter”`,
    )
    .replace("and otherwise leave them out", "$& with “Filter”")
    .replace(
      /(?<=^|\. )Merge (?:some|rare levels|them into fewer|it with another class)/g,
      "$& with “New column”",
    )
    .replace(FIELD, (_, name) => `“${FIELDS[name]}”`)
    .replace(OPTION, (_, name, value) => `“${READING_OPTIONS[name]}: ${value}”`)
    .replace(BARE_OPTION, (_, name) => `“${READING_OPTIONS[name]}”`);

/** A note or advice, less the sentences that only a program could follow. */
export const usable = (text) =>
  sentencesOf(inControlsWords(text))
    .filter((sentence) => !speaksApi(sentence))
    .join(" ");

export function adviceOf({ code, advice, next_model }) {
  const text = FOR_FINDINGS[code];
  if (text == null) return usable(advice);
  const [always, withModel = "", without = ""] = [text].flat();
  return `${always} ${next_model ? withModel : without}`.trim();
}

/** Takes a problem's `detail` and `code`. With no words of its own for the code, it leaves nothing out. */
export function refusalOf(detail, code) {
  // The user never saw the formula that a study wrote, or the steps that a screen sent.
  const plain = detail.replace(/^(In the model '.*?'|Step \d+ \(\w+\)): /, "");
  const [first, ...rest] = sentencesOf(inControlsWords(plain));
  const isReworded = Object.hasOwn(FOR_PROBLEMS, code) && rest.some(speaksApi);
  return [first, ...(isReworded ? [usable(rest.join(" ")), FOR_PROBLEMS[code]] : rest)]
    .filter(Boolean)
    .join(" ");
}

// Where each screen is, from a dataset's address or a job's. A job sends those of its dataset on.
const SCREENS = {
  Filter: "filter",
  "New column": "column",
  "Count by period": "count",
  Rates: "rates",
  "Did the measure work?": "model?question=measure",
};
const JOB_SCREENS = { "Change this model": "model", "Cross-validate": "validate", "League table": "league" };

/** The address and text of each screen that the advice names, or that holds a control that it names. */
export function screensIn(advice) {
  const [, base, noun] = /^(\/(jobs|datasets)\/[^/]+)/.exec(location.pathname) ?? [];
  const screens = { ...(base && SCREENS), ...(noun === "jobs" && JOB_SCREENS) };
  const names = [...advice.matchAll(/“(.*?)”/g)].map(([, name]) =>
    Object.values(FIELDS).includes(name) ? "Change this model" : name,
  );
  // Whoever leaves a question to shape the data comes back to it.
  const here = new URLSearchParams(location.search);
  const back = { question: here.get("question"), kind: here.get("kind") };
  const address = (path) => (back.question && !path.includes("?") ? withQuery(path, back) : path);
  return [...new Set(names)]
    .filter((name) => Object.hasOwn(screens, name))
    .map((name) => [address(`${base}/${screens[name]}`), name]);
}
