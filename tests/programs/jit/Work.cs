// Burns a set amount of CPU time, in ms, in the library's precompiled code and in a method of its
// own. Then it prints its environment, and runs the rest of its arguments.
using System;
using System.Collections;
using System.Diagnostics;
using System.Numerics;

static class Work
{
    static int Fib(int n) => n < 2 ? n : Fib(n - 1) + Fib(n - 2);

    static double CpuMs() => Process.GetCurrentProcess().TotalProcessorTime.TotalMilliseconds;

    static void Burn(int ms, Action work)
    {
        for (var end = CpuMs() + ms; CpuMs() < end;)
            work();
    }

    static void Main(string[] args)
    {
        Burn(int.Parse(args[0]), () => BigInteger.Pow(7, 20000).ToString());
        Burn(int.Parse(args[0]), () => Fib(28));
        foreach (DictionaryEntry each in Environment.GetEnvironmentVariables())
            Console.WriteLine(each.Key + "=" + each.Value);
        if (args.Length > 1)
            Process.Start(args[1], args[2..]).WaitForExit();
    }
}
