import java.io.InputStream;
import java.util.function.IntUnaryOperator;

/**
 * Loads two classes of the same shape in turn, runs each, and has it unloaded, so that one's
 * methods and code come to lie where the other's were. Arguments: the rounds, the calls in each.
 */
public class Unloading extends ClassLoader {
    public static class Heads implements IntUnaryOperator {
        public int applyAsInt(int n) {
            for (int i = 0; i < 1000; i++) n = n * 31 + i;
            return n;
        }
    }

    public static class Tails implements IntUnaryOperator {
        public int applyAsInt(int n) {
            for (int i = 0; i < 1000; i++) n = n * 37 + i;
            return n;
        }
    }

    static volatile int sink;

    static void run(String name, int calls) throws Exception {
        byte[] bytes = new byte[4096];

        try (InputStream in = Unloading.class.getResourceAsStream(name + ".class")) {
            Class<?> fresh = new Unloading().defineClass(name, bytes, 0, in.read(bytes));
            IntUnaryOperator it = (IntUnaryOperator) fresh.getConstructor().newInstance();

            while (calls-- > 0) sink = it.applyAsInt(sink);
        }
    }

    static void runHeads(int calls) throws Exception {
        run("Unloading$Heads", calls);
    }

    static void runTails(int calls) throws Exception {
        run("Unloading$Tails", calls);
    }

    public static void main(String[] args) throws Exception {
        for (int round = Integer.parseInt(args[0]); round > 0; round--) {
            if (round % 2 == 0) runHeads(Integer.parseInt(args[1]));
            else runTails(Integer.parseInt(args[1]));
            System.gc();
        }
    }
}
