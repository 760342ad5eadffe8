import { createFormatter, createParser, createProgram, DEFAULT_CONFIG } from "ts-json-schema-generator";
import { DefinitionType, ObjectType, SchemaGenerator } from "ts-json-schema-generator";

const config = {
  ...DEFAULT_CONFIG,
  path: "src/relays/messages.ts",
  tsconfig: "tsconfig.json",
  type: "InboxMessage",
  skipTypeCheck: true,
  functions: "hide",
};

/** Stripe's own objects are left undescribed. They are huge, and differ by API version. */
const stripeObjects = {
  supportsNode: (node) => node.typeName && /^Stripe\b/.test(node.typeName.getText()),
  createType: () => new DefinitionType("StripeObject", new ObjectType("stripe-object", [], [], true)),
};

/** The text of the JSON Schema for what `deliver` posts, made from the source's types. */
export function messagesSchema() {
  const program = createProgram(config);
  const parser = createParser(program, config, (parsers) => parsers.addNodeParser(stripeObjects));
  try {
    const schema = new SchemaGenerator(program, parser, createFormatter(config), config).createSchema(config.type);
    schema.definitions.StripeObject.description = "As in Stripe's API reference. Its field `object` says which it is.";
    // A later release may add a field. The generator's own option for that loses the types of inherited fields.
    const open = (key, value) => (key === "additionalProperties" && value === false ? undefined : value);
    return `${JSON.stringify(schema, open, 2)}\n`;
  } catch ({ message, diagnostic }) {
    // The error holds the whole syntax tree, and Vitest would run out of memory while it prints that.
    throw new Error(`${message} In ${diagnostic?.file?.fileName}, at character ${diagnostic?.start}.`);
  }
}
