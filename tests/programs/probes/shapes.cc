/* Calls functions that have C++ names, and throws past none of them. */
#include <stdexcept>

#define KEEP __attribute__((noipa))

namespace shapes
{
KEEP long area(long side)
{
	return side * side;
}

KEEP long area(long width, long height)
{
	return width * height;
}

KEEP long depth(long n)
{
	volatile long below = n ? depth(n - 1) : 0;

	return below + 1;
}
} // namespace shapes

int main()
{
	for (long i = 0; i < 5; i++)
		shapes::area(i);
	shapes::area(2, 3);
	shapes::depth(3);
	try {
		throw std::runtime_error("thrown");
	} catch (const std::exception &) {
		return 0;
	}
}
