module shop;

struct Cart(T)
{
	pragma(inline, false) T total(T n) const { return n * 3; }
}

pragma(inline, false) long price(int n) { return Cart!long().total(n) + 1; }

int main(string[] args) { return price(cast(int) args.length) == 0; }
