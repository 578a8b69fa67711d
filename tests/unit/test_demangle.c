/* Linker names as they are shown. */
#include "base/buffer.h"
#include "dso/symbolize/demangle.h"
#include "tests/unit/harness.h"

static const struct {
	const char *linker_name, *plain;
	const char *signature; /* NULL where it is the same */
} examples[] = {
	{ "", "" },
	{ "main", "main" },
	{ "_Z", "_Z" },
	{ "_Run", "_Run" },
	{ "i", "i" }, /* a mangled type, but not a mangled function */

	{ "parse.cold", "parse" },
	{ "parse.cold.12", "parse" },
	{ "parse.localalias", "parse" },
	{ "parse.llvm.18446744073709551615", "parse" },
	{ "parse.lto_priv.0.constprop.1.isra.0.part.3.cold", "parse" },
	{ ".cold", ".cold" },
	{ "memcpy@@GLIBC_2.14", "memcpy" },
	{ "memcpy@GLIBC_2.2.5", "memcpy" },
	{ "memcpy@plt", "memcpy@plt" },
	{ "memcpy@GLIBC_2.2.5@plt", "memcpy@plt" },

	{ "_Z3addii", "add", "add(int, int)" },
	{ "_ZL3adddd.isra.0.cold", "add", "add(double, double)" },
	{ "_ZNK2ns3Box4sizeEv", "ns::Box::size", "ns::Box::size() const" },
	{ "_Z3maxIlET_S0_S0_", "max<long>", "max<long>(long, long)" },
	{ "_ZN12_GLOBAL__N_14stepEv", "(anonymous namespace)::step",
	  "(anonymous namespace)::step()" },
	{ "_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()",
	  "main::{lambda(int)#1}::operator()(int) const" },
	{ "_ZZ4mainEN1M1fEv", "main::M::f", "main::M::f()" },
	{ "_ZZ4mainEN1M1fE_0v", "main::M::f#2", "main::M::f()#2" },
	{ "_ZZ4mainEN1M1fE__10_v", "main::M::f#12", "main::M::f()#12" },
	{ "_ZZ4mainEN6MODE_01fEv", "main::MODE_0::f", "main::MODE_0::f()" },
	{ "add" NAME_OVERLOAD "2", "add", "add#2" },
	{ "_Z3addi\t_Z3addl\tsum.cold", "add | sum", "add(int) | add(long) | sum" },
	{ "_Znwm@plt", "operator new@plt", "operator new(unsigned long)@plt" },
	{ "_ZdlPv@@GLIBCXX_3.4", "operator delete", "operator delete(void*)" },

	{ "_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write" },
	{ "_ZN4core3fmt5write17h0123456789abcdefE.llvm.42", "core::fmt::write" },
	{ "_ZN4core3ptr23drop_in_place$LT$u8$GT$17h0123456789abcdefE",
	  "core::ptr::drop_in_place<u8>" },
	{ "_ZN4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE", "main::{{closure}}",
	  "main::{{closure}}#01234567" },
	{ "_RNvNtCs1234_7mycrate3foo3bar", "mycrate::foo::bar" },

	{ "net/http.(*conn).serve.func1", "net/http.(*conn).serve.func1" },
	{ "main.init.0", "main.init.0" },
	{ "main.part", "main.part" },
	{ "main.cold" NAME_VERBATIM, "main.cold" },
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
	AUTO(buffer_free) struct buffer name = { 0 };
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
	AUTO(buffer_free) struct buffer name = { 0 };
	AUTO_FREE char *signature = NULL;

	buffer_printf(&name, "_Z1f");
	for (int i = 0; i < (_i ? 1000000 : 8000); i++)
		buffer_printf(&name, "P");
	buffer_printf(&name, "i");
	signature = name_signature(buffer_text(&name));
	ck_assert(streq(signature, buffer_text(&name)));
}
