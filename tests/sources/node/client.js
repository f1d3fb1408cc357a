// A SCADA client for the tests of Koopline's OPC UA server. Each line of JSON on standard input names one of the
// actions below and its arguments, and is answered by a line that starts with "=".
const readline = require("node:readline");
const ua = require("node-opcua");

const FIELDS = ["EventId", "EventType", "SourceName", "Message", "Severity", "Retain", "ClientUserId"];
const STATES = ["ActiveState.Id", "AckedState.Id", "ConditionId"];
const folder = process.argv[2];
const sessions = {};

const plain = (value) => {
  if (value instanceof ua.LocalizedText) return value.text;
  if (value instanceof ua.NodeId || Buffer.isBuffer(value)) return value.toString();
  return value;
};
const shown = (data) => ({ value: data.value.value, status: data.statusCode.name, time: data.sourceTimestamp });

const actions = {
  async connect({ name, url, policy, mode, user, password }) {
    const client = ua.OPCUAClient.create({
      securityMode: mode ?? (policy ? "SignAndEncrypt" : "None"),
      securityPolicy: ua.SecurityPolicy[policy ?? "None"],
      connectionStrategy: { maxRetry: 0 },
      endpointMustExist: false,
      clientCertificateManager: new ua.OPCUACertificateManager({
        rootFolder: folder,
        automaticallyAcceptUnknownCertificate: true,
      }),
    });
    try {
      await client.connect(url);
      const login = user && { type: ua.UserTokenType.UserName, userName: user, password };
      sessions[name] = { client, session: await client.createSession(login), changes: [], events: [] };
    } catch (error) {
      await client.disconnect();
      throw error;
    }
  },
  close: ({ name }) => sessions[name].client.disconnect(),
  async read({ name, nodes }) {
    return (await sessions[name].session.read(nodes.map((nodeId) => ({ nodeId })))).map(shown);
  },
  async find({ name, path }) {
    const found = await sessions[name].session.translateBrowsePath(ua.makeBrowsePath("ObjectsFolder", path));
    return found.targets[0].targetId.toString();
  },
  async write({ name, node, value }) {
    const data = { value: { dataType: ua.DataType.Double, value } };
    return (await sessions[name].session.write({ nodeId: node, attributeId: ua.AttributeIds.Value, value: data })).name;
  },
  async subscribe({ name, nodes, ofType }) {
    const own = sessions[name];
    own.subscription = await own.session.createSubscription2({
      requestedPublishingInterval: 1,
      requestedMaxKeepAliveCount: 20,
      requestedLifetimeCount: 2000,
      publishingEnabled: true,
    });
    const both = ua.TimestampsToReturn.Both;
    const group = ua.ClientMonitoredItemGroup.create(
      own.subscription,
      nodes.map((nodeId) => ({ nodeId, attributeId: ua.AttributeIds.Value })),
      { queueSize: 1000 },
      both,
    );
    group.on("changed", (item, data, place) => own.changes.push({ node: nodes[place], ...shown(data) }));
    await new Promise((resolve) => group.once("initialized", resolve));
    const names = [...FIELDS, ...STATES];
    const filter = ua.constructEventFilter(names, ofType && ua.ofType(ofType));
    const events = await own.subscription.monitor(
      { nodeId: "Server", attributeId: ua.AttributeIds.EventNotifier },
      { queueSize: 1000, filter },
      both,
    );
    events.on("changed", (fields) =>
      own.events.push(Object.fromEntries(fields.map((field, place) => [names[place], plain(field.value)]))),
    );
    return own.subscription.publishingInterval;
  },
  changes: ({ name }) => sessions[name].changes,
  events: ({ name }) => sessions[name].events,
  async refresh({ name }) {
    const { session, subscription } = sessions[name];
    return (await ua.callConditionRefresh(session, subscription.subscriptionId)).name;
  },
  async acknowledge({ name, condition, event, comment }) {
    const { session } = sessions[name];
    return (await session.acknowledgeCondition(ua.coerceNodeId(condition), Buffer.from(event), comment)).name;
  },
};

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const { action, ...given } = JSON.parse(line);
    const answer = await Promise.resolve(actions[action](given)).then(
      (result) => ({ result: result ?? null }),
      (error) => ({ error: error.message }),
    );
    console.log(`=${JSON.stringify(answer)}`);
  }
  process.exit();
}

main();
