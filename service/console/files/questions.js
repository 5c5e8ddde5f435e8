// What can be asked of a table. Each question has one or more ways to answer it, by kind of job.
// A way has its tab's text, the field that it cannot do without, and the form's start from the suggested roles.
// Of several, the first that `suits` the roles is offered first.

// A study tries each factor in several ways, so a long list is left for the user to choose from.
const MOST_FACTORS = 12;
const fewOf = (factors) => (factors.length > MOST_FACTORS ? [] : factors);
const rate = ({ outcome, trials, exposure, group }) => ({ outcome, trials, exposure, group });
const adjusted = (roles) => ({
  ...rate(roles),
  censored: roles.censored,
  time: roles.time,
  predictors: fewOf(roles.factors),
});
const counts = ({ time, count, trials, exposure }) => ({ time, count, trials, exposure });
const series = (roles) => ({
  ...counts(roles),
  every: roles.every,
  by: roles.count && roles.isPanel ? roles.group : undefined,
});

export const QUESTIONS = new Map(
  Object.entries({
    matters: {
      text: "What matters?",
      about: "Find which factors go with more harm or less, and by how much.",
      title: (subject) => `What matters for ${subject}?`,
      ways: { study: { needs: "predictors", start: adjusted } },
    },
    who: {
      text: "Who or where stands out?",
      about: "Rank sites, hospitals or makers fairly, or draw a map.",
      title: (subject) => `Who or where stands out for ${subject}?`,
      ways: {
        map: {
          text: "A map of events",
          suits: (roles) => roles.latitude && roles.longitude && !(roles.count && roles.group),
          start: ({ latitude, longitude }) => ({ latitude, longitude }),
        },
        study: {
          text: "A league table",
          needs: "group",
          start: (roles) => ({ ...adjusted(roles), group: roles.site }),
        },
      },
    },
    better: {
      text: "Is it getting better?",
      about: "Tell a real change over time from chance.",
      title: (subject) => `Is it getting better, for ${subject}?`,
      ways: {
        change_point: {
          text: "When it changed",
          suits: (roles) => roles.isOneSeries && roles.count,
          start: counts,
        },
        study: { text: "The trend", needs: "time", start: (roles) => ({ ...rate(roles), time: roles.time }) },
      },
    },
    next: {
      text: "What comes next?",
      about: "Forecast the coming periods, and see if the latest are unusual.",
      title: (subject) => `What comes next for ${subject}?`,
      ways: { time_series: { start: series } },
    },
    measure: {
      text: "Did the measure work?",
      about: "Set what happened against what would have happened without it.",
      title: (subject) => `Did the measure work, for ${subject}?`,
      ways: {
        before_after: {
          text: "Some sites had it",
          suits: (roles) => roles.group && roles.treated,
          start: ({ group, treated, ...roles }) => ({
            ...rate(roles),
            time: roles.time,
            site: group,
            treated,
          }),
        },
        time_series: { text: "It began on one date", needs: "intervention", start: series },
      },
    },
    severe: {
      text: "How severe will it be?",
      about: "Predict a class, such as fatal or not, from what is known of a case.",
      title: (subject) => `How severe will it be, by ${subject}?`,
      ways: {
        classifier: {
          start: ({ target, factors, group }) => ({ target, features: [...factors, group].filter(Boolean) }),
        },
      },
    },
    own: {
      text: "A model of your own",
      about: "Fit one regression, from columns or a typed formula.",
      ways: { regression: { start: () => ({}) } },
    },
  }),
);

/** The question and kind that an address or a job asks for. Either may be left out. */
export function chosenWay(asked, kind, roles) {
  const answers = (key) => Object.hasOwn(QUESTIONS.get(key)?.ways ?? {}, kind);
  const keys = [asked, ...QUESTIONS.keys()];
  const key = keys.find(answers) ?? keys.find((each) => QUESTIONS.has(each));
  const ways = Object.entries(QUESTIONS.get(key).ways);
  return [key, answers(key) ? kind : ways.find(([, way]) => !way.suits || way.suits(roles))[0]];
}
