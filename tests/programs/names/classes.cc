// Private C++ functions, to which gcc gives no linkage name, each both inlined and out of line.
#define INLINE inline __attribute__((always_inline))

volatile int sink;
int (*volatile pointer)(long);

namespace outer
{
namespace
{
struct Counter {
	static INLINE int only_inlined(int n)
	{
		return sink += n;
	}
};

template <typename T> INLINE int scaled(T n)
{
	return Counter::only_inlined((int)n) * sink;
}
} // namespace

template <typename F> __attribute__((noinline)) int apply(F function)
{
	return function(sink) + scaled<long>(sink);
}
} // namespace outer

int main(int argc, char **)
{
	pointer = outer::scaled<long>;
	return outer::apply([argc](int n) __attribute__((noinline)) {
		return outer::Counter::only_inlined(n) + argc;
	});
}
