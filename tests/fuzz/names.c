/* The demanglers. The input is a name, as a symbol table or a trace may hold it. */
#include "dso/symbolize/demangle.h"
#include "tests/fuzz/fuzz.h"

static void run(struct cursor in)
{
	AUTO_FREE char *name = fuzz_string(in), *plain = name_plain(name);
	AUTO_FREE char *signature = name_signature(name);

	INSIST(plain && signature);
	fuzz_touch_string(plain);
	fuzz_touch_string(signature);
}

static void sow(struct seeds *seeds)
{
	seed_literal(seeds, "camlStdlib__Map$$$2b$$21_85.cold");
	seed_literal(seeds, "camlShop.spin$27_81\tcamlShop__f");
	seed_literal(seeds, "_D4shop4cart__T4CartTlZQi4spinMxFlZl");
	seed_literal(seeds, "Lshop/Cart;add(I[[JLjava/lang/String;)V");
	seed_literal(seeds, "shop__Oadd__cartSO__2.4" NAME_ADA);
	seed_literal(seeds, "_ada_shop__poolDF___elabb" NAME_ADA);
}

FUZZ_TARGET("names", 20000)
