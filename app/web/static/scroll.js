// The scroll container is `column-reverse`: `scrollTop` is 0 at the end, and negative above it.

import { getElement } from "./dom.js";

const END_THRESHOLD_PIXELS = 120;

const scrollContainer = getElement("scroll-container");

export function initScrollButton() {
  const button = getElement("scroll-to-end");
  scrollContainer.onscroll = () => {
    button.hidden = scrollContainer.scrollTop > -END_THRESHOLD_PIXELS;
  };
  button.onclick = scrollToEnd;
}

export function scrollToEnd() {
  scrollContainer.scrollTop = 0;
}
