// Signs in, polls the proxy, and has each part drawn.

/* global AbortSignal, scrollBy, scrollY */
/** @import {Detail, State} from "./data.js" */
import { drawDetail } from "./detail.js";
import { part, timeOfDay } from "./elements.js";
import { choose, drawList, isHeld, release, takeIn } from "./list.js";
import { drawOverview } from "./overview.js";
import { drawSetup } from "./setup.js";

const POLL_MS = 1000;
const PATIENCE_MS = 3000;
const BASE = location.pathname.replace(/\/$/, "");

let key = sessionStorage.getItem("key") ?? "";
let refreshes = 0;
/** @type {State | undefined} */
let lastState;
/** It stays on the page after the proxy has dropped it. @type {Detail | undefined} */
let lastDetail;

/** @param {string} path */
function get(path) {
  const headers = key ? { authorization: `Bearer ${key}` } : undefined;
  return fetch(`${BASE}/${path}`, { headers, cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
}

/** @param {string} text @param {"live" | "stale" | "locked"} mode */
function tell(text, mode) {
  // A screen reader would otherwise say it at each poll.
  if (part("status").textContent !== text) part("status").textContent = text;
  document.body.className = mode;
  part("login").hidden = mode !== "locked";
  part("main").hidden = mode === "locked" || !lastState;
  part("logout").hidden = mode === "locked" || !key;
}

/** @param {State} state @param {number | undefined} id */
async function fetchDetail(state, id) {
  const row = state.requests.find((request) => request.id === id);
  const response = row && (await get(`requests/${id}`));
  /** @type {Detail | undefined} */
  const detail = response?.ok ? await response.json() : undefined;
  // The proxy may have restarted between the two answers, and given the id to another request.
  if (detail && detail.unix_ms === row?.unix_ms) return detail;
  return lastDetail?.id === id ? lastDetail : undefined;
}

/** @param {State} state @param {number | undefined} shown */
function draw(state, shown) {
  const listTop = () => part("requests").getBoundingClientRect().top;
  const before = listTop();
  drawOverview(state);
  drawList(state.requests, shown);
  drawDetail(shown, lastDetail, state);
  drawSetup(state);
  const shift = listTop() - before;
  if (shift && isHeld()) {
    // The parts above the list have grown. A page that is shorter than its window needs room to scroll as far.
    document.body.style.minHeight = `calc(100vh + ${scrollY + shift}px)`;
    scrollBy(0, shift);
  }
  const mode = state.observing && "observing only: outcomes are what the guard would do";
  tell(["Live", mode, state.caller, `capture ${state.capturing ? "on" : "off"}`].filter(Boolean).join(" · "), "live");
}

async function refresh() {
  const turn = ++refreshes;
  try {
    const response = await get("state");
    /** @type {State} */
    const state = await response.json();
    if (turn !== refreshes) return;
    if (response.status === 401) return tell(key ? "That key is unknown." : "This proxy needs a key.", "locked");
    if (!response.ok) throw new Error(response.statusText);
    // An id means something only to one caller of one process.
    if (state.started_ms !== lastState?.started_ms || state.caller !== lastState.caller) {
      release();
      lastDetail = undefined;
    }
    lastState = state;
    const shown = takeIn(state.requests);
    const detail = await fetchDetail(state, shown);
    if (turn !== refreshes) return;
    lastDetail = detail;
    draw(state, shown);
  } catch {
    if (turn === refreshes) tell(`The proxy does not answer.${lastState ? ` This is how it stood at ${timeOfDay(lastState.now_ms)}.` : ""}`, "stale");
  }
}

part("login").onsubmit = (event) => {
  event.preventDefault();
  // A header cannot carry anything else, and the request would then fail before it is sent.
  key = /** @type {HTMLInputElement} */ (part("key")).value.trim().replace(/[^ -~]/g, "?");
  /** @type {HTMLFormElement} */ (part("login")).reset();
  sessionStorage.setItem("key", key);
  void refresh();
};

part("logout").onclick = () => {
  sessionStorage.removeItem("key");
  // A new document holds nothing of the caller's.
  location.reload();
};

part("requests").onclick = ({ target }) => {
  const row = /** @type {Element} */ (target).closest("button");
  if (row) choose(Number(row.value));
  void refresh();
};

part("follow").onclick = () => {
  release();
  void refresh();
};

part("all-plugins").onclick = () => {
  const button = part("all-plugins");
  const expands = button.ariaExpanded !== "true";
  Object.assign(button, { ariaExpanded: String(expands), textContent: expands ? "Show fewer" : "Show all" });
  if (lastState) drawSetup(lastState);
};

part("span").onchange = () => lastState && drawOverview(lastState);

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resume) => setTimeout(resume, POLL_MS));
}
