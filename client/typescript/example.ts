import createClient from "openapi-fetch";
import type { components, paths } from "./riskfit.js";

type Schemas = components["schemas"];
type Api = ReturnType<typeof createClient<paths>>;

export const connect = (baseUrl: string, key: string): Api =>
  createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${key}` } });

async function data<T>(call: Promise<{ data?: T; error?: Schemas["Problem"] }>): Promise<T> {
  const { data, error } = await call;
  if (data === undefined) throw new Error(error?.detail);
  return data;
}

export async function fit(api: Api, dataset: string, model: Schemas["JobRequest"]["model"]) {
  let job = await data(api.POST("/v1/jobs", { body: { dataset, model } }));
  while (job.status === "queued" || job.status === "running") {
    job = await data(
      api.GET("/v1/jobs/{job_id}", { params: { path: { job_id: job.id }, query: { wait: 60 } } }),
    );
  }
  if (job.status !== "succeeded") throw new Error(job.error?.detail ?? "The job was cancelled.");
  return job;
}

/** The model's kind says which fields it has, and which result to read. */
export async function describe(api: Api, { id, model }: Schemas["Job"]): Promise<string> {
  const at = { params: { path: { job_id: id } } };
  switch (model.kind) {
    case "regression": {
      const { parameters } = await data(api.GET("/v1/jobs/{job_id}/summary", at));
      return `${model.formula}: ${parameters.map((each) => `${each.name} = ${each.median}`).join(", ")}`;
    }
    case "study":
      return `${model.outcome}: ${(await data(api.GET("/v1/jobs/{job_id}/study", at))).verdict}`;
    case "change_point":
      return `${model.count}: ${(await data(api.GET("/v1/jobs/{job_id}/changes", at))).verdict}`;
    case "before_after":
      return `${model.treated}: ${(await data(api.GET("/v1/jobs/{job_id}/impact", at))).verdict}`;
    case "time_series":
      return `${model.time}: ${(await data(api.GET("/v1/jobs/{job_id}/alarms", at))).verdict}`;
    case "map":
      return `Cells of ${model.cell_size} degrees`;
    case "stan":
      return `The program ${model.program}`;
    case "classifier":
      return `${model.target}: AUC ${(await data(api.GET("/v1/jobs/{job_id}/evaluation", at))).roc_auc}`;
    case "active_learning":
      return `Gain ${(await data(api.GET("/v1/jobs/{job_id}/learning-curve", at))).gain.macro_f1.mean}`;
    case "cross_validation":
      return `elpd ${(await data(api.GET("/v1/jobs/{job_id}/loo", at))).elpd}`;
    default: {
      // The rest are questions to another job, whose answer has a kind too.
      const result = await data(api.GET("/v1/jobs/{job_id}/result", at));
      const what = result.kind === "effects" ? `a difference of ${result.difference.median}` : result.kind;
      return `Of ${model.parent}: ${what}`;
    }
  }
}
