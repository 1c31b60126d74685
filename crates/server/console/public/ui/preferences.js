// The language and theme switches, and the product's mark beside which they stand.

import { html, redraw } from "../lib/html.js";
import { language, switchLanguage, t } from "../lib/i18n.js";
import { button, iconButton } from "./buttons.js";

const darkSystem = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (darkSystem.matches ? "dark" : "light");

export const theme = () => localStorage.getItem("theme") ?? systemTheme();

function apply() {
  document.documentElement.dataset.theme = theme();
  document.documentElement.lang = language();
  redraw();
}

/** Applies the theme and the language, and again when the system or another tab changes them. */
export function followPreferences() {
  darkSystem.addEventListener("change", apply);
  addEventListener("storage", apply);
  apply();
}

function switchTheme() {
  const other = theme() === "dark" ? "light" : "dark";
  // Choosing the system's theme goes back to following the system.
  if (other === systemTheme()) localStorage.removeItem("theme");
  else localStorage.setItem("theme", other);
  apply();
}

export const brand = () => html`<a class="brand" href="#/"><img src="icon.svg" alt="" />WeirMQ</a>`;

export function preferences() {
  const [lang, name] = language() === "en" ? ["zh-CN", "中文"] : ["en", "English"];
  function changeLanguage() {
    switchLanguage();
    apply();
  }
  return [
    button(name, changeLanguage, "quiet", { lang }),
    iconButton("theme", theme() === "dark" ? t("Light theme") : t("Dark theme"), switchTheme),
  ];
}
