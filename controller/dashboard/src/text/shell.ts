// Commands that can be pasted into a shell.

export const quote = (word: string) =>
  /^[\w./:@+=,-]+$/.test(word) ? word : `'${word.replaceAll("'", String.raw`'\''`)}'`;

/** Adds `--dir` to a `tenantry` command. It goes first, since all after `--` is not Tenantry's. */
export function withDataFolder(command: string, folder: string | null): string {
  if (folder === null) return command;
  return command.replace(/^(sudo )?tenantry(?= )/, (start) => `${start} --dir ${quote(folder)}`);
}
