// Node-RED's MQTT nodes have no setting for TCP_NODELAY, and without it a round trip takes 40 ms or more.
const net = require("net");
const connect = net.Socket.prototype.connect;
net.Socket.prototype.connect = function (...parameters) {
    this.setNoDelay(true);
    return connect.apply(this, parameters);
};

module.exports = {
    uiHost: "127.0.0.1",
    credentialSecret: false,
    telemetry: { enabled: false, updateNotification: false },
    externalModules: { palette: { allowInstall: false } },
    functionGlobalContext: { scorer: require("./scorer.js") },
};
