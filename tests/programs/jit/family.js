// Burns CPU time in a function of another name in the main thread, a worker and two children.
const { execFileSync, fork } = require("child_process");
const { Worker, isMainThread } = require("worker_threads");

function spin() {
  let sum = 0;
  for (let i = 0; i < 3e7; i++) sum = (sum * 31 + i) % 1009;
  return sum;
}

const roles = {
  inMain: () => spin() + 1,
  inWorker: () => spin() + 2,
  inFork: () => spin() + 3,
  inSpawned: () => spin() + 4,
};

roles[isMainThread ? process.argv[2] || "inMain" : "inWorker"]();
if (isMainThread && !process.argv[2]) {
  new Worker(__filename, { env: process.env, execArgv: process.execArgv });
  fork(__filename, ["inFork"]);
  execFileSync(process.execPath, [__filename, "inSpawned"], { env: {} });
}
