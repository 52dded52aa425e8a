// One camera: its live video with boxes and names, and its status. Frames are requested only while they are visible.

import { fetchResponse, POLL_TIMEOUT_SECONDS, RequestScope, sleep } from "./api.js";
import { createElement, createIconButton, renderInlineCode, setChildren } from "./dom.js";
import { UserError } from "./errors.js";
import { FaceOverlay } from "./face-overlay.js";
import { formatCount, formatDateTime } from "./formatting.js";
import { decodeImage } from "./images.js";
import { addShortcutListener } from "./keyboard.js";
import { closeOverlay, getRoute, openOverlay } from "./route.js";
import { describeVisitor } from "./visit-list.js";

/** @import { CameraFrame, CameraStatus, Visitor } from "./types.js" */

const RETRY_DELAY_SECONDS = 2;
const MIN_FRAME_SIZE = 480;
const MAX_FRAME_SIZE = 1920;
const UNIT_SIZE = { width: 1, height: 1 };

/**
 * Return a phrase such as "Ada, 2 strangers".
 * @param {Visitor[]} visitors
 */
function describeVisitors(visitors) {
  const { strangers = [], others = [] } = Object.groupBy(visitors, ({ name, live }) =>
    name === null && live !== false ? "strangers" : "others",
  );
  const descriptions = [...new Set(others.map(describeVisitor))];
  if (strangers.length > 0) descriptions.push(formatCount(strangers.length, "stranger"));
  return descriptions.join(", ");
}

/**
 * Describe what the camera sees. Only `facesInFrame` are named without qualification, since `present` outlasts a
 * face by seconds. A person whose back is turned shows no face, so this never claims an empty scene.
 * @param {CameraStatus} camera
 * @param {Visitor[]} facesInFrame
 */
function describeScene({ present, motion, visits }, facesInFrame) {
  if (facesInFrame.length > 0) return describeVisitors(facesInFrame);
  if (present.length > 0) return `Just seen: ${describeVisitors(present.map((name) => ({ name, live: null })))}`;
  if (visits.some(({ live }) => live === false)) return "Just seen: a photo or a screen";
  return motion ? "Movement, no face seen" : "No face in view";
}

/** @param {CameraStatus | undefined} camera */
function describeState(camera) {
  if (!camera) return "No connection";
  if (!camera.up) return "Down";
  return camera.overloaded ? "Overloaded" : "Up";
}

/**
 * Convert `dataUrl` to a blob, because the content security policy allows no data URLs.
 * @param {string} dataUrl
 */
function parseJpegDataUrl(dataUrl) {
  return new Blob([Uint8Array.fromBase64(dataUrl.slice(dataUrl.indexOf(",") + 1))], { type: "image/jpeg" });
}

/** A view for `createKeyedList`. */
export class CameraCard {
  #name;
  /** @type {CameraStatus | undefined} Undefined while the server does not answer. */
  #status;
  /** @type {Visitor[]} */
  #facesInFrame = [];
  #isInViewport = false;
  #isStreaming = false;
  #streamScope = new RequestScope();
  #overlay = new FaceOverlay();
  #screen = createElement("div", { className: "media" });
  #statusBadge = createElement("span", { className: "status-badge" });
  #description = createElement("p", { className: "scene" });
  #problem = createElement("p", { className: "error" });
  #expandButton = createIconButton("expand", "Fill the screen", () => this.#toggleExpanded());

