import { DataSource, EntitySchema } from "typeorm";
import { connection, runCommands, version } from "./commands.mjs";

const identity = (type, generatedIdentity) => ({ type, generated: "identity", generatedIdentity });
const entity = (name, id, more = {}) =>
  new EntitySchema({ name, columns: { id: { ...id, primary: true }, note: { type: "text" }, ...more } });

const entities = [
  entity("customer", { type: "int", generated: true }, version > 1 && { rank: { type: "int", generated: true } }),
  entity("purchase", { type: "bigint", generated: true }),
  entity("invoice", identity("int", "ALWAYS")),
  entity("payment", identity("bigint", "BY DEFAULT")),
  ...(version > 1 ? [entity("refund", { type: "smallint", generated: true })] : []),
];
const { user: username, ...server } = connection;
const source = await new DataSource({ type: "postgres", ...server, username, entities }).initialize();
const tables = entities.map(({ options }) => options.name);

await runCommands({
  pending: async () => (await source.driver.createSchemaBuilder().log()).upQueries.map(({ query }) => query),
  sync: () => source.synchronize(),
  async write() {
    const rows = [];
    for (const table of tables) {
      rows.push(await source.getRepository(table).save([{ note: "a" }, { note: "b" }]));
    }
    return rows;
  },
  empty: () => source.query(`TRUNCATE ${tables} RESTART IDENTITY`),
  async inspect() {
    const runner = source.createQueryRunner();
    const columns = [];
    for (const table of tables) {
      columns.push((await runner.getTable(table)).columns);
    }
    await runner.release();
    return columns;
  },
});
await source.destroy();
