// Renders the OpenAPI document, with a form that sends a request to each route.

import { sendRequest } from "./api.js";
import { consumeKeyFromUrl } from "./api-key.js";
import { showConfirmation } from "./dialogs.js";
import {
  createElement,
  createErrorMessage,
  createField,
  createHint,
  getElement,
  renderInlineCode,
  setChildren,
} from "./dom.js";
import { decodeImage } from "./images.js";

/** @import { JsonSchema, OpenApiDocument, OpenApiOperation, OpenApiParameter } from "./types.js" */
/** @typedef {{ method: string, path: string, operation: OpenApiOperation }} Route */

/**
 * @typedef {object} Control
 * @property {string} name
 * @property {string} location "path", "query", "form" or "json".
 * @property {HTMLInputElement | HTMLTextAreaElement} input
 * @property {HTMLLabelElement} label
 */

/** @type {Record<string, unknown>} By JSON Schema type. */
const EMPTY_VALUES = { string: "", boolean: false, integer: 0, number: 0, array: [], object: {} };

addEventListener("hashchange", consumeKeyFromUrl);
await consumeKeyFromUrl();
/** @type {OpenApiDocument} */
const openApi = await (await fetch("/openapi.json")).json();

/**
 * Follow the `$ref` of `schema`, or select the first alternative of its `anyOf`.
 * @param {JsonSchema} schema
 * @returns {JsonSchema}
 */
function resolveSchema(schema) {
  if (schema.$ref) return openApi.components.schemas[schema.$ref.replace(/^.*\//, "")];
  return schema.anyOf ? { ...schema, ...resolveSchema(schema.anyOf[0]) } : schema;
}

/**
 * Return a value with the structure of `schema`, whose leaves are type names and descriptions.
 * @param {JsonSchema} schema
 * @returns {unknown}
 */
function buildOutline(schema) {
  const { properties, items, type = "any", description } = resolveSchema(schema);
  if (properties) return mapProperties(properties, buildOutline);
  if (items && (items.$ref || !description)) return [buildOutline(items)];
  return description ? `${type}: ${description}` : type;
}

/**
 * Return a value of the type of `schema`: its default, or else an empty one.
 * @param {JsonSchema} schema
 * @returns {unknown}
 */
function buildExample(schema) {
  const { properties, type = "", default: defaultValue } = resolveSchema(schema);
  if (properties) return mapProperties(properties, buildExample);
  return defaultValue ?? (schema.anyOf ? null : EMPTY_VALUES[type]);
}

/**
 * @param {Record<string, JsonSchema>} properties
 * @param {(schema: JsonSchema) => unknown} buildValue
 */
function mapProperties(properties, buildValue) {
  return Object.fromEntries(Object.entries(properties).map(([name, schema]) => [name, buildValue(schema)]));
}

/** @param {unknown} value */
function formatJson(value) {
  return JSON.stringify(value, null, 2);
}

/**
 * @param {OpenApiParameter} parameter
 * @returns {Control}
 */
function createControl({ name, in: location, required = false, schema }) {
  const {
    format,
    contentMediaType,
    description = "",
    default: defaultValue,
    enum: choices = [],
  } = resolveSchema(schema);
  const type = format === "binary" || contentMediaType ? "file" : "text";
  const labelText =
    `${name} (${location}${required ? ", required" : ""}) ${description} ${choices.join(" or ")}`.replaceAll("`", "");
  return { name, location, ...createField(labelText, { type, required, placeholder: String(defaultValue ?? "") }) };
}

/** @param {OpenApiOperation} operation */
function createControls({ parameters = [], requestBody }) {
  const formSchema = requestBody?.content?.["multipart/form-data"]?.schema;
  const jsonSchema = requestBody?.content?.["application/json"]?.schema;
  const controls = parameters.map(createControl);
  if (formSchema) {
    const { properties = {}, required = [] } = resolveSchema(formSchema);
    for (const [name, schema] of Object.entries(properties)) {
      controls.push(createControl({ name, in: "form", required: required.includes(name), schema }));
    }
  } else if (jsonSchema) {
    const input = createElement("textarea", { rows: 5, value: formatJson(buildExample(jsonSchema)) });
    controls.push({ name: "body", location: "json", input, label: createElement("label", {}, "Body (JSON)", input) });
  }
  return controls;
}

/**
 * Send a request to `route` with the values of `controls`, and return the elements that show the response.
 * @param {Route} route
 * @param {Control[]} controls
 */
async function submitRequest({ method, path }, controls) {
  /** @type {Record<string, Record<string, string | File>>} By location, then by name. */
  const values = {};
  for (const { name, location, input } of controls.filter((control) => control.input.value)) {
    const file = input instanceof HTMLInputElement ? input.files?.[0] : undefined;
    values[location] ??= {};
    values[location][name] = file ?? input.value;
  }
  const url = path.replace(/\{(\w+)\}/g, (_, name) => encodeURIComponent(String(values.path[name])));
  const json = values.json && JSON.parse(String(values.json.body));
  const response = await sendRequest(method, url, { query: values.query, form: values.form, json });
  const statusHint = createHint(`Status ${response.status}`);
  const contentType = response.headers.get("content-type") ?? "";
  if (/^image|octet-stream/.test(contentType))
    return [statusHint, await decodeImage(await response.blob(), "The reply")];
  const text = await response.text();
  const isJson = text && contentType === "application/json";
  return [statusHint, createElement("pre", {}, isJson ? formatJson(JSON.parse(text)) : text)];
}

/**
 * Create the elements that describe the successful response of `operation`.
 * @param {OpenApiOperation} operation
 */
function createResponseOutline({ responses }) {
  const [status] = Object.keys(responses).filter((code) => code.startsWith("2"));
  const schema = responses[status].content?.["application/json"]?.schema;
  return [createHint(`Replies with ${status}`), schema && createElement("pre", {}, formatJson(buildOutline(schema)))];
}

/** @param {Route} route */
function createRouteSection(route) {
  const { method, path, operation } = route;
  const controls = createControls(operation);
  const labels = controls.map(({ label }) => label);
  const output = createElement("div", { role: "status" }, createResponseOutline(operation));
  const form = createElement("form", {}, labels, createElement("button", { className: "primary" }, "Send"));
  form.onsubmit = async (event) => {
    event.preventDefault();
    const confirmation = {
      title: operation.description.replaceAll("`", ""),
      confirmLabel: "Erase",
      isDestructive: true,
    };
    if (method === "DELETE" && !(await showConfirmation(confirmation))) return;
    setChildren(output, await submitRequest(route, controls).catch(createErrorMessage));
  };
  const signature = createElement("code", {}, createElement("b", {}, method), ` ${path}`);
  const summary = createElement("summary", {}, signature, createHint(renderInlineCode(operation.description)));
  return createElement("details", { className: "card" }, summary, form, output);
}

/** @type {Route[]} */
const routes = [];
for (const [path, operations] of Object.entries(openApi.paths)) {
  for (const [method, operation] of Object.entries(operations))
    routes.push({ method: method.toUpperCase(), path, operation });
}
for (const [tag, tagRoutes] of Map.groupBy(routes, ({ operation }) => operation.tags[0])) {
  getElement("reference").append(createElement("h2", {}, tag), ...tagRoutes.map(createRouteSection));
}
