// Numbers, sentences and times as text, in the browser's locale.

/**
 * @param {number} count
 * @param {string} singular
 * @param {string} plural
 */
export function formatCount(count, singular, plural = `${singular}s`) {
  return `${count.toLocaleString()} ${count === 1 ? singular : plural}`;
}

/**
 * Capitalize `text` and append a full stop.
 * @param {string} text
 */
export function formatSentence(text) {
  return `${text[0].toUpperCase()}${text.slice(1)}.`;
}

/** @param {string} isoTime */
export function formatTime(isoTime) {
  return new Date(isoTime).toLocaleTimeString(undefined, { timeStyle: "short" });
}

/** @param {string} isoTime */
export function formatDateTime(isoTime) {
  return new Date(isoTime).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });
}
