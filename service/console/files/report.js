// Shows a job's report at an address that holds no token, and so lasts.

import { blob } from "./api.js";

const jobPage = location.pathname.replace(/\/report$/, "");
try {
  const html = await (await blob(`/v1${jobPage}/report`)).text();
  document.documentElement.replaceWith(new DOMParser().parseFromString(html, "text/html").documentElement);
} catch (error) {
  // The job's own page asks for a key.
  if (error.code === "unauthorized") location.replace(jobPage);
  else document.querySelector("p").textContent = error.message;
}
