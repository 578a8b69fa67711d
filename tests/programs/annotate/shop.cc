#include "spin.h"

namespace shop
{
KEEP void price(int)
{
	SPIN(60); /* int */
}

KEEP void price(double)
{
	SPIN(30); /* double */
}

template <class T> struct cart {
	KEEP void operator[](int)
	{
		SPIN(30); /* index */
	}
	KEEP void sum()
	{
		SPIN(30); /* sum */
	}
};
} // namespace shop

int main()
{
	shop::price(1);
	shop::price(1.0);
	shop::cart<int>()[0];
	shop::cart<int>().sum();
	shop::cart<char>().sum();
}
