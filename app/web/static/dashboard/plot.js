// What all uPlot charts share: colors, axis style, and sizing.

import { createElement } from "./components.js";

// Mid tones, so that one canvas works on a light page, on a dark one and on paper.
export const PRIMARY_COLOR = "#1b9e82";
export const SECONDARY_COLOR = "#c9791c";
export const DANGER_COLOR = "#d9573f";
const LABEL_COLOR = "#7b8288";
const GRID_COLOR = "#80868c2e";

export const Y_AXIS = {
  stroke: LABEL_COLOR,
  font: "12px system-ui, sans-serif",
  ticks: { show: false },
  grid: { stroke: GRID_COLOR, width: 1 },
};
export const X_AXIS = { ...Y_AXIS, grid: { show: false }, gap: 9, size: 28 };

const BASE_OPTIONS = {
  legend: { show: false },
  cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
  padding: [10, 16, 0, 0],
};
const PLOT_HEIGHT = 220; // must match `.plot` in components.css

/**
 * Returns an element that plots `data` once it has a width, and frees the plot when it is removed.
 */
export function createPlot(description, options, data) {
  const element = createElement("div.plot", { role: "img", "aria-label": description });
  let plot = null;
  const observer = new ResizeObserver(() => {
    const size = { width: element.clientWidth, height: options.height ?? PLOT_HEIGHT };
    if (!element.isConnected) {
      observer.disconnect();
      plot?.destroy();
    } else if (plot) {
      plot.setSize(size);
    } else {
      plot = new uPlot({ ...BASE_OPTIONS, ...options, ...size }, data, element);
    }
  });
  observer.observe(element);
  return element;
}
