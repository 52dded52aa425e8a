// The page's state in the URL fragment, as "#view?parameter=value".

/** @typedef {string | number | string[] | null | undefined} ParameterValue An empty value removes the parameter. */
/** @typedef {Record<string, ParameterValue>} ParameterValues */
/** @typedef {{ viewName: string, parameters: URLSearchParams }} Route */

/** @returns {Route} */
export function getRoute() {
  const [viewName, query] = location.hash.slice(1).split("?", 2);
  return { viewName, parameters: new URLSearchParams(query) };
}

/**
 * Return the fragment of `viewName`, with `values` applied to a copy of `baseParameters`.
 * @param {string} viewName
 * @param {ParameterValues} values
 * @param {URLSearchParams} baseParameters
 */
export function buildFragment(viewName, values = {}, baseParameters = new URLSearchParams()) {
  const parameters = new URLSearchParams(baseParameters);
  for (const [name, value] of Object.entries(values)) {
    parameters.delete(name);
    for (const item of [value ?? ""].flat()) {
      if (item !== "") parameters.append(name, String(item));
    }
  }
  return parameters.size > 0 ? `#${viewName}?${parameters}` : `#${viewName}`;
}

/**
 * Return the current fragment with `values` applied.
 * @param {ParameterValues} values
 */
export function extendFragment(values) {
  const { viewName, parameters } = getRoute();
  return buildFragment(viewName, values, parameters);
}

/**
 * Go to `fragment`. Unlike an assignment to `location.hash`, this routes synchronously.
 * @param {string} fragment
 * @param {{ replace?: boolean, state?: unknown }} options With `replace`, no history entry is added.
 */
export function navigate(fragment, { replace = false, state = replace ? history.state : null } = {}) {
  history[replace ? "replaceState" : "pushState"](state, "", fragment);
  dispatchEvent(new Event("hashchange"));
}

/**
 * Apply `values` to the current route.
 * @param {ParameterValues} values
 * @param {Parameters<typeof navigate>[1]} [options]
 */
export function setParameters(values, options) {
  navigate(extendFragment(values), options);
}

/**
 * Add the parameters `values` of a full-screen overlay, in a history entry that `closeOverlay` removes.
 * @param {ParameterValues} values
 */
export function openOverlay(values) {
  setParameters(values, { state: { isOverlay: true } });
}

/**
 * Remove the parameters `names` of an overlay. One that was opened by a link has no history entry to go back from.
 * @param {...string} names
 */
export function closeOverlay(...names) {
  if (history.state?.isOverlay) history.back();
  else setParameters(Object.fromEntries(names.map((name) => [name, null])), { replace: true });
}
