// The command line that every application here has. orms.rs describes it.
import assert from "node:assert/strict";

export const version = Number(process.argv[2]);

const { PGHOST: host, PGPORT: port, PGUSER: user, PGPASSWORD: password, PGDATABASE: database } = process.env;
export const connection = { host, port: Number(port), user, password, database };
export const url = `postgresql://${user}:${password}@${host}:${port}/${database}`;

// `pending` returns the statements that `sync` would run.
export async function runCommands({ pending, sync, ...others }) {
  const commands = {
    ...others,
    async sync() {
      const statements = await pending();
      await sync();
      return statements.join("\n");
    },
    verify: async () => assert.deepEqual(await pending(), []),
  };
  for (const name of process.argv.slice(3)) {
    const result = await commands[name]();
    console.log(`${name}:\n${typeof result === "string" ? result : JSON.stringify(result ?? null, null, 1)}`);
  }
}
