import assert from "node:assert/strict";
import { test } from "node:test";

import { withDataFolder } from "./shell";

test("the data folder is quoted, and comes before a command's own arguments", () => {
  assert.equal(
    withDataFolder("sudo tenantry run -- tenantry x", "/srv/it's $& here"),
    String.raw`sudo tenantry --dir '/srv/it'\''s $& here' run -- tenantry x`,
  );
});

test("the default folder and other code are left alone", () => {
  assert.equal(withDataFolder("tenantry top", null), "tenantry top");
  assert.equal(withDataFolder("tenantry.toml", "/srv"), "tenantry.toml");
});
