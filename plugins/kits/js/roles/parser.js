import { definePlugin } from "./vendor/forgeguard-plugin/index.js";

export default definePlugin({
  name: "my-plugin",
  version: "0.1.0",
  description: "Reads `@run TOOL {arguments}` lines",
  markers: [{ "line-start": "@run " }],

  parse: (text) =>
    [...text.matchAll(/^@run (\S+) (.+)/gm)].map((found) => ({
      start: found.index,
      end: found.index + found[0].length,
      calls: [{ name: found[1], arguments: found[2] }],
    })),
});
