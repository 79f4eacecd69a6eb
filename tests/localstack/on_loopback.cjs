// Preloaded into LocalStack's Node back ends. The Kinesis one has no setting for its address.
const net = require("node:net");

const listenAnywhere = net.Server.prototype.listen;

net.Server.prototype.listen = function listenOnLoopback(where, ...rest) {
  const callback = rest.find((argument) => typeof argument === "function");
  return listenAnywhere.call(this, { host: "127.0.0.1", port: Number(where.port ?? where) }, callback);
};
