import java.util.Comparator;
import java.util.stream.IntStream;

/** Sorts and matches records. */
public class Work {
    record Item(int id, String name) {}

    static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

    public static void main(String[] arguments) {
        for (int round = 0; round < 100; round++) {
            IntStream.range(0, 10000).mapToObj(i -> new Item(i * 7919 % 10007, "item " + i))
                .sorted(Comparator.comparing(Item::id)).filter(each -> each.name().matches(".*\\d+7")).count();
            fibonacci(30);
        }
    }
}
