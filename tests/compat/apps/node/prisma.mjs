import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { PrismaPg } from "@prisma/adapter-pg";
import { connection, runCommands, url, version } from "./commands.mjs";

const key = "@default(autoincrement())";
const models = {
  customer: `id Int @id ${key}\n${version > 1 ? `rank Int ${key}` : ""}`,
  purchase: `id BigInt @id ${key}`,
  ...(version > 1 && { refund: `id Int @id ${key} @db.SmallInt` }),
};
const blocks = [
  'generator client {\nprovider = "prisma-client-js"\nengineType = "client"\noutput = "client"\n}',
  'datasource db {\nprovider = "postgresql"\nurl = env("DATABASE_URL")\n}',
  ...Object.entries(models).map(([name, fields]) => `model ${name} {\n${fields}\nnote String\n}`),
];
writeFileSync("schema.prisma", blocks.join("\n"));

// No telemetry, no survey, and no download of a native engine.
writeFileSync("no-engine", "");
const env = {
  ...process.env,
  CHECKPOINT_DISABLE: "1",
  CI: "1",
  DATABASE_URL: url,
  PRISMA_QUERY_ENGINE_LIBRARY: "no-engine",
  PRISMA_SCHEMA_ENGINE_BINARY: "no-engine",
};
const prisma = (command) => execFileSync("node_modules/.bin/prisma", command.split(" "), { env, encoding: "utf8" });
// A warning comes before the schema.
const pull = () => prisma("db pull --print").match(/^generator .*/ms)[0];

prisma("generate --no-hints");
const { PrismaClient } = await import("./client/index.js");
const client = new PrismaClient({ adapter: new PrismaPg(connection) });

await runCommands({
  // With this engine, `migrate diff` cannot read a database itself.
  async pending() {
    const [{ tables }] = await client.$queryRaw`SELECT count(*) AS tables FROM pg_tables WHERE schemaname = 'public'`;
    writeFileSync("pulled.prisma", tables ? pull() : blocks[1]);
    const script = prisma(
      "migrate diff --from-schema-datamodel pulled.prisma --to-schema-datamodel schema.prisma --script",
    );
    return script.split("\n").filter((line) => line && !line.startsWith("--"));
  },
  sync: () => prisma("db push --skip-generate"),
  async write() {
    const rows = [];
    for (const name of Object.keys(models)) {
      rows.push(...(await client[name].createManyAndReturn({ data: [{ note: "a" }, { note: "b" }] })));
    }
    return rows.map(Object.values).join("\n");
  },
  empty: () => client.$executeRawUnsafe(`TRUNCATE ${Object.keys(models)} RESTART IDENTITY`),
  inspect: pull,
});
await client.$disconnect();
