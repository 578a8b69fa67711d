import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.util.Arrays;

/**
 * A known call graph. Arguments: the name of a job, and the CPU time in ms that each of two threads
 * spends on it. With a third it says "ready" after that, and goes on until it is ended. A name's
 * first part is its caller's name, so that a frame that is missing or out of place shows.
 */
public class Graph implements Runnable {
    interface Shape {
        int shape(int n);
    }

    static class Round implements Shape {
        public int shape(int n) {
            return n + 1;
        }
    }

    static class Square implements Shape {
        public int shape(int n) {
            return n * n;
        }
    }

    static class Flat implements Shape {
        public int shape(int n) {
            return n >> 1;
        }
    }

    static final Shape[] SHAPES = {new Round(), new Square(), new Flat()};
    static final byte[] BYTES = new byte[4096];
    static final RuntimeException FAILURE = new RuntimeException();
    static String[] arguments;
    static volatile int sink;

    static int calls_a_x(int n) {
        return n * 31 + 7;
    }

    static int calls_a(int n) {
        return calls_a_x(n) ^ calls_a_x(n + 1);
    }

    /** Some of its arguments go on the stack. */
    static long calls_b_y(long a, long b, long c, long d, long e, long f, long g, long h) {
        return a + b * c - d + e * f - g + h;
    }

    static int calls_b(int n) {
        return (int) calls_b_y(n, 1, n, 2, n, 3, n, 4) + 1;
    }

    static int calls(int n) {
        for (int i = 0; i < 2000; i++) n += calls_a(n) + calls_b(i) + SHAPES[i % 3].shape(n);
        return n;
    }

    static int stubs_copy(int n) {
        return Arrays.copyOf(BYTES, 2048 + (n & 1023)).length;
    }

    static int stubs_math(int n) {
        return (int) (100 * Math.sin(n) + Math.exp(n & 7));
    }

    static int stubs(int n) {
        for (int i = 0; i < 200; i++) n += stubs_copy(n) + stubs_math(i);
        return n;
    }

    static int throwing_a_x(int n) {
        if (n % 2 == 0) throw FAILURE;
        return n;
    }

    static int throwing_a(int n) {
        return throwing_a_x(n) + 1;
    }

    static int throwing(int n) {
        for (int i = 0; i < 200; i++) {
            try {
                n += throwing_a(i);
            } catch (RuntimeException e) {
                n++;
            }
        }
        return n;
    }

    static int deep_bottom(int n) {
        for (int i = 0; i < 100000; i++) n = n * 31 + i;
        return n;
    }

    static int deep_down(int depth, int n) {
        return depth == 1 ? deep_bottom(n) : deep_down(depth - 1, n) + 1;
    }

    static int deep(int n) {
        return deep_down(Integer.getInteger("depth", 300), n);
    }

    static int jni_native_back(int n) {
        for (int i = 0; i < 1000; i++) n = n * 31 + i;
        return n;
    }

    static native int jni_native(int n);

    static int jni(int n) {
        for (int i = 0; i < 100; i++) n += jni_native(n);
        return n;
    }

    static void work(String job, long ms) {
        ThreadMXBean threads = ManagementFactory.getThreadMXBean();
        long end = threads.getCurrentThreadCpuTime() + ms * 1000000;

        while (threads.getCurrentThreadCpuTime() < end) {
            if (job.equals("calls")) sink = calls(sink);
            if (job.equals("stubs")) sink = stubs(sink);
            if (job.equals("throwing")) sink = throwing(sink);
            if (job.equals("deep")) sink = deep(sink);
            if (job.equals("jni")) sink = jni(sink);
        }
    }

    public void run() {
        work(arguments[0], Long.parseLong(arguments[1]));
    }

    public static void main(String[] args) throws Exception {
        Thread other = new Thread(new Graph(), "other");

        arguments = args;
        if (args[0].equals("jni")) System.load(System.getProperty("library"));
        other.start();
        work(args[0], Long.parseLong(args[1]));
        other.join();
        if (args.length > 2) {
            System.out.println("ready");
            work(args[0], 600000);
        }
    }
}
