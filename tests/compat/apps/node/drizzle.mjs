import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { connection, runCommands, url, version } from "./commands.mjs";

// Only the CommonJS build of drizzle-kit's API loads.
const require = createRequire(import.meta.url);
const { pushSchema } = require("drizzle-kit/api");
const { getTableName, sql } = require("drizzle-orm");
const { drizzle } = require("drizzle-orm/node-postgres");
const { bigserial, integer, pgSequence, pgTable, serial, text } = require("drizzle-orm/pg-core");

const table = (name, id, more = {}) => pgTable(name, { id: id.primaryKey(), note: text(), ...more });

const tables = {
  customer: table("customer", serial(), version > 1 && { rank: integer().generatedByDefaultAsIdentity() }),
  purchase: table("purchase", bigserial({ mode: "number" })),
  invoice: table("invoice", integer().generatedAlwaysAsIdentity({ startWith: 1000 })),
  payment: table("payment", integer().generatedByDefaultAsIdentity({ increment: version > 1 ? 10 : 1 })),
  ...(version > 1 && { refund: table("refund", serial()) }),
};
const tickets = pgSequence("tickets", { startWith: 100, increment: 50 });
const database = drizzle({ connection });

// Its spinner would write frames that depend on time.
async function plan() {
  const { write } = process.stdout;
  process.stdout.write = () => true;
  try {
    return await pushSchema({ ...tables, tickets }, database);
  } finally {
    process.stdout.write = write;
  }
}

await runCommands({
  pending: async () => (await plan()).statementsToExecute,
  sync: async () => (await plan()).apply(),
  async write() {
    const rows = [(await database.execute(sql`SELECT nextval('tickets')`)).rows];
    const notes = [{ note: "a" }, { note: "b" }];
    for (const table of Object.values(tables)) {
      rows.push(await database.insert(table).values(notes).returning());
    }
    return rows;
  },
  async empty() {
    await database.execute(`TRUNCATE ${Object.values(tables).map(getTableName)} RESTART IDENTITY`);
  },
  inspect() {
    execFileSync("node_modules/.bin/drizzle-kit", ["pull", "--dialect=postgresql", `--url=${url}`, "--out=pulled"]);
    // The tables come in the order in which their queries finish.
    return readFileSync("pulled/schema.ts", "utf8")
      .trim()
      .split(/\n+(?=export)/)
      .slice(1)
      .sort()
      .join("\n");
  },
});
await database.$client.end();
