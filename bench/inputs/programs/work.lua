-- Sorts and matches records.
local function fibonacci(n) return n < 2 and n or fibonacci(n - 1) + fibonacci(n - 2) end
for _ = 1, 100 do
  local records = {}
  for i = 1, 10000 do records[i] = { id = i * 7919 % 10007, name = "item " .. i } end
  table.sort(records, function(a, b) return a.id < b.id end)
  for _, each in ipairs(records) do each.name:match("%d+7$") end
  fibonacci(29)
end
