// Starts Swagger UI. This is a file of its own because the content security policy allows no inline script.

import { credential } from "./api.js";

const swagger = SwaggerUIBundle({
  url: "/openapi.json",
  dom_id: "#reference",
  deepLinking: true,
  filter: true,
  defaultModelsExpandDepth: 0,
  // By default it would show a badge from a validator on another host.
  validatorUrl: null,
  onComplete: () => credential() && swagger.preauthorizeApiKey("key", credential()),
});
