// The three rates by which usage is shown.

/** @type {(one: Figure, other: Figure) => Figure} */
const sum = (one, other) => (one === null || other === null ? null : one + other);

/** @param {Step} step */
export const cpu = (step) => step.cpu_cores;

/** @param {Step} step */
export const disk = (step) =>
  sum(step.disk_read_bytes_per_second, step.disk_write_bytes_per_second);

/** @param {Step} step */
export const network = (step) =>
  sum(step.net_sent_bytes_per_second, step.net_received_bytes_per_second);
