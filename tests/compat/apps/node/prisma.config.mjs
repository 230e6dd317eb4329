import { PrismaPg } from "@prisma/adapter-pg";
import pg from "pg";
import { connection } from "./commands.mjs";

// The engine's queries of the catalog return "char" and name, and arrays of them, which the adapter does not know.
const AS_TEXT = { 18: 25, 19: 25, 1002: 1009, 1003: 1009 };

class Client extends pg.Client {
  constructor(options) {
    super(options);
    this.connection.on("rowDescription", ({ fields }) => {
      for (const field of fields) {
        field.dataTypeID = AS_TEXT[field.dataTypeID] ?? field.dataTypeID;
      }
    });
  }
}

// The WebAssembly schema engine, which is part of the package.
export default {
  experimental: { adapter: true },
  engine: "js",
  adapter: async () => new PrismaPg({ ...connection, Client, allowExitOnIdle: true }),
  schema: "schema.prisma",
};
