// Runs Perfetto's trace processor, which its web UI has as a WebAssembly worker, under Node.js.
// usage: node perfetto_engine.js DIRECTORY < requests > replies, both as the processor's RPC stream.
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const directory = process.argv[2];
const read = (name) => fs.readFileSync(path.join(directory, path.basename(name)));

// As much of a browser's worker as the engine uses.
globalThis.self = globalThis;
globalThis.WorkerGlobalScope = class {};
globalThis.location = { href: "http://localhost/engine_bundle.js" };
globalThis.XMLHttpRequest = class {
  open(_method, url) {
    this.response = read(url);
  }
  send() {}
};
const { stdout } = process;
delete globalThis.process;
console.log = console.error;

vm.runInThisContext(read("engine_bundle.js").toString());
const port = { postMessage: (reply) => stdout.write(reply) };
self.onmessage({ data: port });
setTimeout(() => port.onmessage({ data: new Uint8Array(fs.readFileSync(0)) }));
