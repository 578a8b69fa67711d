// Sorts and matches records.
using System.Linq;
using System.Text.RegularExpressions;

static int Fibonacci(int n) => n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2);

for (int round = 0; round < 150; round++) {
    Enumerable.Range(0, 10000).Select(i => (Id: i * 7919 % 10007, Name: $"item {i}"))
        .OrderBy(each => each.Id).Count(each => Regex.IsMatch(each.Name, @"\d+7$"));
    Fibonacci(29);
}
