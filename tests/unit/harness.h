/*
 * Unit tests register themselves. Write
 *
 *	TEST(sizes_are_rounded)
 *	{
 *		ck_assert_str_eq(say_size(1536).text, "1.5 KiB");
 *	}
 *
 * in tests/unit/test_NAME.c and list that file in tests/local.mk. The file is the suite NAME and
 * each test a case, so CK_RUN_SUITE=NAME or CK_RUN_CASE=sizes_are_rounded runs a part, and
 * CK_FORK=no suits a debugger. Files of the source tree are found under TOP_SRCDIR.
 */
#pragma once

/* Check has an old macro of the same name as the one in base/error.h. */
#pragma push_macro("fail")
#undef fail
#include <check.h>
#undef fail
#pragma pop_macro("fail")

#include "base/util.h"

void harness_add(const TTest *test, int rounds);

/* A test that runs `rounds` times, with `_i` counting from 0: for tables and seeds. */
#define TEST_LOOP(function, rounds)                                                                \
	static void function(int _i);                                                              \
	__attribute__((constructor)) static void add_##function(void)                              \
	{                                                                                          \
		static const TTest test = {                                                        \
			.name = #function, .fn = function, .file = __FILE__, .line = __LINE__      \
		};                                                                                 \
		harness_add(&test, rounds);                                                        \
	}                                                                                          \
	static void function(int _i __attribute__((unused)))

#define TEST(name) TEST_LOOP(name, 1)

#define ck_assert_contains(text, part)                                                             \
	ck_assert_msg(strstr(text, part), "\"%s\" does not contain \"%s\"", text, part)
