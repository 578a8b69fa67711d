/* Linker names as they are shown. */
#include "base/buffer.h"
#include "dso/symbolize/demangle.h"
#include "tests/unit/harness.h"

static const struct {
	const char *linker_name, *plain;
	const char *signature; /* NULL where it is the same */
} examples[] = {
	{ .linker_name = "", .plain = "" },
	{ .linker_name = "main", .plain = "main" },
	{ .linker_name = "_Z", .plain = "_Z" },
	{ .linker_name = "_Run", .plain = "_Run" },
	{ .linker_name = "i", .plain = "i" }, /* a mangled type, but not a mangled function */

	{ .linker_name = "parse.cold", .plain = "parse" },
	{ .linker_name = "parse.cold.12", .plain = "parse" },
	{ .linker_name = "parse.localalias", .plain = "parse" },
	{ .linker_name = "parse.llvm.18446744073709551615", .plain = "parse" },
	{ .linker_name = "parse.lto_priv.0.constprop.1.isra.0.part.3.cold", .plain = "parse" },
	{ .linker_name = "parse.llvm.7.warm", .plain = "parse" },
	{ .linker_name = "parse.org.0", .plain = "parse" },
	{ .linker_name = ".cold", .plain = ".cold" },
	{ .linker_name = "memcpy@@GLIBC_2.14", .plain = "memcpy" },
	{ .linker_name = "memcpy@GLIBC_2.2.5", .plain = "memcpy" },
	{ .linker_name = "memcpy@plt", .plain = "memcpy@plt" },
	{ .linker_name = "memcpy@GLIBC_2.2.5@plt", .plain = "memcpy@plt" },

	{ .linker_name = "_Z3addii", .plain = "add", .signature = "add(int, int)" },
	{ .linker_name = "_ZL3adddd.isra.0.cold",
	  .plain = "add",
	  .signature = "add(double, double)" },
	{ .linker_name = "_ZNK2ns3Box4sizeEv",
	  .plain = "ns::Box::size",
	  .signature = "ns::Box::size() const" },
	{ .linker_name = "_Z3maxIlET_S0_S0_",
	  .plain = "max<long>",
	  .signature = "max<long>(long, long)" },
	{ .linker_name = "_ZN12_GLOBAL__N_14stepEv",
	  .plain = "(anonymous namespace)::step",
	  .signature = "(anonymous namespace)::step()" },
	{ .linker_name = "_ZZ4mainENKUliE_clEi",
	  .plain = "main::{lambda(int)#1}::operator()",
	  .signature = "main::{lambda(int)#1}::operator()(int) const" },
	{ .linker_name = "_ZZ4mainEN1M1fEv", .plain = "main::M::f", .signature = "main::M::f()" },
	{ .linker_name = "_ZZ4mainEN1M1fE_0v",
	  .plain = "main::M::f#2",
	  .signature = "main::M::f()#2" },
	{ .linker_name = "_ZZ4mainEN1M1fE__10_v",
	  .plain = "main::M::f#12",
	  .signature = "main::M::f()#12" },
	{ .linker_name = "_ZZ4mainEN6MODE_01fEv",
	  .plain = "main::MODE_0::f",
	  .signature = "main::MODE_0::f()" },
	{ .linker_name = "add" NAME_OVERLOAD "2", .plain = "add", .signature = "add#2" },
	{ .linker_name = "_Z3addi\t_Z3addl\tsum.cold",
	  .plain = "add | sum",
	  .signature = "add(int) | add(long) | sum" },
	{ .linker_name = "_Znwm@plt",
	  .plain = "operator new@plt",
	  .signature = "operator new(unsigned long)@plt" },
	{ .linker_name = "_ZdlPv@@GLIBCXX_3.4",
	  .plain = "operator delete",
	  .signature = "operator delete(void*)" },

	{ .linker_name = "_ZN4core3fmt5write17h0123456789abcdefE", .plain = "core::fmt::write" },
	{ .linker_name = "_ZN4core3fmt5write17h0123456789abcdefE.llvm.42",
	  .plain = "core::fmt::write" },
	{ .linker_name = "_ZN4core3ptr23drop_in_place$LT$u8$GT$17h0123456789abcdefE",
	  .plain = "core::ptr::drop_in_place<u8>" },
	{ .linker_name = "_ZN4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE",
	  .plain = "main::{{closure}}",
	  .signature = "main::{{closure}}#01234567" },
	{ .linker_name = "_RNvNtCs1234_7mycrate3foo3bar", .plain = "mycrate::foo::bar" },

	{ .linker_name = "_GLOBAL__I_setup", .plain = "global constructors keyed to setup" },
	{ .linker_name = "_GLOBAL__sub_I_main", .plain = "_GLOBAL__sub_I_main" },

	{ .linker_name = "camlShop__spin_81", .plain = "Shop.spin_81" },
	{ .linker_name = "camlShop__my__total_89", .plain = "Shop.my__total_89" },
	{ .linker_name = "camlShop__$2b$21_85", .plain = "Shop.+!_85" },
	{ .linker_name = "camlShop__spin$27_81", .plain = "Shop.spin'_81" },
	{ .linker_name = "camlDune__exe__Main__entry", .plain = "Dune.exe.Main.entry" },
	{ .linker_name = "camlStdlib__List.map_334", .plain = "Stdlib.List.map_334" },
	{ .linker_name = "camlStdlib.$40_196", .plain = "Stdlib.@_196" },
	{ .linker_name = "camlStdlib__Map$add_436", .plain = "Stdlib.Map.add_436" },
	{ .linker_name = "camlShop$$$2b$$21_85", .plain = "Shop.+!_85" },
	{ .linker_name = "camlShop.f$0a$", .plain = "Shop.f$0a$" },
	{ .linker_name = "caml_alloc__small", .plain = "caml_alloc__small" },
	{ .linker_name = "camlHelper_init.part.0", .plain = "camlHelper_init" },

	{ .linker_name = "_Dmain", .plain = "D main" },
	{ .linker_name = "_D4shop4cart5totalFiAyaZ5innerMFlZl.isra.0",
	  .plain = "shop.cart.total.inner",
	  .signature = "shop.cart.total(int, immutable(char)[]).inner(long)" },
	{ .linker_name = "_D4shop4cart__T4CartTlZQi4spinMxFlZl",
	  .plain = "shop.cart.Cart!(long).Cart.spin",
	  .signature = "shop.cart.Cart!(long).Cart.spin(long) const" },
	{ .linker_name = "_DoWork", .plain = "_DoWork" },
	{ .linker_name = "_D3Init", .plain = "_D3Init" },

	{ .linker_name = "Lshop/Cart$Line;add(I[[JLjava/lang/String;)V",
	  .plain = "shop.Cart$Line.add",
	  .signature = "shop.Cart$Line.add(int, long[][], java.lang.String)" },
	{ .linker_name = "LCart;<init>()V", .plain = "Cart.<init>", .signature = "Cart.<init>()" },
	{ .linker_name = "Lshop/Cart;::total", .plain = "shop.Cart.total" },
	{ .linker_name = "LCart;add(I", .plain = "LCart;add(I" },
	{ .linker_name = "LCart;add(Q)V", .plain = "LCart;add(Q)V" },
	{ .linker_name = "LoadAll", .plain = "LoadAll" },

	{ .linker_name = "_ada_shop" NAME_ADA, .plain = "shop" },
	{ .linker_name = "shop__cart__Oadd.isra.0" NAME_ADA, .plain = "shop.cart.\"+\"" },
	{ .linker_name = "shop__workerTKB.1" NAME_ADA, .plain = "shop.worker" },
	{ .linker_name = "shop__spin__2.4" NAME_ADA,
	  .plain = "shop.spin",
	  .signature = "shop.spin#2" },
	{ .linker_name = "shop__cartIP" NAME_ADA, .plain = "shop__cartIP" },
	{ .linker_name = "aSO__bSO__cSO__dSO" NAME_ADA, .plain = "aSO__bSO__cSO__dSO" },
	{ .linker_name = "uv__io_poll", .plain = "uv__io_poll" },

	{ .linker_name = "net/http.(*conn).serve.func1", .plain = "net/http.(*conn).serve.func1" },
	{ .linker_name = "main.init.0", .plain = "main.init.0" },
	{ .linker_name = "main.part", .plain = "main.part" },
	{ .linker_name = "main.cold" NAME_VERBATIM, .plain = "main.cold" },
};

