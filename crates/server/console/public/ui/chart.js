// Charts over time, drawn by uPlot in the colours of the theme.

import { compact, DAY_MS, dateTime } from "../lib/format.js";
import { component, html, useLayoutEffect, useRef } from "../lib/html.js";
import { language, t } from "../lib/i18n.js";
import { theme } from "./preferences.js";

const HEIGHT = 180;

/** @typedef {{label: string, colour: string, fill?: boolean}} Line */
/** @typedef {(value: number | null | undefined) => string} Format */

/** A canvas cannot read CSS variables, so an element resolves them. @param {string} name */
function themeColour(name, opacity = 1) {
  const probe = document.body.appendChild(document.createElement("span"));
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
 * @typedef {{lines: Line[], format: Format, tick?: Format, steps?: number[], barMs?: number}} Look
 */

/** @param {HTMLElement} element @param {Look} look */
function createPlot(element, { lines, format, tick = compact, steps, barMs }) {
  const axis = {
    stroke: themeColour("muted"),
    font: `11px ${getComputedStyle(document.body).fontFamily}`,
    ticks: { show: false },
  };
  const bars = barMs ? uPlot.paths.bars?.({ align: 1, size: [0.86, 200], radius: 0.12 }) : undefined;
  /** The legend shows a line's newest value until the pointer picks another. @param {import("uplot")} plot @param {number} series */
  const newest = (plot, series) => (barMs ? null : plot.data[series].at(-1));
  /** A bar lies after its time, so the nearest time may be that of the next. @type {import("uplot").Cursor.DataIdxRefiner} */
  const pointedAt = (plot, _, nearest, ms) =>
    barMs && nearest > 0 && plot.data[0][nearest] > ms ? nearest - 1 : nearest;
  return new uPlot(
    {
      width: 0,
      height: HEIGHT,
      ms: 1,
      padding: [10, 18, 0, 0],
      cursor: { y: false, drag: { x: false, y: false }, dataIdx: pointedAt },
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
}

export const chart = component((/** @type {{look: Look, times: number[], values: (number | null)[][]}} */ props) => {
  const { look, times, values } = props;
  const element = useRef(/** @type {HTMLElement | null} */ (null));
  const plot = useRef(/** @type {import("uplot") | null} */ (null));
  // A plot is painted in fixed colours and words, so it is made anew when they change.
  useLayoutEffect(() => {
    if (!element.current) return;
    const created = createPlot(element.current, look);
    plot.current = created;
    const observer = new ResizeObserver(([{ contentRect }]) =>
      created.setSize({ width: contentRect.width, height: HEIGHT }),
    );
    observer.observe(element.current);
    return () => {
      observer.disconnect();
      created.destroy();
    };
  }, [theme(), language(), look.barMs]);
  useLayoutEffect(() => {
    plot.current?.setData([times, ...values]);
    plot.current?.setLegend({ idx: plot.current.cursor.idx ?? undefined });
  });
  return html`<div class="chart" ref=${element} />`;
});

/** Whole steps, for an axis that counts messages. */
export const WHOLE_STEPS = Array.from({ length: 12 }, (_, power) =>
  [1, 2, 5].map((digit) => digit * 10 ** power),
).flat();
