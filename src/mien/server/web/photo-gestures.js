// Pointer gestures in the viewer: swiping to a neighbour, and zooming by mouse. Touch screens zoom by themselves.

import { isTargetMatching } from "./keyboard.js";

const MIN_SWIPE_PIXELS = 60;

/**
 * Call `onSwipe` with 1 for a swipe to the left on `element`, and with -1 for one to the right.
 * @param {HTMLElement} element
 * @param {(offset: number) => unknown} onSwipe
 */
export function registerSwipe(element, onSwipe) {
  /** @type {number | undefined} Undefined unless a single finger is down. */
  let startX;
  element.onpointerdown = (event) => {
    const isSingleTouch = event.pointerType === "touch" && event.isPrimary;
    startX = isSingleTouch && !isTargetMatching(event, "video, .box-selector") ? event.clientX : undefined;
  };
  element.onpointerup = ({ clientX }) => {
    const distance = (startX ?? clientX) - clientX;
    if (Math.abs(distance) > MIN_SWIPE_PIXELS) onSwipe(Math.sign(distance));
  };
}

/**
 * Toggle the class `zoomed` of `element` when its image is clicked. The enlarged image pans with the mouse.
 * @param {HTMLElement} element
 */
export function registerZoom(element) {
  /** @param {MouseEvent} event */
  function panToPointer({ clientX, clientY }) {
    const { left, top } = element.getBoundingClientRect();
    element.style.setProperty("--zoom-origin", `${clientX - left}px ${clientY - top}px`);
  }

  element.onpointermove = panToPointer;
  element.onclick = (event) => {
    if (event.pointerType !== "mouse" || event.detail > 1 || !isTargetMatching(event, "img")) return;
    panToPointer(event);
    element.classList.toggle("zoomed");
  };
}