TEST_LOOP(names_are_shown_plainly, ARRAY_SIZE(examples))
{
	AUTO_FREE char *plain = name_plain(examples[_i].linker_name);
	AUTO_FREE char *signature = name_signature(examples[_i].linker_name);

	ck_assert_str_eq(plain, examples[_i].plain);
	ck_assert_str_eq(signature, examples[_i].signature ?: examples[_i].plain);
}

TEST(a_name_beyond_libibertys_own_limit_is_demangled)
{
	AUTO(buffer_free) struct buffer name = {};
	AUTO_FREE char *plain = NULL;

	buffer_printf(&name, "_Z1fI");
	for (int i = 0; i < 200; i++)
		buffer_printf(&name, "9Parameter");
	buffer_printf(&name, "Evv");
	plain = name_plain(buffer_text(&name));
	ck_assert(starts_with(plain, "f<Parameter, Parameter, "));
}

TEST_LOOP(a_name_nested_without_end_is_left_alone, 2)
{
	AUTO(buffer_free) struct buffer name = {};
	AUTO_FREE char *signature = NULL;

	buffer_printf(&name, "_Z1f");
	for (int i = 0; i < (_i ? 1000000 : 8000); i++)
		buffer_printf(&name, "P");
	buffer_printf(&name, "i");
	signature = name_signature(buffer_text(&name));
	ck_assert(streq(signature, buffer_text(&name)));
}
