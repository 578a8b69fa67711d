// Sorts, matches and serialises records.
function records(count) {
  return Array.from({ length: count }, (_, i) => ({ id: (i * 7919) % 10007, name: `item ${i}` }));
}
function fibonacci(n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
function round() {
  const sorted = JSON.parse(JSON.stringify(records(10000))).sort((a, b) => a.id - b.id);
  return sorted.filter((each) => /\d+7$/.test(each.name)).length + fibonacci(28);
}
for (let i = 0; i < 240; i++) round();
