// Guesses what each column is for, from its name and its values. The forms show every guess for checking.

import { isAmount, isFlag, quoted } from "./columns.js";

const wordsOf = (name) =>
  name
    .replace(/(\p{Ll})(\p{Lu})/gu, "$1 $2")
    .toLowerCase()
    .replace(/[^\p{L}]+/gu, " ");
function named(words) {
  const pattern = new RegExp(`\\b(${words.replaceAll(" ", "|")})s?\\b`);
  return ({ name, label }) => pattern.test(wordsOf(`${name} ${label ?? ""}`));
}

const isHarm = named(
  "crash crashes accident incident collision death died dead killed fatal fatality fatalities injury injuries " +
    "injured casualty casualties claim failure event count outcome",
);
const isSeverity = named("severity severe damage");
const isExposure = named(
  "traffic aadt exposure hours flights departures passengers miles km vkt vmt population volume",
);
const isTrials = named("aboard trials occupants patients operations inspections");
const isPlace = named(
  "site facility hospital maker manufacturer operator plant tract segment cell airline carrier company " +
    "contractor depot provider ward junction intersection",
);
const isArea = named("region area state county district country");
const isMeasure = named("treated treatment intervention measure law");
const isPeriod = named("year\\w* yr month quarter week date period");
const isCalendar = named("month quarter weekday day");
const isDuration = named("time day duration survival");
const isStatus = named("status");
const isCensoring = named("censored");
const isLatitude = named("lat latitude");
const isLongitude = named("lon long lng longitude");

const isCount = (column) => isAmount(column) && column.type === "integer" && column.minimum >= 0;
const isIdentifier = named("id no number code");

/** Years, dates, and months or quarters that name their year. A month from 1 to 12 is no time. */
export const isTime = (column) =>
  column.type === "date" ||
  /^\d{4}-(\d\d|Q\d)$/.test(column.typical) ||
  (isPeriod(column) && column.type === "integer" && column.minimum > 1800 && column.maximum < 2200);

/** Whether a column counts some of the outcome's events, as rollovers are some of the crashes. */
function isPartOf(outcome, column, sample) {
  const pairs = sample
    .map((each) => [each[column.name], each[outcome.name]])
    .filter((each) => !each.includes(null));
  const share = (test) => pairs.filter(test).length / pairs.length;
  // How many rows would have had the part without the whole, if the two were unrelated.
  const byChance = pairs.length * share(([part]) => part > 0) * share(([, whole]) => whole === 0);
  return isCount(column) && byChance >= 10 && pairs.every(([part, whole]) => part <= whole);
}

/** `sample` holds some of the rows, without which the columns' profiles alone decide. */
export function suggestedRoles({ columns, rows }, sample = []) {
  const free = new Set(columns.filter((column) => column.distinct > 1));
  /** The first column that passes the first test that any passes. No column gets two roles. */
  function take(...tests) {
    const found = tests.map((test) => [...free].find(test)).find(Boolean);
    free.delete(found);
    return found;
  }
  const repeats = (column) => column.distinct <= rows / 2;
  const time = take(
    (each) => each.type === "date" && !each.missing,
    (each) => isTime(each) && !each.missing,
    isTime,
  );
  const censoring = take((each) => isCensoring(each) && isFlag(each));
  const outcome = take(
    (each) => censoring && isDuration(each) && isAmount(each),
    (each) => isHarm(each) && isCount(each) && !isIdentifier(each),
    (each) => isHarm(each) && each.distinct === 2,
  );
  const isCounted = Boolean(outcome) && !censoring && isCount(outcome) && !isFlag(outcome);
  const trials = take(
    (each) => isCounted && isTrials(each) && isCount(each) && each.maximum >= outcome.maximum,
  );
  const exposure = take(
    (each) => isCounted && !trials && isExposure(each) && isAmount(each) && each.minimum > 0,
  );
  const isGroup = (column) => repeats(column) && column.distinct > 2 && column.type !== "number";
  const group = take(
    (each) => isPlace(each) && isGroup(each) && !isHarm(each),
    (each) => isArea(each) && isGroup(each) && each.isCategory,
    (each) => each.isCategory && isGroup(each) && each.distinct > 12 && each.distinct < rows / 5,
  );
  // Only a league table needs a group so badly that one with a single row for each level will do.
  const site =
    group ??
    take(
      (each) => isPlace(each) && each.type !== "number" && !isHarm(each),
      (each) => isIdentifier(each) && isGroup(each),
    );
  const [latitude, longitude] = [isLatitude, isLongitude].map((test) =>
    take((each) => test(each) && isAmount(each)),
  );
  const hasClasses = (column) => column?.distinct <= 10 && (column.isCategory || isFlag(column));
  const target =
    [...free].find((each) => isSeverity(each) && hasClasses(each)) ?? (hasClasses(outcome) ? outcome : null);
  const isSerial = (column) => column.type === "integer" && column.distinct === rows && rows > 100;
  const names = new Set(columns.map(({ name }) => name.toLowerCase()));
  function isCopy({ name }) {
    const original = name.toLowerCase().replace(/^(ln|log)_?|_(scaled|centred|centered|z)$/, "");
    return original !== name.toLowerCase() && names.has(original);
  }
  // Another record of the harm would explain the outcome and teach nothing, and a copy would hide its original.
  const factors = [...free].filter(
    (each) =>
      !isHarm(each) &&
      !isSeverity(each) &&
      !isTime(each) &&
      // December is not twelve times January.
      !(isCalendar(each) && isAmount(each) && each.minimum === 1 && [4, 7, 12, 31].includes(each.maximum)) &&
      !(censoring && isStatus(each)) &&
      !isCopy(each) &&
      !each.isSource &&
      !(isCounted && isPartOf(outcome, each, sample)) &&
      each.missing < rows / 2 &&
      (each.isCategory ? repeats(each) && each.distinct <= 12 : !isIdentifier(each) && !isSerial(each)),
  );
  const treated = factors.find((each) => isMeasure(each) && each.distinct === 2);
  const roles = { time, outcome, trials, exposure, group, site, latitude, longitude, target, treated };
  return {
    ...Object.fromEntries(Object.entries(roles).map(([role, column]) => [role, column?.name])),
    count: isCounted ? outcome.name : undefined,
    every: time?.type === "date" && !isCounted ? "month" : undefined,
    censored: censoring && `${quoted(censoring.name)} != ${censoring.type === "boolean" ? "false" : 0}`,
    isOneSeries: time?.distinct === rows,
    // Most of the groups have a row for most of the periods.
    isPanel: rows <= time?.distinct * group?.distinct && rows > (time.distinct * group.distinct) / 2,
    factors: factors.map((column) => column.name),
  };
}
