// A lint. The controller's Chart.js comes from a crate that is not its makers', and browsers run it
// only if it has the digest in index.html. That must therefore be the digest of the makers' file.

import { createHash } from "node:crypto";
import { readFileSync } from "node:fs";

const original = readFileSync("node_modules/chart.js/dist/chart.umd.js");
const wanted = `sha256-${createHash("sha256").update(original).digest("base64")}`;
const page = readFileSync("index.html", "utf8");
const found = page.match(/src="dashboard\/chart\.js"\s+integrity="([^"]*)"/)?.[1];
if (found !== wanted) {
  throw new Error(`index.html gives Chart.js the digest ${found}, but its makers' has ${wanted}`);
}
