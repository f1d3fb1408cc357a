// A press as node-opcua serves it. Takes its settings as JSON in the first argument, prints "ready", and then
// writes values as told by lines of JSON on standard input: [[name, value, source time in ms], ...].
const readline = require("node:readline");
const ua = require("node-opcua");

const settings = JSON.parse(process.argv[2]);

async function main() {
  const secure = Boolean(settings.password);
  const server = new ua.OPCUAServer({
    host: "127.0.0.1",
    hostname: "127.0.0.1",
    port: settings.port,
    securityModes: [secure ? ua.MessageSecurityMode.SignAndEncrypt : ua.MessageSecurityMode.None],
    securityPolicies: [ua.SecurityPolicy[settings.policy ?? "None"]],
    allowAnonymous: !secure,
    userManager: { isValidUser: (user, password) => user === "koopline" && password === settings.password },
    serverCertificateManager: new ua.OPCUACertificateManager({
      rootFolder: `${settings.folder}/server`,
      automaticallyAcceptUnknownCertificate: false,
    }),
    userCertificateManager: new ua.OPCUACertificateManager({ rootFolder: `${settings.folder}/users` }),
    serverCapabilities: settings.capabilities ?? {},
  });
  await server.initialize();
  const space = server.engine.addressSpace;
  const variables = {};
  for (const [uri, names] of Object.entries(settings.namespaces)) {
    const namespace = space.registerNamespace(uri);
    const machine = uri.split(":").pop();
    const folder = namespace.addObject({ organizedBy: space.rootFolder.objects, browseName: machine });
    for (const [name, value] of Object.entries(names)) {
      const arrayType = Array.isArray(value) ? ua.VariantArrayType.Array : ua.VariantArrayType.Scalar;
      const variable = namespace.addVariable({
        componentOf: folder,
        nodeId: `s=${name}`,
        browseName: name,
        dataType: "Double",
        valueRank: Array.isArray(value) ? 1 : -1,
        minimumSamplingInterval: 0,
      });
      variables[`${machine}.${name}`] = (value, time) =>
        variable.setValueFromSource({ dataType: "Double", arrayType, value }, ua.StatusCodes.Good, time);
      variables[`${machine}.${name}`](value, new Date());
    }
  }
  await server.start();
  console.log("ready");
  for await (const line of readline.createInterface({ input: process.stdin })) {
    for (const [name, value, time] of JSON.parse(line)) variables[name](value, new Date(time));
  }
  process.exit(0);
}

main();
