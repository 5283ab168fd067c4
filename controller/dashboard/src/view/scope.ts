// Which rows belong to the host and the workflow on show.

import type { View } from "./url";

/** Whether `name` is `ancestor`, or one of its descendants. */
export const isWithin = (name: string, ancestor: string) =>
  name === ancestor || name.startsWith(`${ancestor}/`);

/** A limit or a target on an ancestor or on a child concerns the workflow too. */
export const concernsWorkflow = ({ workflow }: View, name: string) =>
  workflow === null || isWithin(name, workflow) || isWithin(workflow, name);

/** For a limit's scope: "cluster", "host:HOST" or "device:HOST/DEVICE". */
export const concernsHost = ({ host }: View, scope: string) =>
  host === null ||
  scope === "cluster" ||
  scope === `host:${host}` ||
  scope.startsWith(`device:${host}/`);
