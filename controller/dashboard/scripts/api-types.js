// Writes the types of the controller's JSON from its protobuf file, so that tsc checks the
// dashboard against the API as it is.

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import protobuf from "protobufjs";

const PROTO = "../../crates/api/proto/tenantry/v1/controller.proto";
const SCALARS = {
  bool: "boolean",
  double: "number",
  string: "string",
  uint32: "number",
  uint64: "number",
};

function typeOf(field) {
  const type = SCALARS[field.type] ?? field.type;
  if (field.map) return `Record<string, ${type}>`;
  if (field.repeated) return `${type}[]`;
  return field.options?.proto3_optional ? `${type} | null` : type;
}

function declare(message) {
  const fields = message.fieldsArray.map((field) => `  ${field.name}: ${typeOf(field)};\n`);
  return `export interface ${message.name} {\n${fields.join("")}}\n`;
}

const { root } = protobuf.parse(readFileSync(PROTO, "utf8"), { keepCase: true });
const messages = root.lookup("tenantry.v1").nestedArray.filter((it) => it instanceof protobuf.Type);
mkdirSync("build", { recursive: true });
writeFileSync("build/api.ts", messages.map(declare).join("\n"));
