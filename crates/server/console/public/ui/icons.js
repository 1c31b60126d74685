// Line icons on a 20 by 20 grid.

import { html } from "../lib/html.js";

const PATHS = {
  overview: "M2 10h3.5l2.5-6 4 12 2.5-6H18",
  queues: "M3 6h14v8H3zM9.5 6v8M13.25 6v8",
  trace: "M5 3a2 2 0 1 0 0 4 2 2 0 0 0 0-4zM5 13a2 2 0 1 0 0 4 2 2 0 0 0 0-4zM5 7v6M10.5 5H17M10.5 15H17M10.5 10H15",
  scheduled: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM10 6.5V10l2.5 1.5",
  jobs: "M4 4v4h4M4.4 8A6 6 0 1 1 4.5 12.5",
  map: "M2.5 8h4v4h-4zM13.5 3h4v4h-4zM13.5 13h4v4h-4zM6.5 10H10M13.5 5H10v10h3.5",
  exchanges: "M3 10h5c3 0 3-5 6-5h3M8 10c3 0 3 5 6 5h3M15 3l2 2-2 2M15 13l2 2-2 2",
  bindings: "M8 6H6a4 4 0 0 0 0 8h2M12 6h2a4 4 0 0 1 0 8h-2M7 10h6",
  connections: "M7 3v4M13 3v4M5 7h10v2a5 5 0 0 1-10 0zM10 14v3.5",
  cluster: "M8 3h4v4H8zM2.5 13h4v4h-4zM13.5 13h4v4h-4zM8.5 7l-4 6M11.5 7l4 6M6.5 15h7",
  publish: "M17 3 3 8.5l6 2.5 2.5 6zM9 11l8-8",
  policies: "M3 6h8M15 6h2M13 4v4M3 14h2M9 14h8M7 12v4",
  users: "M10 3.5a3 3 0 1 0 0 6 3 3 0 0 0 0-6zM4 17c0-6 12-6 12 0",
  vhosts: "m10 3 7 4-7 4-7-4zM3 12l7 4 7-4",
  good: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM7 10l2 2.2L13 8",
  info: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM10 9.5v4M10 6.8v.1",
  alert: "M10 3 2.5 16.5h15zM10 8.5v3.5M10 14.2v.1",
  plus: "M10 4.5v11M4.5 10h11",
  remove: "m5.5 5.5 9 9M14.5 5.5l-9 9",
  search: "M9 3.5a5.5 5.5 0 1 0 0 11 5.5 5.5 0 0 0 0-11zM13 13l4 4",
  menu: "M3 5h14M3 10h14M3 15h14",
  theme: "M16.5 11.5A7 7 0 1 1 8.5 3.5a5.8 5.8 0 0 0 8 8z",
  logout: "M8 4H4v12h4M8 10h9M14 7l3 3-3 3",
};

/** @typedef {keyof typeof PATHS} IconName */

/** @param {IconName} name */
export const icon = (name) =>
  html`<svg class="icon" viewBox="0 0 20 20" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