  /** @param {CameraStatus} camera */
  constructor({ name }) {
    this.#name = name;
    const title = createElement("h2", {}, name);
    const bar = createElement("div", { className: "camera-bar" }, title, this.#statusBadge, this.#description);
    bar.append(this.#expandButton);
    this.node = createElement(
      "article",
      { className: "card camera", ariaLabel: name },
      this.#screen,
      bar,
      this.#problem,
    );
    addShortcutListener(this.node, ({ key }) => {
      if (key === "Escape" && this.#isExpanded) this.#toggleExpanded();
    });
    new IntersectionObserver((entries) => {
      this.#isInViewport = Boolean(entries.at(-1)?.isIntersecting);
      this.updateStream();
    }).observe(this.#screen);
  }

  /** @param {CameraStatus} camera */
  update(camera) {
    this.#status = camera;
    this.node.classList.toggle("expanded", this.#isExpanded);
    this.#expandButton.ariaPressed = String(this.#isExpanded);
    this.#renderStatus();
    this.updateStream();
  }

  /** Remove the status and the frame, which may no longer be true. */
  markOutdated() {
    this.#status = undefined;
    this.#renderStatus();
    this.updateStream();
  }

  /** Start or stop the video, according to whether anyone can see it. */
  updateStream() {
    const isCovered = !this.#isExpanded && document.querySelector(".camera.expanded") !== null;
    const shouldStream = Boolean(this.#status?.up) && this.#isInViewport && !isCovered && !document.hidden;
    if (shouldStream === this.#isStreaming) return;
    this.#isStreaming = shouldStream;
    const signal = this.#streamScope.restart();
    this.#clearFrame();
    if (shouldStream) this.#streamFrames(signal);
  }

  get #isExpanded() {
    return getRoute().parameters.get("expand") === this.#name;
  }

  #toggleExpanded() {
    if (this.#isExpanded) closeOverlay("expand");
    else openOverlay({ expand: this.#name });
  }

  #renderStatus() {
    const { up = false, overloaded = false, problem } = this.#status ?? {};
    this.node.classList.toggle("down", !up);
    this.#statusBadge.textContent = describeState(this.#status);
    this.#statusBadge.classList.toggle("warning", !up || overloaded);
    setChildren(this.#problem, renderInlineCode(problem ?? ""));
    this.#renderDescription();
  }

  #renderDescription() {
    const status = this.#status;
    if (!status) setChildren(this.#description);
    else if (status.up) setChildren(this.#description, describeScene(status, this.#facesInFrame));
    else setChildren(this.#description, `Since ${formatDateTime(status.since)}`);
  }

  #clearFrame() {
    setChildren(this.#screen);
    this.#facesInFrame = [];
    this.#renderDescription();
  }

  /** @param {AbortSignal} signal */
  async #streamFrames(signal) {
    /** @type {number | undefined} */
    let sequence;
    while (!signal.aborted) {
      const screenPixels = Math.round(this.#screen.clientWidth * devicePixelRatio);
      const size = Math.min(Math.max(screenPixels, MIN_FRAME_SIZE), MAX_FRAME_SIZE);
      try {
        const query = { name: this.#name, after: sequence, size };
        const options = { query, signal, timeoutSeconds: POLL_TIMEOUT_SECONDS };
        const { status, body } = await fetchResponse("GET", "/api/cameras/frame", options);
        if (status === 204) continue;
        sequence = body.sequence;
        await this.#showFrame(body, signal);
      } catch (error) {
        if (!(error instanceof UserError)) throw error;
        this.#clearFrame(); // the status poll reports the cause
        await sleep(RETRY_DELAY_SECONDS);
      }
    }
  }

  /**
   * @param {CameraFrame} frame
   * @param {AbortSignal} signal
   */
  async #showFrame({ image: dataUrl, faces }, signal) {
    const image = await decodeImage(parseJpegDataUrl(dataUrl), `What ${this.#name} sees now`);
    signal.throwIfAborted();
    const annotations = faces.map((face) => {
      const title = describeVisitor(face);
      const isSpoof = face.live === false;
      const labels = [face.live ? `${title} · live` : title, isSpoof ? "Photo or screen" : title];
      return { box: face.box, title, labels, isIdentified: face.name !== null && !isSpoof, isSpoof };
    });
    if (!this.#screen.hasChildNodes()) setChildren(this.#screen, this.#overlay.node);
    this.#screen.style.setProperty("--frame-ratio", `${image.naturalWidth} / ${image.naturalHeight}`);
    this.#overlay.render(image, UNIT_SIZE, annotations);
    this.#facesInFrame = faces;
    this.#renderDescription();
  }
}
