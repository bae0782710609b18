// Drives an agent with the official JavaScript client, and prints what it saw as JSON.
import { randomUUID } from "node:crypto";
import { SendMessageRequest, ListTasksRequest, TaskState } from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory, RestTransportFactory } from "@a2a-js/sdk/client";

const [url, binding] = process.argv.slice(2);
const Transport = binding === "JSONRPC" ? JsonRpcTransportFactory : RestTransportFactory;
const client = await new ClientFactory({ transports: [new Transport()] }).createFromUrl(url);
const options = { serviceParameters: { Authorization: `Bearer ${process.env.SHOAL_TOKEN}` } };
const contextId = randomUUID();

function saying(text, kind = "say") {
  const messageId = `${kind}-${randomUUID()}`;
  const message = { messageId, contextId, role: "ROLE_USER", parts: [{ text }] };
  return SendMessageRequest.fromJSON({ message });
}

const sent = await client.sendMessage(saying("hello"), options);
const got = await client.getTask({ id: sent.id }, options);
const streamed = [];
for await (const event of client.sendMessageStream(saying("again"), options)) {
  streamed.push(event.payload.$case);
}
const asking = await client.sendMessage(saying("", "ask"), options);
const canceled = await client.cancelTask({ id: asking.id }, options);
const listed = await client.listTasks(ListTasksRequest.fromJSON({ contextId }), options);
const late = await client.cancelTask({ id: sent.id }, options).catch((error) => error.name);

console.log(
  JSON.stringify({
    output: got.artifacts[0].parts[0].content.value,
    streamed,
    states: [asking, canceled].map((task) => TaskState[task.status.state]),
    listed: listed.totalSize,
    late,
  }),
);
