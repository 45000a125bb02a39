// SPDX-License-Identifier: MIT OR Apache-2.0
// workers.js HOST PORT FILE WORKERS ROUNDS
//
// Each worker thread talks to an echo server over one short connection after another, and closes
// each with data unread. Meanwhile it keeps reading a file, so numbers pass between connections,
// files and threads. Any byte in the wrong place fails the program.
'use strict';
const assert = require('node:assert');
const { once } = require('node:events');
const fs = require('node:fs/promises');
const net = require('node:net');
const { Worker, isMainThread, threadId } = require('node:worker_threads');

const [host, port, file, workers, rounds] = process.argv.slice(2);

async function converse(name) {
  const socket = net.connect(Number(port), host).setEncoding('latin1');
  for (let turn = 0; turn < 10; turn++) {
    const sent = `${name}.${turn};`;
    let received = '';
    socket.write(sent);
    while (received.length < sent.length) {
      await once(socket, 'readable');
      received += socket.read() ?? '';
    }
    assert.strictEqual(received, sent);
  }
  socket.write('left unread');
  socket.destroy();
}

async function work() {
  const content = await fs.readFile(file, 'latin1');
  let talking = true;
  const reading = (async () => {
    while (talking) assert.strictEqual(await fs.readFile(file, 'latin1'), content);
  })();
  for (let round = 0; round < rounds; round++) await converse(`${threadId}.${round}`);
  talking = false;
  await reading;
}

async function main() {
  const start = () => new Worker(__filename, { argv: process.argv.slice(2) });
  const ends = await Promise.all(Array.from({ length: workers }, () => once(start(), 'exit')));
  console.log(`${ends.filter(([status]) => status === 0).length} correct`);
}

isMainThread ? main() : work();
