// The list of requests. It follows the traffic until someone uses it, and then no row moves.

/** @import {Row} from "./data.js" */
import { badge, duration, element, part, timeOfDay, update } from "./elements.js";

/** The latest first. @type {Row[]} */
let listed = [];
/** @type {number | undefined} */
let chosen;

export function isHeld() {
  return chosen !== undefined || part("requests").scrollTop > 0 || part("traffic").querySelector("#requests:hover, #detail:hover, #requests :focus") !== null;
}

/** Drops the choice, and goes back to the latest requests. */
export function release() {
  [listed, chosen] = [[], undefined];
  part("requests").replaceChildren();
}

/** @param {number} id */
export function choose(id) {
  chosen = id;
}

/** Takes in the proxy's requests, and returns the id of the one to show: the chosen one, or else the latest that has ended. @param {Row[]} requests */
export function takeIn(requests) {
  const byId = new Map(requests.map((request) => [request.id, request]));
  listed = isHeld() && listed.length ? listed.map((request) => byId.get(request.id) ?? request) : requests;
  return chosen ?? (listed.find((request) => request.outcome !== "running") ?? listed.at(0))?.id;
}

/** @param {Row} request */
function gist({ outcome, tools = [], status, reason }) {
  if (reason) return `${status}: ${reason}`;
  return { running: "", cancelled: "the client hung up" }[outcome] ?? (tools.join(", ") || "text");
}

/** @param {Row[]} requests @param {number | undefined} shown */
export function drawList(requests, shown) {
  const list = part("requests");
  const rows = listed.map((request) => {
    const { id, unix_ms, outcome, total_us } = request;
    const row = document.getElementById(`request-${id}`) ?? Object.assign(element("button", ""), { id: `request-${id}`, value: id });
    row.ariaPressed = String(id === shown);
    update(row, request, () => [element("span", "muted", timeOfDay(unix_ms)), badge(outcome), element("span", "", gist(request)), element("span", "muted", duration(total_us))]);
    return row;
  });
  // A row that is put back would lose its focus, and a click that has begun on it.
  if (rows.some((row, at) => row !== list.children[at])) list.replaceChildren(...rows);
  const newer = (requests.at(0)?.id ?? 0) - (listed.at(0)?.id ?? 0);
  part("empty").hidden = rows.length > 0;
  part("follow").hidden = !newer && chosen === undefined;
  part("follow").textContent = newer ? `Show ${newer.toLocaleString()} newer` : "Follow the latest";
}
