import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;

/** Burns a set amount of CPU time, in ms. With a second argument, it then waits for its input. */
public class Work {
    static int fib(int n) {
        return n < 2 ? n : fib(n - 1) + fib(n - 2);
    }

    public static void main(String[] args) throws Exception {
        ThreadMXBean threads = ManagementFactory.getThreadMXBean();
        long end = threads.getCurrentThreadCpuTime() + Long.parseLong(args[0]) * 1000000;

        while (threads.getCurrentThreadCpuTime() < end) fib(25);
        if (args.length > 1) {
            System.out.println(ProcessHandle.current().pid());
            System.in.read();
        }
    }
}
