// Charts over time, drawn by uPlot in the colours of the theme.

import { h } from "../lib/dom.js";
import { compact, DAY_MS, dateTime } from "../lib/format.js";
import { t } from "../lib/i18n.js";
import { viewSignal } from "../lib/live.js";

const HEIGHT = 180;

/** @typedef {{label: string, colour: string, fill?: boolean}} Line */
/** @typedef {(value: number | null | undefined) => string} Format */

/** A canvas cannot read CSS variables, so an element resolves them. @param {string} name */
function themeColour(name, opacity = 1) {
  const probe = document.body.appendChild(h("span"));
  probe.style.color = `var(--${name})`;
  const [red, green, blue] = getComputedStyle(probe).color.match(/[\d.]+/g) ?? [];
  probe.remove();
  return `rgb(${red} ${green} ${blue} / ${opacity})`;
}

/** @param {number} ms @param {number} stepMs */
function timeLabel(ms, stepMs) {
  const text = dateTime(ms);
  return stepMs >= DAY_MS ? text.slice(5, 10) : text.slice(11, stepMs < 60_000 ? 19 : 16);
}

/**
 * `tick` writes the values on the axis, and `steps` are the distances allowed between them.
 * With `barMs`, each value is a bar that covers this long from its time.
 * @param {{lines: Line[], format: Format, tick?: Format, steps?: number[], barMs?: number}} options
 */
export function chart({ lines, format, tick = compact, steps, barMs }) {
  const element = h("div", "chart");
  const axis = {
    stroke: themeColour("muted"),
    font: `11px ${getComputedStyle(document.body).fontFamily}`,
    ticks: { show: false },
  };
  const bars = barMs ? uPlot.paths.bars?.({ align: 1, size: [0.86, 200], radius: 0.12 }) : undefined;
  /** The legend shows a line's newest value until the pointer picks another. @param {import("uplot")} plot @param {number} series */
  const newest = (plot, series) => (barMs ? null : plot.data[series].at(-1));
  const plot = new uPlot(
    {
      width: 0,
      height: HEIGHT,
      ms: 1,
      padding: [10, 18, 0, 0],
      cursor: { y: false, drag: { x: false, y: false } },
      legend: { markers: { width: 0, fill: (_, series) => `var(--${lines[series - 1].colour})` } },
      scales: {
        x: { range: (_, min, max) => [min, max + (barMs ?? 0)] },
        y: { range: (_, __, max) => [0, Math.max(max * 1.12, steps?.[0] ?? 1)] },
      },
      axes: [
        {
          ...axis,
          size: 28,
          space: 70,
          grid: { show: false },
          values: (_, times, _axis, _space, step) => times.map((ms) => timeLabel(ms, step)),
        },
        {
          ...axis,
          size: 58,
          space: 36,
          incrs: steps,
          grid: { stroke: themeColour("line"), width: 1 },
          values: (_, values) => values.map(tick),
        },
      ],
      series: [
        { label: t("Time"), value: (_, ms) => (ms == null ? "" : dateTime(ms).slice(5)) },
        ...lines.map(({ label, colour, fill }) => ({
          label,
          stroke: themeColour(colour),
          fill: fill ? themeColour(colour, barMs ? 0.85 : 0.1) : undefined,
          width: barMs ? 0 : 1.75,
          paths: bars,
          points: { show: false },
          /** @type {import("uplot").Series.Value} */
          value: (plot, value, series, index) => format(index == null ? newest(plot, series) : value),
        })),
      ],
    },
    [[], ...lines.map(() => [])],
    element,
  );
  const observer = new ResizeObserver(([{ contentRect }]) =>
    plot.setSize({ width: contentRect.width, height: HEIGHT }),
  );
  observer.observe(element);
  viewSignal().addEventListener("abort", () => {
    observer.disconnect();
    plot.destroy();
  });
  return {
    element,
    /** @param {number[]} times @param {(number | null)[][]} values */
    show(times, values) {
      plot.setData([times, ...values]);
      plot.setLegend({ idx: plot.cursor.idx ?? undefined });
    },
  };
}

/** Whole steps, for an axis that counts messages. */
export const WHOLE_STEPS = Array.from({ length: 12 }, (_, power) =>
  [1, 2, 5].map((digit) => digit * 10 ** power),
).flat();
