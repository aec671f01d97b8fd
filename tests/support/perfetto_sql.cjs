// Runs Perfetto's WebAssembly trace processor, a web worker script, under Node.
// Its RPC bytes go over standard input and output.
// Usage: node perfetto_sql.cjs FOLDER     (the one with engine_bundle.js and the .wasm files)
const fs = require('fs');
const path = require('path');
const vm = require('vm');

const folder = process.argv[2];
const NOISE = /mprotect|Loading trace|^\s*$/;
const say = (line) => NOISE.test(line) || console.error(line);

// The worker reads its .wasm with a synchronous request, which is answered from disk.
class XMLHttpRequest {
  open(_, url) {
    this.file = path.join(folder, path.basename(url));
  }
  send() {
    this.response = new Uint8Array(fs.readFileSync(this.file)).buffer;
  }
}

const worker = {
  console: {log: say, warn: say, error: say},
  WorkerGlobalScope: class {},
  location: {href: 'file:///engine_bundle.js'},
  crypto: require('crypto').webcrypto,
  XMLHttpRequest, Uint8Array, URL, TextDecoder, TextEncoder, performance, setTimeout, clearTimeout,
};
worker.self = worker;
vm.runInNewContext(fs.readFileSync(path.join(folder, 'engine_bundle.js'), 'utf8'), worker);

// The bytes lie in the engine's own memory, and a write to a pipe may finish later: copy them.
const port = {postMessage: (bytes) => process.stdout.write(Buffer.from(bytes))};
worker.onmessage({data: port});
process.stdin.on('data', (data) => port.onmessage({data}));
