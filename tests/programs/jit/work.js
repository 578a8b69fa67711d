// Burns set amounts of CPU time in two functions. The arguments are those amounts, in ms.
function cpuMs() {
  const usage = process.cpuUsage();
  return (usage.user + usage.system) / 1000;
}

function fib(n) {
  return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

function sortWords(n) {
  const words = [];
  for (let i = 0; i < n; i++) words.push(String((i * 7919) % 1009));
  return words.sort((a, b) => a.length - b.length || (a < b ? -1 : 1)).length;
}

function burn(ms, work, size) {
  for (const end = cpuMs() + ms; cpuMs() < end; ) work(size);
}

burn(Number(process.argv[2]), fib, 24);
burn(Number(process.argv[3] ?? 200), sortWords, 5000);
