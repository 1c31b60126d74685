// A browser, and the console in it as an operator handles it.

import { chromium, firefox } from "playwright-core";
import { PATIENCE_MS, program } from "./process.js";

const QUIET = [
  "--disable-gpu",
  "--disable-quic",
  "--disable-background-networking",
  "--disable-component-update",
  "--disable-sync",
];

export const PHONE = { viewport: { width: 375, height: 700 }, hasTouch: true };

export const startChromium = () => chromium.launch({ executablePath: program("CHROMIUM", "chromium"), args: QUIET });

/** An ordinary Firefox, driven over WebDriver BiDi. Playwright 1.65 and later need a newer one than the ESR. */
export const startFirefox = (env) =>
  firefox.launch({
    channel: "moz-firefox",
    executablePath: program("FIREFOX", "firefox-esr"),
    env: { ...process.env, ...env },
    timeout: 2 * PATIENCE_MS,
  });

export async function newProfile(browser, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, locale: "en-US", ...options });
  context.setDefaultTimeout(PATIENCE_MS);
  return context;
}

/** Puts into `faults` a page's errors, and anything that it asks for outside the console's address. */
function watchForFaults(page, url, faults) {
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => faults.push(`a script ran: ${dialog.message()}`));
  page.on("console", (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()));
  page.on("request", (request) => request.url().startsWith(url) || faults.push(request.url()));
}

/** A tab for the console at `url`. It loads nothing until `logIn` or `visit`. */
export async function openTab(context, url, faults) {
  const page = await context.newPage();
  watchForFaults(page, url, faults);
  const dialog = page.getByRole("dialog");
  /** While a dialog is open, nothing else can be reached. */
  const front = page.locator("body:not(:has(dialog[open])), dialog[open]");
  const button = (name, within = front) => within.getByRole("button", { name, exact: true });
  const field = (label) => front.getByLabel(label, { exact: true });

  async function submitLogin(name = "guest", password = "guest") {
    await page.locator(".login [name=username]").fill(name);
    await page.locator(".login [name=password]").fill(password);
    await page.locator(".login form button").click();
  }
  const loaded = () => page.waitForFunction(() => document.querySelector("h1") && !document.querySelector(".loading"));

  return {
    page,
    dialog,
    button,
    field,
    loaded,
    submitLogin,
    press: (name, within) => button(name, within).click(),
    link: (name) => page.getByRole("link", { name, exact: true }).first(),
    row: (text) => page.getByRole("row").filter({ hasText: text }),
    shown: (text) => page.getByText(text).filter({ visible: true }).first().waitFor(),
    text: (selector = "main") => page.locator(selector).innerText(),
    async logIn(name, password) {
      await page.goto(`${url}/`);
      await submitLogin(name, password);
      await page.locator(".shell").waitFor();
    },
    /** Opens a page, and waits until all of it has loaded. */
    async visit(path) {
      await page.goto(`${url}/#/${path}`);
      // The address changes a moment before the console hears of it.
      await page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() => setTimeout(resolve))));
      await loaded();
    },
    /** Adds a line of arguments or headers. Without a type, the form chooses one. */
    async addLine(name, value, type) {
      await button("Add a line").click();
      const line = front.locator(".pair").last();
      await line.getByLabel("Key").fill(name);
      if (type) await line.getByLabel("Type of the value").selectOption({ label: type });
      await line.getByLabel("Value", { exact: true }).fill(value);
    },
  };
}
