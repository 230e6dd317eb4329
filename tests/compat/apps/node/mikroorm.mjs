import { EntityGenerator } from "@mikro-orm/entity-generator";
import { EntitySchema, MikroORM } from "@mikro-orm/postgresql";
import { connection, runCommands, version } from "./commands.mjs";

const entity = (name, id, more = {}) =>
  new EntitySchema({ name, properties: { id: { ...id, primary: true }, note: { type: "text" }, ...more } });

const entities = [
  entity("Customer", { type: "integer" }, version > 1 && { email: { type: "text", nullable: true } }),
  entity("Purchase", { type: "bigint" }),
  entity("Invoice", { type: "integer", generated: "identity" }),
  entity("Payment", { type: "integer", generated: "by default as identity" }),
  ...(version > 1 ? [entity("Refund", { type: "integer" })] : []),
];
const { database: dbName, ...server } = connection;
const schemaGenerator = { ignoreSchema: process.env.IGNORE_SCHEMA?.split(",") ?? [] };
const orm = await MikroORM.init({ ...server, dbName, entities, schemaGenerator, extensions: [EntityGenerator] });

const pending = async () => (await orm.schema.getUpdateSchemaSQL({ wrap: false })).split("\n").filter(Boolean);
const sync = () => orm.schema.updateSchema({ wrap: false });

await runCommands({
  pending,
  // The kinds of statement that a sync would run, without their tables.
  plan: async () => [...new Set((await pending()).map((statement) => statement.replace(/\."\w+".*/, "")))].join("\n"),
  sync,
  attempt: () => sync().catch(({ code }) => `refused with ${code}`),
  async write() {
    const manager = orm.em.fork();
    const rows = entities.flatMap((entity) => ["a", "b"].map((note) => manager.create(entity, { note })));
    await manager.flush();
    return rows.map(({ id }) => id).join(" ");
  },
  empty: () => orm.em.execute(`TRUNCATE ${entities.map(({ name }) => name)} RESTART IDENTITY`),
  inspect: async () => (await orm.entityGenerator.generate()).join("\n"),
});
await orm.close();
