import std;
void main() { "a1".matchAll(regex(`\d`)).map!(m => m.hit.to!int).array.sort.writeln; }
