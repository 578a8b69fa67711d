<?php
// PHP moves its code only if it was loaded across a whole huge page, as in every other run.
if (!preg_match('/r-xp 0+ 00:00 0 *$|anon_hugepage/m', file_get_contents("/proc/self/maps"))) exit(1);

// Sorts, matches and serialises records.
function fibonacci(int $n): int { return $n < 2 ? $n : fibonacci($n - 1) + fibonacci($n - 2); }
for ($round = 0; $round < 60; $round++) {
    $records = array_map(fn($i) => ["id" => $i * 7919 % 10007, "name" => "item $i"], range(0, 9999));
    $records = json_decode(json_encode($records), true);
    usort($records, fn($a, $b) => $a["id"] <=> $b["id"]);
    preg_grep('/\d+7$/', array_column($records, "name"));
    fibonacci(26);
}
