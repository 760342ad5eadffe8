// Imports the example workflows as a user does: chooses credentials, changes settings, and adds nodes of their own.
import { readFileSync } from "node:fs";

export const example = (name) => readFileSync(new URL(`../../examples/n8n/${name}`, import.meta.url), "utf8");

const CREDENTIAL_OF_NODE = { postgres: "postgres", crypto: "crypto", n8n: "n8nApi" };

export const node = (name, type, typeVersion, parameters) => ({
  name,
  type: `n8n-nodes-base.${type}`,
  typeVersion,
  parameters,
  position: [1100, 520],
});

/** Stands for a mail: it posts its item. */
export const post = (url, name = "Mail") =>
  node(name, "httpRequest", 4.2, {
    method: "POST",
    url,
    sendBody: true,
    specifyBody: "json",
    jsonBody: "={{ $json }}",
  });

export const wait = (seconds) => node("Wait", "wait", 1.1, { amount: seconds, unit: "seconds" });

export const letNothingThrough = () =>
  node("Nothing", "filter", 2.2, {
    conditions: {
      options: { typeValidation: "strict", version: 2 },
      conditions: [{ leftValue: "={{ false }}", operator: { type: "boolean", operation: "true", singleValue: true } }],
      combinator: "and",
    },
  });

/** Adds each branch, a list of nodes, after the node `from`. */
export function attach(workflow, from, branches) {
  for (const branch of branches) {
    let previous = from;
    for (const one of branch) {
      workflow.nodes.push(one);
      workflow.connections[previous] ??= { main: [[]] };
      workflow.connections[previous].main[0].push({ node: one.name, type: "main", index: 0 });
      previous = one.name;
    }
  }
  return workflow;
}

export const named = (workflow, name) => workflow.nodes.find((one) => one.name === name);

export const createCredential = async (editor, type, data) => {
  const { id, name } = await editor("POST", "/credentials", { name: type, type, data });
  return { id, name };
};

export async function publish(editor, workflow, credentials) {
  for (const one of workflow.nodes) {
    const type = CREDENTIAL_OF_NODE[one.type.split(".")[1]];
    if (type) one.credentials = { [type]: credentials[type] };
  }
  const { id, versionId } = await editor("POST", "/workflows", workflow);
  await editor("POST", `/workflows/${id}/activate`, { versionId });
  return id;
}
