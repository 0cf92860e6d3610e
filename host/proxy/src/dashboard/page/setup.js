// The backends and the plugins.

/** @import {Plugin, State} from "./data.js" */
import { badge, element, own, part, update } from "./elements.js";

/** On a narrow screen, each cell stands under its `label`. @param {string} label @param {Node | string} content */
function cell(label, content, className = "muted") {
  const made = element("td", className, content);
  made.dataset.label = label;
  return made;
}

/** @param {Plugin} plugin @param {number} faults */
function pluginRow(plugin, faults) {
  if (plugin.state === "failed") {
    const why = Object.assign(element("td", "whole", `The file ${plugin.cause}.`), { colSpan: 5 });
    return element("tr", "", element("th", "", plugin.from), element("td", "", badge("error", "not loaded")), why);
  }
  const { name, state, roles, grants, from, sha256 } = plugin;
  const facts = [cell("Roles", roles.join(", ")), cell("Grants", grants.join(", ") || "none"), cell("From", from), cell("SHA-256", sha256.slice(0, 12))];
  const mark = element("td", "", badge(state === "enabled" ? "passed" : "cancelled", state));
  return element("tr", "", element("th", "", name), mark, cell("Faults", faults.toLocaleString(), faults ? "error" : "muted"), ...facts);
}

/** @param {State} state */
function drawPlugins({ plugins, totals: { faults } }) {
  /** @param {Plugin} plugin */
  const faultsOf = (plugin) => (plugin.state === "enabled" ? (own(faults, plugin.name) ?? 0) : 0);
  /** @param {Plugin} plugin */
  const needsEye = (plugin) => plugin.state !== "enabled" || faultsOf(plugin) > 0;
  const sound = plugins.filter((plugin) => !needsEye(plugin));
  const rows = part("all-plugins").ariaExpanded === "true" ? [...plugins.filter(needsEye), ...sound] : plugins.filter(needsEye);
  update(part("plugins"), [rows, faults], () => rows.map((plugin) => pluginRow(plugin, faultsOf(plugin))));
  part("plugin-table").hidden = rows.length === 0;
  part("sound-plugins").textContent = `${sound.length} of ${plugins.length} are enabled and have had no fault.`;
}

/** @param {State} state */
export function drawSetup(state) {
  const { tokens } = state.totals;
  update(part("backends"), tokens, () =>
    Object.entries(tokens).map(([name, { prompt, completion }]) =>
      element("tr", "", element("th", "", name), cell("Tokens read", prompt.toLocaleString()), cell("Tokens written", completion.toLocaleString())),
    ),
  );
  drawPlugins(state);
}
