// Keeps one gesture from activating two controls, or a control that has just moved under the
// pointer.

const CLICK_SUSPENSION_MS = 600;

const suspensionTimers = new WeakMap();

/** Makes buttons ignore the second click of a double click, and an auto-repeating Enter key. */
export function installClickGuard() {
  const cancelOnButton = (event) => {
    if (!event.target.closest?.("button:not([data-repeatable])")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  const options = { capture: true };
  addEventListener("click", (event) => event.detail > 1 && cancelOnButton(event), options);
  addEventListener(
    "keydown",
    (event) => event.repeat && event.key === "Enter" && cancelOnButton(event),
    options,
  );
}

/**
 * Makes the buttons in `element` ignore the pointer briefly; the keyboard still works. Call it when
 * they appear or move. It covers what `event.detail` misses: double taps and background updates.
 */
export function suspendClicks(element) {
  clearTimeout(suspensionTimers.get(element));
  element.classList.add("clicks-suspended");
  const resumeClicks = () => element.classList.remove("clicks-suspended");
  suspensionTimers.set(element, setTimeout(resumeClicks, CLICK_SUSPENSION_MS));
}
