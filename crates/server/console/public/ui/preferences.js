// The language and theme switches, and the product's mark beside which they stand.

import { h } from "../lib/dom.js";
import { language, switchLanguage, t } from "../lib/i18n.js";
import { icon } from "./icons.js";

const systemTheme = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
const theme = () => localStorage.getItem("theme") ?? systemTheme();

export function applyTheme() {
  document.documentElement.dataset.theme = theme();
}

function switchTheme() {
  const other = theme() === "dark" ? "light" : "dark";
  // Choosing the system's theme goes back to following the system.
  if (other === systemTheme()) localStorage.removeItem("theme");
  else localStorage.setItem("theme", other);
}

export const brand = () => h("a", { class: "brand", href: "#/" }, h("img", { src: "icon.svg", alt: "" }), "WeirMQ");

/** @param {() => void} redraw */
export function preferences(redraw) {
  /** @param {string} id @param {() => void} change @param {Attributes} attributes @param {Child} label */
  function toggle(id, change, attributes, label) {
    const onclick = () => {
      change();
      redraw();
      document.getElementById(id)?.focus();
    };
    return h("button", { id, type: "button", class: "button quiet", onclick, ...attributes }, label);
  }
  const [lang, name] = language() === "en" ? ["zh-CN", "中文"] : ["en", "English"];
  const themeName = theme() === "dark" ? t("Light theme") : t("Dark theme");
  return [
    toggle("language", switchLanguage, { lang }, name),
    toggle("theme", switchTheme, { title: themeName, "aria-label": themeName }, icon("theme")),
  ];
}
